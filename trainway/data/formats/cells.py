"""Parsing a table's cells: missing values, totals, numbers and dates."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime, timezone

from trainway.models.inference.categories import MISSING

TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")

_SPACES = "'’ \u00a0\u202f"  # noqa: RUF001 (what thousands are set apart by, besides the other mark)
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+"
        rf"|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # from full-width forms
_DECORATION = re.compile(r"\s*(?:[$€£¥₹%]|\b(?:USD|EUR|GBP|CHF)\b)\s*")
_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:(?:T|,? +)(\d{1,2}:\d\d.*))?")
_TIME = re.compile(
    r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *([AP]M)? *"
    r"(?:Z|(?:UTC|GMT)? *(?:([-+])(\d\d?)(?::?(\d\d)(?::?(\d\d))?)?)?(?: +UTC)?)",
    re.I,
)
_WORDED = ("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")


def tidy(cell: str) -> str:
    """Strip a cell of spaces, and of the marks that keep a spreadsheet from converting it."""
    cell = cell.strip().strip("\u200b\0")
    if cell.startswith('="') and cell.endswith('"'):
        cell = cell[2:-1]
    elif cell.startswith("'") and cell[1:2] in set("0123456789=+-@") and not cell.endswith("'"):
        cell = cell[1:]
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).translate(_NARROW)


def is_missing(cell: str, missing: Collection[str] | None = None) -> bool:
    """Tell whether a tidied cell means no value. `missing` is `data.missing`, which overrules the usual words."""
    if missing is None:
        return cell.casefold() in MISSING
    return not cell or cell.casefold() in map(str.casefold, missing)


def is_total(row: dict[str, str]) -> bool:
    """Tell whether a row looks like a total: a word like `Total`, and then only numbers."""
    first = next(iter(row.values()))
    if first.strip().rstrip(":").casefold() not in TOTALS:
        return False
    rest = [tidy(cell) for cell in list(row.values())[1:] if cell.strip()]
    return all(
        parse_number(cell, ".") is not None or parse_number(cell, ",") is not None for cell in rest
    )


def are_totals(rows: Iterable[dict[str, str]]) -> bool:
    """Tell whether the rows that look like totals are totals, since `Total` or `sum` may be a category.

    Many of them must mostly add up the rows before or after them, in some column.
    """
    totals: list[dict[str, float]] = []
    sums: list[dict[str, float]] = [{}]  # of the rows between them
    for row in rows:
        values = {
            column: parse_number(tidy(cell), ".") or parse_number(tidy(cell), ",") or 0.0
            for column, cell in row.items()
        }
        if is_total(row):
            totals.append(values)
            sums.append({})
        else:
            sums[-1] = {column: sums[-1].get(column, 0) + values[column] for column in values}
    adding_up = sum(
        any(
            value and math.isclose(value, block.get(column, 0), rel_tol=0.01)
            for block in sums[place : place + 2]
            for column, value in total.items()
        )
        for place, total in enumerate(totals)
    )
    return adding_up > len(totals) / 2


def parse_number(cell: str, mark: str) -> float | None:
    """Parse a number with this decimal mark, or return None if the cell is not one."""
    if not _NUMBERS[mark].fullmatch(text := cell):
        text = _DECORATION.sub("", cell).replace("\u2212", "-")
        text = re.sub(r"^\((.*)\)$|^(\d.*)-$", r"-\1\2", text)  # as accountants write a loss
        if not _NUMBERS[mark].fullmatch(text):
            return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
    if math.isinf(value):
        return None
    return float(f"{value / 100:.15g}") if "%" in cell else value


def parse_days(cell: str, order: str) -> float | None:
    """Parse a date as days since 1970, or return None if the cell is not one.

    `order` decides 01/02/2024, and is day-first or month-first.
    """
    if not (match := _DATE.fullmatch(cell)):
        return _days_of_worded(cell)
    first, separator, second, third = int(match[1]), match[2], int(match[3]), int(match[4])
    if len(match[1]) == 4:
        date = first, second, third
    elif len(match[4]) == 4 or (
        len(match[4]) == 2
        and (separator == "/" or (separator == "." and len(match[1] + match[3]) == 4))
    ):
        year = third if third > 99 else third + (2000 if third < 69 else 1900)
        day_first = order == "day-first" or separator == "."
        date = (year, second, first) if day_first else (year, first, second)
    else:
        return None
    if not (clock := _TIME.fullmatch(match[5] or "0:00")):
        return None
    hours = int(clock[1])
    if clock[4]:
        hours = hours % 12 + (12 if clock[4].upper() == "PM" else 0)
    seconds = hours * 3600 + int(clock[2]) * 60 + float((clock[3] or "0").replace(",", "."))
    if clock[5]:
        offset = int(clock[6]) * 3600 + int(clock[7] or 0) * 60 + int(clock[8] or 0)
        seconds -= offset if clock[5] == "+" else -offset
    try:
        return (datetime(*date, tzinfo=timezone.utc).timestamp() + seconds) / 86400
    except ValueError:
        return None


def _days_of_worded(cell: str) -> float | None:
    """Parse a date that names its month, as days since 1970."""
    if 6 < len(cell) < 20 and cell[-1].isdigit():
        for form in _WORDED:
            with suppress(ValueError):
                moment = datetime.strptime(cell, form).replace(tzinfo=timezone.utc)
                return moment.timestamp() / 86400
    return None
