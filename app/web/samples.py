"""Showing samples, whether they are images, texts, chats or rows of a table."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from markupsafe import Markup

from app.web import markup
from app.web.markup import box, muted

if TYPE_CHECKING:
    from trainway.data.report.previews import SamplePreview

Item = TypeVar("Item")
Facts = Mapping[str, object]
PER_PAGE, SCENES_PER_PAGE = 24, 12
MAX_CHARACTERS = 4000


def gallery(
    items: Sequence[Item],
    name: str,
    previews_of: Callable[[Sequence[Item]], Sequence[SamplePreview]],
    facts_of: Callable[[Item], Facts],
    are_scenes: bool = False,
) -> None:
    """Draw a page of samples as cards. Rows of a table, and samples with nothing to show, are a table.

    Scenes, with boxes or masks drawn on them, get large cards.
    """
    page = markup.paged(items, name, SCENES_PER_PAGE if are_scenes else PER_PAGE)
    pairs = [(one, facts_of(item)) for one, item in zip(previews_of(page), page, strict=True)]
    if any(one.image or one.text or one.messages for one, _ in pairs):
        kind = "cards" if any(one.image for one, _ in pairs) else "cards wide"
        kind = "cards scenes" if are_scenes else kind
        markup.show(box(kind, *(box("card", sample(one, facts)) for one, facts in pairs)))
    elif pairs:
        fact_names = list({key: None for _, facts in pairs for key in facts})
        cells = list({key: None for one, _ in pairs for key in one.cells or () if key})
        rows = (
            [one.id, *map(facts.get, fact_names), *map((one.cells or {}).get, cells)]
            for one, facts in pairs
        )
        markup.table(["Sample", *fact_names, *cells], rows)


def sample(preview: SamplePreview, facts: Facts) -> Markup:
    """Build one sample's card: its content, its facts and its id."""
    lines = (
        box("", muted(key), " ", markup.shown(value))
        for key, value in facts.items()
        if value is not None
    )
    return box("sample", _content(preview), *lines, box("", muted(preview.id)))


def image(content: bytes, name: str) -> Markup:
    source = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
    return Markup('<img src="{}" alt="{}">').format(source, name)


def _content(preview: SamplePreview) -> Markup | None:
    if preview.image:
        return image(preview.image, preview.id)
    if preview.messages:
        turn = Markup("<b>{}:</b> {}")
        turns = (turn.format(one["role"], _start_of(one["content"])) for one in preview.messages)
        return box("lines", markup.joined(turns, "\n"))
    if preview.cells:
        return box(
            "lines", "\n".join(f"{key}: {cell}" for key, cell in preview.cells.items() if key)
        )
    return box("lines", _start_of(preview.text)) if preview.text else None


def _start_of(text: str) -> str:
    more = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]}… and {more:,} more characters" if more > 0 else text


def probability_bars(probabilities: Mapping[str, Any], most: int) -> Markup:
    """Build a bar for each class, with the likeliest first. Those beyond `most` are folded away."""
    names = sorted(probabilities, key=lambda name: -probabilities[name])
    bar = Markup(
        '<div class="bar" style="--share: {0:.1%}"><span>{1}</span><span>{0:.1%}</span></div>'
    )
    bars = [bar.format(probabilities[name], name) for name in names]
    if len(bars) <= most:
        return markup.joined(bars)
    rest = markup.folded(f"{len(bars) - most:,} more", markup.joined(bars[most:]))
    return markup.joined([*bars[:most], rest])
