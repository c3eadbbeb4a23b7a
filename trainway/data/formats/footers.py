"""Detecting the rows that sum up a table or comment on it, and are not its data."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from trainway.data.formats import cells
from trainway.data.formats.table import Row, Table

FOOT_ROWS = 20
SHORT = 60  # characters, for a cell to be a number or a caption
_SUMS = "(?:sub-?)?totals?|sum|summe|gesamt"
_AVERAGES = "average|avg|mean|median|std|stdev|std dev|standard deviation|mittelwert|durchschnitt"
_WORDS = f"{_SUMS}|{_AVERAGES}|min|minimum|max|maximum|count"
ANY_WORD = re.compile(rf"\b(?:{_WORDS})\b")
CAPTION = re.compile(rf"^({_WORDS})\b|\b({_WORDS})\W*$")
PLAIN_CAPTION = re.compile(rf"((grand|overall) )?({_SUMS}|{_AVERAGES})\W*")
NOTE = re.compile(r"(data )?(sources?|notes?|quelle|copyright) ?:|[*†©]+ ?\w", re.I)


@dataclass
class Footers:
    """The rows of a table to leave out, each with its reason, and any warnings about them."""

    reasons: dict[int, str] = field(default_factory=dict)  # by line
    warnings: list[str] = field(default_factory=list)


class ColumnStats(NamedTuple):
    """Running statistics of a column's numbers in some rows."""

    size: int = 0
    total: float = 0
    lowest: float = math.inf
    highest: float = -math.inf

    def including(self, value: float) -> ColumnStats:
        lowest, highest = min(self.lowest, value), max(self.highest, value)
        return ColumnStats(self.size + 1, self.total + value, lowest, highest)

    def meant_by(self, word: str) -> list[float]:
        """List the statistics that a caption like `total` or `mean` may stand for."""
        if word.startswith(("min", "max")):
            return [self.lowest if word.startswith("min") else self.highest]
        mean = self.total / max(1, self.size)
        return [mean] if re.fullmatch(_AVERAGES, word) else [self.total, mean, self.size]


def find_footers(table: Table, label: str) -> Footers:
    """Find a table's rows of totals and notes.

    A row is left out if the rows above it bear that out, or if it stands apart at the end.
    """
    words: dict[int, str] = {}  # By line, this has the word that captions a row, if any does.
    foot: deque[tuple[int, Row]] = deque(maxlen=FOOT_ROWS)
    for line, row in table.rows:
        foot.append((line, row))
        if (word := _caption_word(row)) is not None:
            words[line] = word
    adding_up = _find_summary_lines(table, words) if words else set()
    counts, borne_out = Counter(words.values()), Counter(words[line] for line in adding_up)
    # Among many rows of the category `Average`, one may be average by chance.
    totals = {line for line in adding_up if borne_out[words[line]] > counts[words[line]] / 2}

    def is_apart(line: int, row: Row) -> bool:
        is_captioned = line in words and bool(PLAIN_CAPTION.fullmatch(_first(row).casefold()))
        is_total = line in totals or (line in adding_up and not words[line])
        return is_total or is_captioned or cells.is_total(row) or _is_note(row, label)

    last = dict(takewhile(lambda found: is_apart(*found), reversed(foot)))
    found = Footers(dict.fromkeys(totals | (adding_up & set(last)), "it is a row of totals"))
    doubtful = {
        line: row
        for line, row in last.items()
        if line not in found.reasons and row[label].strip() and not cells.is_total(row)
    }
    usual: set[str] = set()
    if doubtful:
        above = (_first(row) for line, row in table.rows if line not in last)
        usual = set(map(_first, doubtful.values())).intersection(above)
    for line, row in doubtful.items():
        if _first(row) not in usual:
            found.reasons[line] = "it is a footer"
            found.warnings.append(
                f"{table.name}, line {line}, begins with {_first(row)[:SHORT]!r}, so it is taken "
                "for a footer and left out. If it is data, move it up."
            )
    kept = (row for line, row in foot if line in words and line not in found.reasons)
    found.warnings += [
        f"The row {_first(row)!r} of {table.name} is taken as data, since it is not the sum of "
        "the rows above it. If it is a total, remove it."
        for row in kept
        if re.search(r"\w (sub)?total\W*$", _first(row), re.I) and not cells.is_total(row)
    ][:1]
    return found


def _first(row: Row) -> str:
    return next((cell.strip() for cell in row.values() if cell.strip()), "")


def _number(cell: str) -> float | None:
    if len(cell := cells.tidy(cell)) > SHORT:
        return None
    value = cells.parse_number(cell, ".")
    return cells.parse_number(cell, ",") if value is None else value


def _caption_word(row: Row) -> str | None:
    """Find the word, like `total`, that captions a summary row.

    It is empty for numbers without a caption, and None for a row that cannot be a summary.
    """
    short = [cell.strip().casefold() for cell in row.values() if len(cell) <= SHORT]
    if ANY_WORD.search(" ".join(short)):
        match = next(filter(None, map(CAPTION.search, short)), None)
        if match and any(_number(cell) is not None for cell in short):
            return match[1] or match[2]
    elif len(short) == len(row) and not short[0] and any(short):
        return "" if all(_number(cell) is not None for cell in short if cell) else None
    return None


def _find_summary_lines(table: Table, words: dict[int, str]) -> set[int]:
    """Find the captioned lines that sum up the rows since the last such line, or all rows above."""
    found = set()
    block: dict[str, ColumnStats] = defaultdict(ColumnStats)
    whole: dict[str, ColumnStats] = defaultdict(ColumnStats)
    end = max(words)
    for line, row in takewhile(lambda one: one[0] <= end, table.rows):
        values = {c: value for c, cell in row.items() if (value := _number(cell)) is not None}
        if line in words and any(_sums_up(values, rows, words[line]) for rows in (block, whole)):
            found.add(line)
            block.clear()
        elif not cells.is_total(row):
            for column, value in values.items():
                block[column] = block[column].including(value)
                whole[column] = whole[column].including(value)
    return found


def _sums_up(values: dict[str, float], rows: dict[str, ColumnStats], word: str) -> bool:
    def is_close(value: float, figure: float) -> bool:
        """Compare two numbers loosely, since a spreadsheet rounds what it shows."""
        return math.isclose(value, figure, rel_tol=0.001, abs_tol=0.00501)

    fitting = {
        column: value
        for column, value in values.items()
        if rows[column].size and any(is_close(value, one) for one in rows[column].meant_by(word))
    }
    # No row of data is likely to equal a sum that is greater than each of its parts.
    has_sum = any(
        is_close(value, rows[column].total) and abs(value) > abs(rows[column].highest) > 0
        for column, value in fitting.items()
        if rows[column].size > 1
    )
    if not word:
        return has_sum and fitting == values
    return len(fitting) > len(values) / 2 and (has_sum or sum(map(bool, fitting.values())) > 1)


def _is_note(row: Row, label: str) -> bool:
    """Tell whether a row is a footnote.

    A note fills the first cell alone, unless it has separators in it.
    """
    first, *rest = (cell.strip() for cell in row.values())
    if not rest or not first or _number(first) is not None:
        return False
    if NOTE.match(first):
        return row[label].strip() == first or not all(rest)
    return not any(rest) and (len(rest) > 1 or " " in first)
