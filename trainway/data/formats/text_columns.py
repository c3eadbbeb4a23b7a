"""A table's cells as Arrow columns of text, so that no step needs Python for each cell."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainway.data.formats.table import Row, Table
from trainway.execution.workers import chunks

CELLS_AT_ONCE = 500_000
SHORTENED = 200  # characters, which still show what a cell is


@dataclass(frozen=True)
class TextColumns:
    """A table's cells by column. Rows go by their index, and `lines` has each one's line."""

    lines: np.ndarray
    columns: dict[str, pa.ChunkedArray]

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def first(self) -> str:
        """The name of the first column."""
        return next(iter(self.columns))

    def take(self, indices: np.ndarray) -> TextColumns:
        """Return these rows, whose indices rise."""
        if len(indices) == len(self):
            return self
        taken = {name: column.take(indices) for name, column in self.columns.items()}
        return TextColumns(self.lines[indices], taken)

    def rows(self, indices: Iterable[int] | None = None) -> Iterator[tuple[int, Row]]:
        """Yield these rows, or all, each with its line."""
        numbers = range(len(self)) if indices is None else indices
        for some in chunks(numbers, max(1, CELLS_AT_ONCE // max(1, len(self.columns)))):
            start, chosen = min(some), np.array(some)
            span = (column[start : max(some) + 1] for column in self.columns.values())
            cells = zip(*(part.take(chosen - start).to_pylist() for part in span), strict=True)
            for line, values in zip(self.lines[chosen].tolist(), cells, strict=True):
                yield line, dict(zip(self.columns, values, strict=True))

    def distinct(self, column: str) -> tuple[list[str], np.ndarray]:
        """Return a column's different cells in their order, and each row's index among them."""
        return distinct_values(self.columns[column])

    def map(self, column: str, function: Callable[[str], object]) -> np.ndarray:
        """Apply a function to a column, once for each different cell."""
        values, codes = self.distinct(column)
        return object_array(map(function, values))[codes]

    def matches(self, column: str, pattern: str) -> np.ndarray:
        """Tell of each cell of a column whether it contains the pattern, in any letter case."""
        found = pc.match_substring_regex(self.columns[column], pattern, ignore_case=True)
        return found.to_numpy(zero_copy_only=False)


def distinct_values(cells: pa.Array | pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return the different values in their order, and each one's index among them."""
    values = pc.unique(cells)
    return values.to_pylist(), pc.index_in(cells, values).to_numpy(zero_copy_only=False)


def object_array(values: Iterable[object]) -> np.ndarray:
    """Put any values, tuples too, into an array of one dimension."""
    return np.fromiter(values, object)


def text_array(cells: Iterable[str | None]) -> pa.Array:
    """Make a column of text. Half of a surrogate pair, which JSON can hold, becomes `?`."""
    cells = list(cells)
    try:
        return pa.array(cells, pa.large_string())
    except UnicodeEncodeError:
        return text_array(cell and cell.encode(errors="replace").decode() for cell in cells)


def read_text_columns(table: Table, whole: Collection[str] | None = None) -> TextColumns:
    """Read all of a table's rows. If only the `whole` columns matter, the others may be shortened.

    Raises:
        BadInput: With its line, if a row is malformed.
    """
    if whole is None and (regular := table.read_regular()):
        lines, arrays = regular
        return TextColumns(lines, dict(zip(table.header, arrays, strict=True)))
    names = list(dict.fromkeys(table.header))
    numbers: list[int] = []
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    for chunk in chunks(table.rows, max(1, min(4096, CELLS_AT_ONCE // max(1, len(names))))):
        numbers += (line for line, _ in chunk)
        for name in names:
            end = None if whole is None or name in whole else SHORTENED
            parts[name].append(text_array(row[name][:end] for _, row in chunk))
    columns = {name: pa.chunked_array(parts[name], pa.large_string()) for name in names}
    return TextColumns(np.array(numbers, np.int64), columns)
