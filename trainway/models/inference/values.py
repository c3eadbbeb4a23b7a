"""Parsing the numbers and dates in a table's cells.

Reading a dataset and predicting must agree on this, so the file is copied into each model of tables.
"""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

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
    r"(?:Z|(?:UTC|GMT)? *(?:([-+])(\d\d?)(?::?(\d\d)(?::?(\d\d))?)?)?(?: +UTC)?"
    r"|([A-Z]{3,4}|[A-Z]+/[A-Z][-+/\w]*))",
    re.I,
)
_WORDED = ("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_NUMBERED = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
)
_WORDED_DATE = re.compile(
    r"(\d\d?(?:-|\s+)[a-z]{3,9}(?:-|\s+)\d{2,4}|[a-z]{3,9}\s+\d\d?,?\s+\d{4})(?:,? +(\d\d?[:.]\d\d.*))?",
    re.I,
)
# Hours ahead of UTC. CST and IST are absent, since each names several zones.
_ZONES = {"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10}
_ZONES |= {"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
ZERO_DATE = re.compile(r"0000-00-00(?:[ T]00:00:00(?:\.0+)?)?")  # MySQL's missing value
STYLES = {"number": (".", ","), "date": ("day-first", "month-first")}
ADVICE = {
    "number": "Write numbers with a point in JSON, or set data.decimal",
    "date": "Write dates in ISO form, or set data.dates",
}


def tidy(cell: str) -> str:
    """Strip a cell of spaces, and of the marks that keep a spreadsheet from converting it."""
    cell = cell.strip().strip("\u200b\0")
    if cell.startswith('="') and cell.endswith('"'):
        cell = cell[2:-1]
    elif cell.startswith("'") and cell[1:2] in set("0123456789=+-@") and not cell.endswith("'"):
        cell = cell[1:]
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).translate(_NARROW)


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
    return _days_of(date, match[5])


def _days_of(date: tuple[int, int, int], time: str | None) -> float | None:
    if not (clock := _TIME.fullmatch(time or "0:00")):
        return None
    hours = int(clock[1])
    if clock[4]:
        hours = hours % 12 + (12 if clock[4].upper() == "PM" else 0)
    seconds = hours * 3600 + int(clock[2]) * 60 + float((clock[3] or "0").replace(",", "."))
    if clock[5]:
        offset = int(clock[6]) * 3600 + int(clock[7] or 0) * 60 + int(clock[8] or 0)
        seconds -= offset if clock[5] == "+" else -offset
    try:
        day = datetime(*date, tzinfo=timezone.utc)
        if clock[9]:
            if not (zone := _zone_named(clock[9])):
                return None
            ahead = zone.utcoffset(datetime(*date) + timedelta(seconds=seconds))
            seconds -= ahead.total_seconds() if ahead else 0
    except (ValueError, OverflowError):
        return None
    return (day.timestamp() + seconds) / 86400


@lru_cache(64)
def _zone_named(name: str) -> tzinfo | None:
    if name.upper() in _ZONES:
        return timezone(timedelta(hours=_ZONES[name.upper()]))
    for spelling in (name, name.title()):  # Oracle writes capitals.
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(spelling)
    return None


def _days_of_worded(cell: str) -> float | None:
    """Parse a date that names its month, as days since 1970."""
    if not (match := _WORDED_DATE.fullmatch(cell)) or not (forms := _forms_of(match[1])):
        return None
    day = datetime.strptime(match[1], forms[0])
    # Oracle writes 09.00.00.000, and SQL Server 09:00:00:000.
    time = re.sub(r"^(\d+)\.(\d\d)\.", r"\1:\2:", match[2] or "")
    return _days_of((day.year, day.month, day.day), re.sub(r"^(\d+:\d\d:\d\d):", r"\1.", time))


@lru_cache(4096)
def _forms_of(day: str) -> tuple[str, ...]:
    forms = []
    for form in _WORDED if re.search("[A-Za-z]", day) else _NUMBERED:
        with suppress(ValueError):
            datetime.strptime(day, form)
            forms.append(form)
    return tuple(forms)


def split_date(cell: str) -> tuple[tuple[str, ...], str]:
    """Return the formats of `strptime` that fit a cell's day, and its time as it is written."""
    if not (match := _DATE.fullmatch(cell) or _WORDED_DATE.fullmatch(cell)):
        return (), ""
    time = match.groups()[-1] or ""
    return _forms_of(cell.removesuffix(time).rstrip("T, ")), time


READERS = {"number": parse_number, "date": parse_days}


def with_one_reading(number: str) -> str:
    """Write a typed number, such as JSON's 1.234, so that no style takes its point for thousands."""
    return f"{number}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number) else number


def read_value(
    column: str, kind: str, cell: str, style: str | None, is_strict: bool = False
) -> float | None:
    """Read a tidied cell for a prediction, as a number or as days since 1970.

    `style` settles a cell with two readings. It is the only one that is tried for a date, or if
    `is_strict`: a file in the other order then fails, though some of its dates fit both.

    Raises:
        ValueError: If the cell has no reading, or two.
    """
    if kind == "date" and ZERO_DATE.fullmatch(cell):
        return None
    readings = {one: READERS[kind](cell, one) for one in STYLES[kind]}
    if style and readings[style] is not None:
        return readings[style]
    found = set(readings.values()) - {None}
    if not found:
        raise ValueError(f"{column} is {cell[:80]!r}, which is not a {kind}")
    if len(found) > 1:
        raise ValueError(f"{column} is {cell}, which can be read in two ways. {ADVICE[kind]}")
    if style and (is_strict or kind == "date"):
        raise ValueError(
            f"{column} is {cell[:80]!r}, which is not a {kind} in the style {style!r}. {ADVICE[kind]}"
        )
    return found.pop()


def usual_style(kind: str, cell: str) -> str | None:
    """Return the style of a cell where training showed none: a lone point is a decimal point."""
    return "." if kind == "number" and "," not in cell else None
