"""Parsing the cells that a model predicts on, so that other rows never change a cell's value."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from trainway.core.errors import BadInput
from trainway.data.formats import cells, columns
from trainway.data.formats.columns import Value
from trainway.data.formats.table import IrregularFile, Table
from trainway.models.inference.categories import category, is_missing
from trainway.spec.model import Data

# Numbers that no one writes with a point between the thousands.
PLAIN = re.compile(r"-?(?:\d{1,15}(?:\.(?:\d\d?|\d{4,}))?|0\.\d{3})", re.ASCII)
ADVICE = {
    "number": "Write numbers with a point in JSON, or set data.decimal",
    "date": "Write dates in ISO form, or set data.dates",
}


@dataclass
class CellReaders:
    """The parsers of a table's columns.

    A cell with two readings, like 01/02/2024, is read as the settings say, or else as in training.
    If the table shows the other style, it is an error. Where training showed no style, only a file of
    written cells may settle it.

    Attributes:
        table: The input.
        kinds: Each column's kind, by the table's spelling of its name.
        trained: The styles that those columns had in training.
        data: The settings.
        missing: The cells that mean no value, or None for the usual ones.
    """

    table: Table
    kinds: Mapping[str, str]
    trained: Mapping[str, str]
    data: Data
    missing: Collection[str] | None = None

    def reader(self, column: str) -> Callable[[str], Value]:
        """Build the parser of a column's cells, which raises ValueError for one that it cannot read."""
        kind, missing = self.kinds[column], self.missing
        if kind not in columns.READERS:
            return lru_cache(4096)(lambda raw: category(cells.tidy(raw), missing) or None)
        given = self._given(kind)
        styles = [given] if given else columns.STYLES[kind]

        @lru_cache(4096)
        def read(raw: str) -> Value:
            if is_missing(cell := cells.tidy(raw), missing):
                return None
            readings = {style: columns.READERS[kind](cell, style) for style in styles}
            values = set(readings.values()) - {None}
            if not values:
                raise ValueError(f"{column} is {cell[:80]!r}, which is not a {kind}")
            if len(values) == 1:
                return values.pop()
            if style := self._style(column, cell):
                return readings[style]
            raise ValueError(f"{column} is {cell}, which can be read in two ways. {ADVICE[kind]}")

        if not self.has_plain_numbers(column):
            return read
        is_plain, gaps = PLAIN.fullmatch, frozenset(missing or ())
        return lambda raw: float(raw) if is_plain(raw) and raw not in gaps else read(raw)

    def has_plain_numbers(self, column: str) -> bool:
        """Tell whether a column's cells that match `PLAIN` are the numbers that they seem."""
        return self.kinds[column] == "number" and self._given("number") != ","

    def _given(self, kind: str) -> str:
        """Return the style that the settings give, if any. JSON's and Parquet's numbers have a point."""
        if kind == "date":
            return "" if self.data.dates == "auto" else self.data.dates
        return (
            {"point": ".", "comma": ","}.get(self.data.decimal, "") if self.table.separator else ""
        )

    def _style(self, column: str, cell: str) -> str | None:
        """Choose the style of a cell that has two readings, or return None if that would be a guess."""
        kind, trained, separator = (
            self.kinds[column],
            self.trained.get(column),
            self.table.separator,
        )
        is_pointed = kind == "number" and "," not in cell and separator != ";"
        if is_pointed and not (separator and (trained == "," or self._has_commas)):
            return "."
        shown = self._shown.get(column)
        if trained:
            return trained if shown in (None, trained) else None
        return (shown or ("." if is_pointed else None)) if separator else None

    @cached_property
    def _has_commas(self) -> bool:
        header = self.table.header
        places = [n for n, name in enumerate(header) if self.kinds.get(name) == "number"]
        with suppress(IrregularFile):  # A batch's cells lie end to end in its last buffer.
            return any(
                b"," in bytes(arrays[n].buffers()[2] or b"")
                for _, arrays in self.table.read_regular()
                for n in places
            )
        return any(
            any("," in record[n] for n in places if n < len(record))
            for _, record in self.table.records()
            if "," in "".join(record)
        )

    @cached_property
    def _shown(self) -> dict[str, str]:
        """The style that each column's cells show, or else that all the others of its kind show."""
        rows = (row for _, row in rows_or_errors(self.table) if not isinstance(row, str))
        names = [name for name, kind in self.kinds.items() if kind in columns.STYLES]
        tallies = columns.tally_columns(rows, names)
        shown: dict[str, str] = {}
        for kind, styles in columns.STYLES.items():
            counts = {name: tallies[name].readable for name in names if self.kinds[name] == kind}
            sure = {
                name: max(styles, key=count.__getitem__)
                for name, count in counts.items()
                if count[styles[0]] != count[styles[1]]
            }
            if len(found := set(sure.values())) == 1:
                shown |= dict.fromkeys(counts, found.pop())
            shown |= sure
        return shown


def rows_or_errors(table: Table) -> Iterator[tuple[int, dict[str, str] | str]]:
    """Yield each row of a table by line, or why it does not fit the header."""
    for line, record in table.records():
        try:
            yield line, table.row_of(line, record)
        except BadInput:
            yield line, f"it has {len(record)} cells, and the header {len(table.header)}"
