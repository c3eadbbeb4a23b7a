"""Several labels in one cell. A multi-label sample's `label` is the JSON list of its tags."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable

TASK = "multi-label"  # as a manifest and a packaged model state it
NO_TAGS = "[]"
ADVICE = "If a sample can have several labels, set data.multi_label=true."
BARS, PUNCTUATION, SPACES = r"[|\n]", r"[|;,\n\uff0c\uff1b\u3001]|\s/\s", r"\s+"
NOTHING = ("none", "-", "--", "\u2013", "\u2014", "set()")  # as a whole cell
BRACKETS = ("[]", "()", "{}")
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
ITEM = re.compile(rf"\s*(?:(?:np\.\w+\()?({QUOTED})\)?|np\.\w+\((\d+)\)|([^,]+))[\s,]*")


def is_bracketed(cell: str) -> bool:
    """Tell whether one pair of brackets encloses a whole cell, unlike in `(a) or (b)`."""
    unquoted = re.sub(QUOTED, "", cell.strip())
    ends = unquoted[:1] + unquoted[-1:]
    return ends in BRACKETS and unquoted.find(ends[1]) >= unquoted.rfind(ends[0])


def items_in(cell: str) -> list[str]:
    """Parse the items of a list, tuple or set, as Python, numpy, PostgreSQL or a person writes it."""
    inside = cell.strip()[1:-1].strip()
    if re.fullmatch(r"[\d\s.]*", inside):  # numpy writes no commas
        return [number.removesuffix(".") for number in inside.split()]
    return [
        re.sub(r"""\\(['"\\])""", r"\1", quoted[1:-1]) if quoted else number or bare.strip()
        for quoted, number, bare in ITEM.findall(inside)
    ]


def separator_of(cells: Iterable[str]) -> str:
    """Choose the regular expression that separates the tags in these cells.

    Bars are preferred to punctuation, and punctuation to spaces. So `food, drink|travel` and
    `traffic light; car` are two tags each.
    """
    separator = SPACES
    for cell in map(str.strip, cells):
        if is_bracketed(cell):
            separator = PUNCTUATION if len(items_in(cell)) > 1 else separator
        elif "|" in cell:
            return BARS
        elif re.search(PUNCTUATION, cell):
            separator = PUNCTUATION
    return separator


def to_label(tags: Iterable[str]) -> str:
    """Encode tags as a multi-label sample's `label`."""
    return json.dumps(sorted({tag.strip() for tag in tags} - {""}), ensure_ascii=False)


def tags_of(label: str) -> list[str]:
    """Decode a multi-label sample's `label` into its tags."""
    return json.loads(label)


def look_like_lists(labels: Collection[str]) -> bool:
    """Tell whether data that was read with one label for each sample is really multi-label.

    The signs are classes that are made of other classes, or many combinations of few words.
    """
    lists = _parts_of(labels).values()
    has_few_words = len(set().union(*lists)) < len(labels) and len(set(map(len, lists))) > 1
    return has_few_words or combined_class(labels) is not None


def combined_class(labels: Collection[str]) -> str | None:
    """Find a class whose name lists other classes, like `cat dog`."""
    known = set(labels)
    return next(
        (one for one, parts in _parts_of(labels).items() if len(parts) > 1 and parts <= known), None
    )


def _parts_of(labels: Collection[str]) -> dict[str, set[str]]:
    separator = separator_of(labels)
    return {label: set(map(str.strip, re.split(separator, label))) for label in labels}
