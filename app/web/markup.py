"""Tables, links and badges as HTML. Whatever is not `Markup` is escaped, so users' text stays text.

Streamlit's data frame and its code block each take about half a second to load, and a data frame
sorts only the rows that it was given.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st
from markupsafe import Markup, escape

from app.web import address
from trainway.core.formatting import value_text
from trainway.core.tables import flat_cells, to_csv

Item = TypeVar("Item")
NUMBER = re.compile(r"[-+]?[\d,]*\.?\d+(e[-+]?\d+)?%?")
# In escaped text. It spares `pets:2` and `pets@champion`, which people copy into commands.
STARTS_A_LINK_OR_EMOJI = r"\\:(?=\S)(?!\d+(?:\\[,.;)])?(?:\s|$))|\\@(?=\S*\\\.\w)|www(?=\\\.)"
SHORT_CELL = 32
ROWS_PER_PAGE = 50
COLOURS = dict.fromkeys(("succeeded", "champion", "best", "ok", "active"), "green")
COLOURS |= {"running": "blue", "failed": "red", "interrupted": "orange", "waiting": "orange"}


def text(value: object) -> str:
    """Escape a value as Markdown that shows as it is.

    The invisible joiner keeps addresses from becoming links, and `->` or `>=` from becoming symbols.
    """
    escaped = re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"\\{mark[0]}", " ".join(str(value).split()))
    escaped = re.sub(r"(?<!\S)(\\[-<>~])(?=(\\[->=]){1,2}(?!\S))", "\\1\u2060", escaped)
    return re.sub(f"({STARTS_A_LINK_OR_EMOJI})", "\\1\u2060", escaped, flags=re.I)


def joined(parts: Iterable[object], between: str = "") -> Markup:
    return escape(between).join(escape(part) for part in parts if part not in (None, ""))


def box(kind: str, *parts: object) -> Markup:
    """Build a `div` of that CSS class."""
    return Markup('<div class="{}">{}</div>').format(kind, joined(parts))


def show(markup: Markup) -> None:
    # Streamlit removes the indentation that all lines share, which a log's lines must keep.
    st.html(str(markup).replace("\n", "&#10;"))


def row(*parts: object) -> Markup:
    return box("row", *(Markup("<span>{}</span>").format(one) for one in parts if one))


def muted(value: object) -> Markup:
    return Markup('<span class="muted">{}</span>').format(value)


def badge(label: str, colour: str = "") -> Markup:
    return Markup('<span class="badge {}">{}</span>').format(
        colour or COLOURS.get(label, ""), label
    )


def folded(summary: str, content: object) -> Markup:
    return Markup('<details><summary class="muted">{}</summary>{}</details>').format(
        summary, content
    )


def link(label: object, to: str) -> Markup:
    """Build a link to a view of the app, from `address.here` or `address.of`."""
    return Markup("<a {}>{}</a>").format(leading_to(to), label)


def leading_to(to: str) -> Markup:
    """Build a link's attributes.

    One within the view has the query that it was built from, so that `links.js` applies only its own changes.
    """
    base = address.here() if to.startswith("?") else ""
    return Markup('href="{}" data-view="{}"').format(to, base)


def warn_of_missing(what: str) -> None:
    """Say that something which the address names does not exist."""
    st.warning(text(f"There is no {what}. It may have been deleted."))


def outside_link(label: str, url: str) -> Markup | None:
    if not url.startswith(("http://", "https://")):
        return None
    return Markup('<a href="{}" target="_blank">{} ↗</a>').format(url, label)


def run_link(run_id: str, label: object = None) -> Markup:
    return link(label or run_id, address.of("runs", run=run_id))


def model_link(reference: str, label: object = None, **query: str) -> Markup:
    name, _, version = reference.partition("/")
    return link(label or reference, address.of("models", model=name, version=version, **query))


def dataset_link(reference: str, label: object = None) -> Markup:
    return link(label or reference, address.of("datasets", dataset=reference))


def shown(value: object) -> str:
    """Format a value for a table's cell."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    return "" if value is None else value if isinstance(value, Markup) else value_text(value)


def table(columns: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(map(shown, one)) for one in rows]
    kinds = [_kind_of([one[n] for one in cells]) for n in range(len(columns))]

    def line(tag: str, values: Sequence[object]) -> str:
        tagged = (
            f'<{tag} class="{kind}">{escape(v)}</{tag}>'
            for kind, v in zip(kinds, values, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(line("td", one) for one in cells)
    show(
        box(
            "scrolls",
            Markup(f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table>"),
        )
    )


def _kind_of(cells: list[str]) -> str:
    plain = [cell for cell in cells if cell and not isinstance(cell, Markup)]
    if plain and all(map(NUMBER.fullmatch, plain)):
        return "number"
    return "long" if max(map(len, plain), default=0) > SHORT_CELL else "short"


def facts(values: Mapping[str, object]) -> None:
    line = Markup("<tr><th>{}</th><td>{}</td></tr>")
    lines = (line.format(name, value) for name, value in values.items() if value not in (None, ""))
    show(Markup('<table class="facts"><tbody>{}</tbody></table>').format(joined(lines)))


def scores(values: Mapping[str, object]) -> None:
    cards = (box("card", muted(name), box("score", value)) for name, value in values.items())
    show(box("cards", *cards))


def preformatted(content: object, wraps: bool = True) -> None:
    show(Markup('<pre class="{}">{}</pre>').format("" if wraps else "wide", content))


def paged(items: Sequence[Item], name: str, size: int = ROWS_PER_PAGE) -> Sequence[Item]:
    """Return the page of `items` that the address names. Where they take several, it draws a pager."""
    key, pages = f"{name}_{address.PAGE}".lstrip("_"), -(-len(items) // size)
    if pages <= 1:
        return items
    page = min(pages, int(address.number(key, 1, 1, 10**9)))
    steps = {"First": 1, "Previous": page - 1, "Next": page + 1, "Last": pages}
    links = (
        link(label, address.here(**{key: to if to > 1 else None}))
        if to != page and 1 <= to <= pages
        else muted(label)
        for label, to in steps.items()
    )
    first = (page - 1) * size
    show(row(f"{first + 1:,} to {min(first + size, len(items)):,} of {len(items):,}", *links))
    return items[first : first + size]


def long_table(
    columns: Sequence[str], rows: Sequence[Sequence[object]], name: str, size: int = ROWS_PER_PAGE
) -> None:
    """Draw a table a page at a time, with a download of all rows if it has several pages."""
    page = paged(rows, name, size)
    table(columns, page)
    if len(page) < len(rows):
        download(columns, rows, name)


def download(columns: Sequence[str], rows: Sequence[Sequence[Any]], name: str) -> None:
    plain = ([v.striptags() if isinstance(v, Markup) else v for v in one] for one in rows)
    download_rows([dict(zip(columns, one, strict=True)) for one in plain], name)


def download_rows(rows: Sequence[Mapping[str, Any]], name: str) -> None:
    """Draw a button that downloads rows as CSV that is safe to open in a spreadsheet.

    The byte order mark tells Excel that it is UTF-8.
    """

    def content() -> bytes:
        return to_csv([flat_cells(one) for one in rows]).encode("utf-8-sig")

    label = f"Download all {len(rows):,} rows" if len(rows) > 1 else "Download"
    st.download_button(
        label, content, f"{name}.csv", "text/csv", f"download {name}", on_click="ignore"
    )


def scroll_to(container_key: str, occasion: str) -> None:
    """Bring the container with this key into view, once for each `occasion`."""
    find = f"document.querySelector('.st-key-{container_key}')"
    script = f"{find}?.scrollIntoView({{block: 'start'}}) // {zlib.crc32(occasion.encode())}"
    st.html(f"<script>{script}\n</script>", unsafe_allow_javascript=True)
