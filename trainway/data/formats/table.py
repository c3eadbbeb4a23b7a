"""A table of any format, read a row at a time. Every cell is text."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput, suggest

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

MAX_TITLE_ROWS = 20
MAX_COLUMNS = 50_000

MAX_SPARSE_CELLS, MAX_CELLS_PER_VALUE = 1_000_000, 50

Row = dict[str, str]
Records = Iterator[tuple[int, list[str]]]  # each with its line
Batches = Iterator[
    tuple["np.ndarray", list["pa.Array"]]
]  # some rows' lines, and their cells by column


class IrregularFile(Exception):
    """Arrow cannot read a table exactly as its `records` do."""


def _refuse() -> Batches:
    raise IrregularFile


@dataclass(frozen=True)
class Table:
    """A table's header, and a function that reads its rows afresh each time."""

    name: str
    header: list[str]  # with any columns that have no name
    records: Callable[[], Records]  # as they are, however many cells they have
    separator: str = ""  # none where numbers are not written as people like
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of columns that number them
    warnings: Callable[[], list[str]] = list  # finding them may take a pass over the file
    # Yields what `records` does, but by column and fast; or raises `IrregularFile` at any point.
    read_regular: Callable[[], Batches] = _refuse
    encoding: str = ""  # if it is a file of text
    annotated: list[str] = field(default_factory=list)  # the columns that a labelling tool filled
    has_unfilled_merges: bool = False  # cells that span rows, and are read only in the first

    @property
    def columns(self) -> list[str]:
        return [column for column in self.header if column]

    @property
    def rows(self) -> Iterator[tuple[int, Row]]:
        """The rows as dictionaries by column, each with its line number."""
        return ((line, self.row_of(line, cells)) for line, cells in self.records())

    def row_of(self, line: int, cells: list[str]) -> Row:
        """Pair a row's cells with the header.

        Raises:
            BadInput: If the row has more cells than the header.
        """
        if any(cell.strip() for cell in cells[len(self.header) :]):
            raise BadInput(
                f"{self.name}, line {line}, has {len(cells)} cells, but its header has "
                f"{len(self.header)}.",
                f"Put a value that holds {self.separator!r} in quotation marks.",
                code="table.too_many_cells",
            )
        return dict(zip(self.header, cells + [""] * (len(self.header) - len(cells)), strict=False))

    def with_records(self, records: Callable[[], Records]) -> Table:
        """Return the table with other cells."""
        return replace(self, records=records, read_regular=_refuse)

    def has(self, wanted: str) -> bool:
        return key_of(wanted) in map(key_of, self.columns)

    def column(self, wanted: str, setting: str) -> str:
        """Find the column of this name, in any letter case. An error advises changing `setting`.

        Raises:
            BadInput: If there is no such column, or more than one.
        """
        matches = [name for name in self.columns if name == wanted]
        matches = matches or [name for name in self.columns if key_of(name) == key_of(wanted)]
        if len(matches) != 1:
            advice = suggest(wanted, self.columns, most=30)
            if setting:
                advice = f"Set {setting}. {advice}"
            if matches:
                cause = f"{self.name} has more than one column called {wanted}."
                raise BadInput(cause, advice, code="table.duplicate_column")
            if self.encoding and not self.encoding.startswith(("utf-8", "unicode")):
                advice += (
                    f" The file was read as {self.encoding}; if that is wrong, set data.encoding."
                )
            raise BadInput(
                f"{self.name} has no column called {wanted}.", advice, code="table.no_such_column"
            )
        return matches[0]


def key_of(name: str) -> str:
    """Normalize a column's name, so that letter case, underscores and spacing do not matter."""
    spaced = unicodedata.normalize("NFC", name).replace("_", " ").replace("\ufeff", "")
    return " ".join(spaced.casefold().split())


class TypedNumber(str):
    """The text of a cell that its file stores as a number, so that its point is a decimal point."""

    __slots__ = ()


def text_of(value: object) -> str:
    """Write a JSON or Parquet value as a cell's text."""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str)
    if isinstance(value, float | Decimal):
        return TypedNumber(value)
    return "" if value is None else str(value)


def records_of(objects: Iterable[tuple[int, Mapping[str, object]]], header: list[str]) -> Records:
    return ((line, [text_of(values.get(key)) for key in header]) for line, values in objects)


def header_of(name: str, objects: Iterable[Mapping[str, object]]) -> list[str]:
    """List the keys that occur in any of the objects.

    Raises:
        BadInput: If the objects share so few keys that their table would be vast, and nearly empty.
    """
    header: dict[str, object] = {}
    rows = values = 0
    for one in objects:
        header |= dict.fromkeys(one)
        rows, values = rows + 1, values + len(one)
        if len(header) > MAX_COLUMNS:
            break
    if rows * len(header) > max(MAX_SPARSE_CELLS, MAX_CELLS_PER_VALUE * values):
        raise BadInput(
            f"The {rows:,} objects of {name} have {len(header):,} different keys, so under one in "
            f"{MAX_CELLS_PER_VALUE} of their table's cells would have a value.",
            "Give the objects the same keys.",
            code="table.too_sparse",
        )
    return list(header)


def table_of(name: str, objects: Sequence[Mapping[str, object]]) -> Table:
    """Build a table whose rows are numbered from one, with a column for each key that occurs."""
    header = header_of(name, objects)
    return Table(name, header, lambda: records_of(enumerate(objects, 1), header))


def names_column(cells: list[str], column: str) -> bool:
    return bool(column) and key_of(column) in map(key_of, cells)


def width_as_header(cells: list[str]) -> int:
    """Count the columns that a row would name as a header. pandas leaves its index without a name."""
    has_index = len(cells) > 2 and not cells[0] and all(cells[1:])
    return sum(map(bool, cells)) + has_index
