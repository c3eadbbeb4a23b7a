"""Detecting the rows that sum up a table or comment on it, and are not its data."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from trainway.data.formats import cells
from trainway.data.formats.table import Row
from trainway.data.formats.text_columns import TextColumns
from trainway.data.questions import ask
from trainway.spec.model import Data

FOOT_ROWS = 20
SHORT = 60  # characters, for a cell to be a number or a caption
_SUMS = "(?:sub-?)?totals?|sum|summe|gesamt"
_AVERAGES = "average|avg|mean|median|std|stdev|std dev|standard deviation|mittelwert|durchschnitt"
_WORDS = f"{_SUMS}|{_AVERAGES}|min|minimum|max|maximum|count"
ANY_WORD = re.compile(rf"\b(?:{_WORDS})\b")
CAPTION = re.compile(rf"^({_WORDS})\b|\b({_WORDS})\W*$")
PLAIN_CAPTION = re.compile(rf"((grand|overall) )?({_SUMS}|{_AVERAGES})\W*")
NOTE = re.compile(r"(data )?(sources?|notes?|quelle|copyright) ?:|[*†©]+ ?\w", re.I)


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


def find_footers(table: TextColumns, name: str, label: str, data: Data) -> dict[int, str]:
    """Find the rows that are no data, and return the reason for each by its line.

    A row is left out if the rows above it bear that out, or if it is a note at the end.

    Raises:
        Question: If a last row is captioned like a summary, and the rows above do not bear that out.
    """
    may_sum_up = table.matches(table.first, r"^\s*$")
    for column in table.columns:
        may_sum_up |= table.has_word(column, _WORDS)
    # By line, the word that captions a row.
    words = {
        line: word
        for line, row in table.rows(np.flatnonzero(may_sum_up).tolist())
        if (word := _caption_word(row)) is not None
    }
    foot = list(table.rows(range(max(0, len(table) - FOOT_ROWS), len(table))))
    adding_up = _find_summary_lines(table, words) if words else set()
    counts, borne_out = Counter(words.values()), Counter(words[line] for line in adding_up)
    # Among many rows of the category `Average`, one may be average by chance.
    totals = {line for line in adding_up if borne_out[words[line]] > counts[words[line]] / 2}

    def is_apart(line: int, row: Row) -> bool:
        is_captioned = line in words and bool(PLAIN_CAPTION.fullmatch(_first(row).casefold()))
        is_total = line in totals or (line in adding_up and not words[line])
        return is_total or is_captioned or cells.is_total(row) or _is_note(row, label)

    last = dict(takewhile(lambda found: is_apart(*found), reversed(foot)))
    found = dict.fromkeys(totals | (adding_up & set(last)), "it is a row of totals")
    for line, row in foot:
        start = _first(row)
        is_total = re.search(r"\w (sub)?total\W*$", start, re.I) and line in words
        if (
            line in found
            or cells.is_total(row)
            or not (row[label].strip() and (line in last or is_total))
        ):
            continue
        starts_alike = table.matches(
            table.first, rf"^\s*\Q{start[:SHORT].replace(chr(92), '')}\E\s*$"
        )
        if starts_alike[: len(table) - len(last)].sum() > (line not in last):  # It is a category.
            continue
        cause = f"{name}, line {line}, begins with {start[:SHORT]!r}, but does not sum up the rows above it."
        choices = {"footers": "such last rows are summaries", "data": "they are samples"}
        if (
            _is_note(row, label)
            or ask(data, "last_rows", cause, choices, code="table.ambiguous_footer") == "footers"
        ):
            found[line] = "it is a footer"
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


def _find_summary_lines(table: TextColumns, words: dict[int, str]) -> set[int]:
    """Find the captioned lines that sum up the rows since the last such line, or all rows above."""
    found = set()
    block: dict[str, ColumnStats] = defaultdict(ColumnStats)
    whole: dict[str, ColumnStats] = defaultdict(ColumnStats)
    end = max(words)
    for line, row in takewhile(lambda one: one[0] <= end, table.rows()):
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
