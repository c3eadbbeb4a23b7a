"""The columns that describe a dataset's samples, from which identifiers, groups and slices are taken."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from trainway.data.formats import cells, columns
from trainway.data.formats.table import Row, Table, key_of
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
) -> Metadata:
    """Read the samples' rows, without the columns in `roles`, such as the label.

    `open_table` takes a file's name, and returns None for a file that has no columns.
    """
    found, taken = collect(_rows_of_samples(manifest, open_table), keep), set(map(key_of, roles))
    return {name: column for name, column in found.items() if key_of(name) not in taken}


def _rows_of_samples(
    manifest: Manifest, open_table: Callable[[str], Table | None]
) -> Iterator[Row]:
    spellings: dict[str, str] = {}
    for name, samples in groupby(manifest.samples, lambda sample: sample.path):
        if (table := open_table(name)) is None:
            yield from ({} for _ in samples)
            continue
        # Each file may spell a column in its own way.
        header = [spellings.setdefault(key_of(column), column) for column in table.header]
        records = table.records()
        for sample in samples:
            values = next(values for line, values in records if line == sample.row)
            yield dict(zip(header, values, strict=False))
