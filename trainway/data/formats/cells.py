"""Parsing a table's cells: missing values, totals, numbers and dates."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from trainway.models.inference.categories import MISSING
from trainway.models.inference.values import parse_days as parse_days
from trainway.models.inference.values import parse_number as parse_number
from trainway.models.inference.values import tidy as tidy

TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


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
