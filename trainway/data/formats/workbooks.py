"""Workbooks of Excel and LibreOffice."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.formats.table import (
    MAX_TITLE_ROWS,
    Table,
    TypedNumber,
    names_column,
    text_of,
    width_as_header,
)

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
MAX_CELLS = 100_000_000
MAX_UNPACKED_BYTES = 2 * 2**30
SAVE_AS_CSV = "Save its sheet as CSV."

Sheet = list[tuple[int, list[str]]]  # its rows that are not empty, with their numbers
Merges = list[tuple[tuple[int, int], tuple[int, int]]]  # the row and column of two corners, from 0


def is_workbook(path: Path) -> bool:
    """Tell by its content whether a file is a workbook, since many systems export CSV as `.xls`."""
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def read_workbook(path: Path, name: str, known_column: str) -> Table:
    """Read the visible sheet that has `known_column`, or else the first."""
    visible = list(_visible_sheets(path, name))
    sheets = {title: rows for title, rows, _ in visible}
    if not sheets:
        raise BadInput(f"{name} has no visible sheet with any cells.", code="table.empty")
    matches = [
        title
        for title, rows in sheets.items()
        if any(names_column(cells, known_column) for _, cells in rows[:MAX_TITLE_ROWS])
    ]
    # A sheet of notes or a summary may name the column too, but not in a header.
    tables = [title for title in matches if names_column(_widest(sheets[title]), known_column)]
    if len(candidates := tables or matches) > 1:
        raise BadInput(
            f"The sheets {', '.join(candidates)} of {name} each have a column {known_column}.",
            "Hide those that are not the data, or save each as a CSV file named after its split.",
            code="table.ambiguous_sheet",
        )
    chosen = (candidates or list(sheets))[0]
    rows = sheets.pop(chosen)
    named = [row for row in rows[:MAX_TITLE_ROWS] if names_column(row[1], known_column)]
    line, header = max(named or rows[:3], key=lambda row: width_as_header(row[1]))
    records = [row for row in rows if row[0] > line and row[1] != header]
    others = [f"Of {name}, only the sheet {chosen} is read, and not {', '.join(sheets)}."]
    warnings = others if sheets else []
    merges = next(merges for title, _, merges in visible if title == chosen)
    _fill_down(records, merges or [])
    header = [" ".join(cell.split()) for cell in header]
    return Table(
        name,
        header,
        records.__iter__,
        warnings=warnings.copy,
        has_unfilled_merges=merges is None and _spans_rows(path),
    )


def _fill_down(records: Sheet, merges: Merges) -> None:
    """Copy the value of each cell that is merged with those below it into all their rows."""
    indices = [line - 1 for line, _ in records]
    for (top, column), (bottom, _) in merges:
        rows = records[bisect_left(indices, top) : bisect_left(indices, bottom + 1)]
        if rows and rows[0][0] == top + 1 and column < len(rows[0][1]):
            for _, cells in rows[1:]:
                cells[column] = rows[0][1][column]


def _spans_rows(path: Path) -> bool:
    """Tell whether a LibreOffice file has cells merged across rows. Calamine does not say where."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml") if "content.xml" in archive.namelist() else b""
    return bool(re.search(rb'number-rows-spanned="(?!1")', content))


def _widest(rows: Sheet) -> list[str]:
    return max((cells for _, cells in rows[:MAX_TITLE_ROWS]), key=width_as_header)


def _visible_sheets(path: Path, name: str) -> Iterator[tuple[str, Sheet, Merges | None]]:
    import python_calamine as calamine  # noqa: PLC0415 (start-up time)

    try:
        _require_small(path, name)
        # From bytes, since the library would go by the suffix, and a stored file has none.
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        for about in workbook.sheets_metadata:
            is_visible = about.visible == calamine.SheetVisibleEnum.Visible
            if is_visible and about.typ == calamine.SheetTypeEnum.WorkSheet:
                sheet = workbook.get_sheet_by_name(about.name)
                values = sheet.to_python(skip_empty_area=False)
                rows = enumerate((list(map(_text, row)) for row in values), 1)
                if filled := [row for row in rows if "".join(row[1]).strip()]:
                    yield about.name, filled, sheet.merged_cell_ranges
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"{name} is damaged, has a password, or is not a workbook of Excel or LibreOffice: {error}."
        raise BadInput(cause, SAVE_AS_CSV, code="table.damaged_file") from error


def _require_small(path: Path, name: str) -> None:
    """Refuse a workbook that would not fit in memory.

    A sheet is held whole in memory, with all the empty cells between its corners.
    """
    if not zipfile.is_zipfile(path):
        return  # The old format has at most 17 million cells.
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise BadInput(
                f"{name} is over the limit of 2 GiB when unpacked.",
                SAVE_AS_CSV,
                code="table.workbook_too_large",
            )
        for member in archive.namelist():
            with archive.open(member) as file:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', file.read(4096))
            if corner and _column_number(corner[1]) * int(corner[2]) > MAX_CELLS:
                raise BadInput(
                    f"A sheet of {name} reaches to the cell {corner[1].decode()}{int(corner[2])}, "
                    f"which is over the limit of {MAX_CELLS:,} cells.",
                    "Delete the rows and columns beyond the table, or save the sheet as CSV.",
                    code="table.workbook_too_large",
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _text(value: Any) -> str:
    """Write a workbook's value as a cell's text.

    A workbook holds every number as a float, of which 15 digits count.
    """
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else TypedNumber(f"{value:.15g}")
    return text_of(value)
