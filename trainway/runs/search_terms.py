"""Splitting a search's text into its words and its conditions."""

from __future__ import annotations

import re
from datetime import date, timedelta

from trainway.core.errors import BadInput

CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(>=|<=|!=|==|=|>|<)\s*(.*?)\s*", re.S)
QUOTES = "\"'“”„‘’"  # noqa: RUF001 (as phones and word processors type them)
QUOTATION = f"[{QUOTES}][^{QUOTES}]*[{QUOTES}]"
# A quotation begins a term or a value, so the apostrophe of `anna's` is none.
TERM = re.compile(rf"(?:(?<![^\s<>=]){QUOTATION}|\S)+")
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?:[T ](\d\d:\d\d))?")
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})")
DAYS_AGO = {"today": 0, "yesterday": 1}


def terms_in(text: str) -> list[str]:
    """Split a search at its spaces, but for those in quotation marks or beside an operator."""
    return TERM.findall(re.sub(r"\s*([<>=]=?|!=)\s*", r"\1", text))


def conditions_in(text: str) -> list[str]:
    """List the conditions that stand among a search's words."""
    return [term for term in terms_in(text) if is_condition(term)]


def is_condition(term: str) -> bool:
    return bool(CONDITION.fullmatch(term)) and not re.fullmatch(QUOTATION, term)


def unquoted(text: str) -> str:
    return text.strip(QUOTES)


def day_in(text: str) -> str | None:
    """Spell a month, a day or a minute as lists do, like `2026-03-01`, or return None if it is none.

    Raises:
        BadInput: If its day and its month could be swapped.
    """
    if text.casefold() in DAYS_AGO:
        return str(date.today() - timedelta(DAYS_AGO[text.casefold()]))
    if match := YEAR_FIRST.fullmatch(text):
        year, month, day, minute = match.groups()
        written = "-".join(f"{int(part):02}" for part in (year, month, day) if part)
        return f"{written} {minute}" if day and minute else written
    if not (match := YEAR_LAST.fullmatch(text)):
        return None
    day, month, year = int(match[1]), int(match[3]), match[4]
    if month > 12:
        day, month = month, day
    elif day <= 12 and day != month and match[2] != ".":
        raise BadInput(
            f"{text} may be {year}-{month:02}-{day:02} or {year}-{day:02}-{month:02}.",
            "Write one of those.",
            code="search.ambiguous_date",
        )
    return f"{year}-{month:02}-{day:02}"
