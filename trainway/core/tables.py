"""Writing rows as CSV for spreadsheets, and as Markdown."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


def escape_formula(cell: Any) -> Any:
    """Escape a cell that a spreadsheet would run as a formula, by putting an apostrophe before it."""
    if not isinstance(cell, str) or not cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell
    return cell if re.fullmatch(r"[-+](\d+\.?\d*(e[-+]?\d+)?|inf)", cell) else f"'{cell}"


def from_csv(path: Path) -> list[dict[str, str]]:
    """Read the rows that `to_csv` wrote, without the apostrophes that it added."""

    def plain(cell: str) -> str:
        return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell

    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = ([*map(plain, cells)] for cells in csv.reader(file))
    return [dict(zip(header, row, strict=True)) for row in rows]


def flat_cells(row: Mapping[str, object]) -> dict[str, object]:
    """Flatten a row's nested values into cells.

    A mapping gets a column for each key, a list of names one cell with `|`, and other lists JSON.
    """
    cells: dict[str, object] = {}
    for column, value in row.items():
        if isinstance(value, Mapping):
            cells |= flat_cells({f"{column}.{key}": part for key, part in value.items()})
        elif isinstance(value, list):
            are_names = all(isinstance(part, str) for part in value)
            cells[column] = "|".join(value) if are_names else json.dumps(value)
        else:
            cells[column] = value
    return cells


def to_csv(rows: Sequence[Mapping[str, Any]], columns: Iterable[str] = ()) -> str:
    """Format rows as CSV, with formulas escaped. By default the columns are all of the rows' keys."""
    columns = list(columns or dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(escape_formula, columns))
    writer.writerows([escape_formula(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def markdown_text(value: object) -> str:
    """Escape a value for one line of Markdown, so that neither Markdown nor HTML acts on it.

    An underscore inside a word is inert, and stays, so that `macro_f1` can be read in the raw text.
    """
    line = " ".join(str(value).split())
    marks = r"[\\`*\[\]<>|&~!$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", line)


def to_markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
