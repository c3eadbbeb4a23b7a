"""The columns that describe a dataset's samples, from which identifiers, groups and slices are taken."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa

from trainway.data.formats import cells, columns
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.text_columns import (
    TextColumns,
    distinct_values,
    read_text_columns,
    text_array,
)
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Coded
from trainway.models.inference.categories import category

MAX_VALUES = 5000  # A column with more is dropped while it is read, unless it may be an identifier.


@dataclass
class Column:
    """One column, with each distinct cell stored once. `codes` has an index for each sample."""

    values: dict[str, int] = field(default_factory=lambda: {"": 0})
    codes: array[int] = field(default_factory=lambda: array("i"))

    def keyed(self) -> Coded:
        """Return the values without their letter case, and "" for those that are missing."""
        return Coded(list(self.values), np.asarray(self.codes)).map(
            lambda cell: category(cells.tidy(cell))
        )

    def keys(self) -> list[str]:
        """List each sample's value, as `keyed` has it."""
        return self.keyed().take(slice(None))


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
    files = []
    for name, samples in groupby(manifest.samples, lambda sample: sample.path):
        lines = np.array([sample.row for sample in samples])
        text = read_text_columns(table, whole) if (table := open_table(name)) else None
        files.append(
            text.take(np.searchsorted(text.lines, lines)) if text else TextColumns(lines, {})
        )
    return gather_columns(files, roles, keep)


def gather_columns(
    files: Sequence[TextColumns], roles: Iterable[str], keep: str | None
) -> Metadata:
    """Join the columns of each file's samples, but for those in `roles`."""
    taken, spellings = {"", *map(key_of, roles)}, dict[str, str]()
    own_names: dict[str, dict[int, str]] = {}  # by column, and then by the file's number
    for number, text in enumerate(files):
        for column in (column for column in text.columns if key_of(column) not in taken):
            # Each file may spell a column in its own way.
            own_names.setdefault(spellings.setdefault(key_of(column), column), {})[number] = column
    found: Metadata = {}
    for column, by_file in sorted(own_names.items()):
        pieces = [text_array([""])]  # so that the empty cell has the code 0
        for number, text in enumerate(files):
            pieces += (
                text.columns[by_file[number]].chunks
                if number in by_file
                else [text_array([""] * len(text))]
            )
        joined = pa.chunked_array(pieces)
        is_kept = columns.is_named_as_identifier(column) or key_of(column) == key_of(keep or "")
        if is_kept or not any(map(_has_many_values, (joined[: 4 * MAX_VALUES], joined))):
            values, codes = distinct_values(joined)
            codes = codes[1:].astype(np.min_scalar_type(len(values)))
            numbers = {value: number for number, value in enumerate(values)}
            found[column] = Column(numbers, array(codes.dtype.char, codes.tobytes()))
    return found


def _has_many_values(column: pa.ChunkedArray) -> bool:
    return len(column.unique()) > MAX_VALUES
