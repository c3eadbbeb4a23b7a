"""A table's cells as Arrow columns of text, so that no step needs Python for each cell."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainway.data.formats.spilled_columns import Batch, collect_columns
from trainway.data.formats.table import IrregularFile, Row, Table, text_of
from trainway.execution.workers import chunks

CELLS_AT_ONCE, CELLS_IN_A_PART = 500_000, 4_000_000  # in Python, and in Arrow
MAX_THREADS = 4
SHORTENED = 200  # characters, which still show what a cell is

Result = TypeVar("Result")


@dataclass(frozen=True)
class TextColumns:
    """A table's cells by column. Rows go by their index, and `lines` has each one's line."""

    lines: np.ndarray
    columns: Mapping[str, pa.ChunkedArray]
    scratch: Path | None = None  # the folder for large ones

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

        def batches() -> Iterator[Batch]:
            for start, part in self.parts():
                first, last = np.searchsorted(indices, [start, start + len(part)])
                if last > first:
                    yield [
                        one.take(indices[first:last] - start).combine_chunks()
                        for one in part.columns.values()
                    ]

        taken = collect_columns(list(self.columns), batches(), self.scratch)
        return TextColumns(self.lines[indices], taken, self.scratch)

    def parts(self) -> Iterator[tuple[int, TextColumns]]:
        """Yield the rows in parts that take little memory, each with the index of its first."""
        size = max(1, CELLS_IN_A_PART // max(1, len(self.columns)))
        for start in range(0, len(self), size):
            part = {name: column[start : start + size] for name, column in self.columns.items()}
            yield start, TextColumns(self.lines[start : start + size], part)

    def with_column(self, name: str, cells: Iterable[str]) -> TextColumns:
        """Return the rows with other cells in one column."""
        replaced = {name: pa.chunked_array([text_array(cells)])}
        return TextColumns(self.lines, ChainMap(replaced, self.columns), self.scratch)  # type: ignore[arg-type]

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

    def has_word(self, column: str, words: str) -> np.ndarray:
        """Do as `matches` for a pattern without anchors, but much faster where no cell has it."""
        # A chunk's cells lie end to end in its last buffer.
        buffers = (chunk.buffers()[2] for chunk in self.columns[column].chunks)
        texts = (pa.scalar(one.to_pybytes(), pa.large_binary()) for one in buffers if one)
        if any(pc.match_substring_regex(one, words, ignore_case=True).as_py() for one in texts):
            return self.matches(column, words)
        return np.zeros(len(self), bool)


def distinct_values(cells: pa.Array | pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return the different values in their order, and each one's index among them."""
    values = pc.unique(cells)
    return values.to_pylist(), pc.index_in(cells, values).to_numpy(zero_copy_only=False)


def map_columns(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """Do as `map`, in a few threads, since Arrow's functions let other threads run."""
    with ThreadPoolExecutor(min(MAX_THREADS, pa.cpu_count())) as pool:
        return list(pool.map(function, *arguments))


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


def text_of_column(values: pa.Array, missing: str = "") -> pa.Array:
    """Write a typed column as `text_of` writes each value, and its nulls as `missing`."""
    kind = values.type
    if pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string()):
        return values.cast(pa.large_string()).fill_null(missing)
    if not pa.types.is_floating(kind):
        return text_array([missing if one is None else text_of(one) for one in values.to_pylist()])
    # Arrow writes the same shortest digits, but has its own rules for `.0` and for exponents.
    values = values.cast(pa.float64())
    written, sizes = values.cast(pa.large_string()), np.abs(values.to_numpy(zero_copy_only=False))
    is_same = (sizes >= 1e-4) & (sizes < 1e9) & (sizes != np.floor(sizes))
    others = values.filter(~is_same).dictionary_encode()
    texts = text_array(map(repr, others.dictionary.to_pylist())).take(others.indices)
    return pc.replace_with_mask(written, ~is_same, texts).fill_null(missing)


def read_text_columns(
    table: Table, whole: Collection[str] | None = None, scratch: Path | None = None
) -> TextColumns:
    """Read all of a table's rows. If only the `whole` columns matter, the others may be shortened.

    Raises:
        BadInput: With its line, if a row is malformed.
    """
    places = {name: place for place, name in enumerate(table.header)}
    lines = [np.empty(0, np.int64)]

    def by_arrow() -> Iterator[Batch]:
        for numbers, arrays in table.read_regular():
            lines.append(numbers)
            yield [arrays[place] for place in places.values()]

    def by_row() -> Iterator[Batch]:
        del lines[1:]
        ends = {name: None if whole is None or name in whole else SHORTENED for name in places}
        for chunk in chunks(table.rows, max(1, min(4096, CELLS_AT_ONCE // max(1, len(places))))):
            lines.append(np.array([line for line, _ in chunk]))
            yield [text_array([row[name][:end] for _, row in chunk]) for name, end in ends.items()]

    try:
        columns = collect_columns(list(places), by_arrow() if whole is None else by_row(), scratch)
    except IrregularFile:
        columns = collect_columns(list(places), by_row(), scratch)
    return TextColumns(np.concatenate(lines), columns, scratch)
