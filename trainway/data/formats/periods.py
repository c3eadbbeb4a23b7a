"""Months, quarters and weeks, which order a table's rows but are no dates."""

from __future__ import annotations

import re
from collections.abc import Collection

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_PART = rf"(?P<part>(?:{'|'.join(MONTHS)})[a-z]*|q[1-4]|w[0-5]?\d|m?(?:0?[1-9]|1[0-2]))"
# Not 2024.5, which is a number, nor 202405, which orders as one.
_FORMS = (
    re.compile(rf"{_YEAR}(?:[-/ ]|(?=[a-z])){_PART}"),
    re.compile(rf"{_PART}[-/., ] ?{_YEAR}"),
)


def parse_period(cell: str) -> float | None:
    """Return a number that orders the likes of `2024-05`, `05.2024`, `May 2024`, `2024Q2` or `2024-W19`."""
    match = next(filter(None, (form.fullmatch(cell.casefold()) for form in _FORMS)), None)
    if not match:
        return None
    part = match["part"]
    number = MONTHS.index(part[:3]) + 1 if part[:3] in MONTHS else int(part.lstrip("qwm"))
    return int(match["year"]) * 100.0 + (3 * number if part[0] == "q" else number)


def end_in_years(cells: Collection[str]) -> bool:
    """Tell whether these are dates like 31012024, which as numbers are in another order."""
    day = r"(?:[0-2]?[1-9]|[1-3]0|31)"
    year_first = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
    fit = (re.fullmatch(rf"(?=\d{{7}}){day}{day}(?:19|20)\d\d", cell) for cell in cells)
    return all(fit) and not all(re.fullmatch(year_first, cell) for cell in cells)
