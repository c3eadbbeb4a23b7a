"""The columns that describe a dataset's samples, from which identifiers, groups and slices are taken."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa

from trainway.data.formats import cells, columns
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.text_columns import distinct_values, read_text_columns, text_array
from trainway.data.store.manifest import Manifest
from trainway.models.inference.categories import category

MAX_VALUES = 5000  # A column with more is dropped while it is read, unless it may be an identifier.


@dataclass
class Column:
    """One column, with each distinct cell stored once. `codes` has an index for each sample."""

    values: dict[str, int] = field(default_factory=lambda: {"": 0})
    codes: array[int] = field(default_factory=lambda: array("i"))

    def keys(self) -> list[str]:
        """Return each sample's value without its letter case, or "" where it is missing."""
        keys = [category(cells.tidy(cell)) for cell in self.values]
        return [keys[code] for code in self.codes]


Metadata = dict[str, Column]


def collect(rows: Iterable[Mapping[str, str]], keep: str | None = None) -> Metadata:
    """Gather the samples' cells by column. The column `keep` stays, however many values it has."""
    found: Metadata = {}
    dropped = {""}
    for count, row in enumerate(rows, 1):
        for name in row.keys() - found.keys() - dropped:
            found[name] = Column(codes=array("i", [0]) * (count - 1))
        for name, column in found.items():
            column.codes.append(column.values.setdefault(row.get(name, ""), len(column.values)))
        if count % MAX_VALUES == 0:
            for name in [name for name in found if len(found[name].values) > MAX_VALUES]:
                if not (columns.is_named_as_identifier(name) or key_of(name) == key_of(keep or "")):
                    dropped.add(name)
                    del found[name]
    return dict(sorted(found.items()))


def read_columns(
    manifest: Manifest,
    open_table: Callable[[str], Table | None],
    roles: Iterable[str],
    keep: str | None = None,
    whole: Collection[str] | None = (),
) -> Metadata:
    """Read the samples' rows, without the columns in `roles`, such as the label.

    `open_table` takes a file's name, and returns None for a file that has no columns.
    """
    taken, spellings = set(map(key_of, roles)), dict[str, str]()
    parts: dict[str, dict[int, pa.ChunkedArray]] = {}  # by column, and then by the file's number
    sizes = []
    for name, samples in groupby(manifest.samples, lambda sample: sample.path):
        lines = [sample.row for sample in samples]
        sizes.append(len(lines))
        if (table := open_table(name)) is None:
            continue
        text = read_text_columns(table, whole)
        text = text.take(np.searchsorted(text.lines, np.array(lines)))
        for column in (column for column in table.columns if key_of(column) not in taken):
            # Each file may spell a column in its own way.
            spelling = spellings.setdefault(key_of(column), column)
            parts.setdefault(spelling, {})[len(sizes) - 1] = text.columns[column]
    found: Metadata = {}
    for column, by_file in sorted(parts.items()):
        pieces = [text_array([""])]  # so that the empty cell has the code 0
        for number, size in enumerate(sizes):
            pieces += by_file[number].chunks if number in by_file else [text_array([""] * size)]
        joined = pa.chunked_array(pieces)
        is_kept = columns.is_named_as_identifier(column) or key_of(column) == key_of(keep or "")
        if is_kept or not any(
            _has_many_values(part) for part in (joined[: 4 * MAX_VALUES], joined)
        ):
            values, codes = distinct_values(joined)
            numbers = {value: number for number, value in enumerate(values)}
            found[column] = Column(numbers, array("i", codes[1:].astype(np.intc).tobytes()))
    return found


def _has_many_values(column: pa.ChunkedArray) -> bool:
    return len(column.unique()) > MAX_VALUES
