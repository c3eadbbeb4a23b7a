"""Parsing the cells that a model predicts on, so that other rows never change a cell's value."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from trainway.core.errors import BadInput
from trainway.data.formats import cells, columns
from trainway.data.formats.columns import Value
from trainway.data.formats.table import Records, Table, TypedNumber
from trainway.models.inference.categories import is_missing
from trainway.models.inference.values import read_value, usual_style, with_one_reading
from trainway.spec.model import Data

# Numbers that no one writes with a point between the thousands.
PLAIN = re.compile(r"-?(?:\d{1,15}(?:\.(?:\d\d?|\d{4,}))?|0\.\d{3})", re.ASCII)


@dataclass
class CellReaders:
    """The parsers of a table's columns.

    A cell with two readings, like 01/02/2024, is read as the settings say, or else as in training.
    If neither settles it, it is an error.

    Attributes:
        table: The input.
        kinds: Each column's kind, by the table's spelling of its name.
        trained: The styles that those columns had in training.
        data: The settings.
        missing: The cells that mean no value, or None for the usual ones.
        cased: The columns whose categories keep their letter case.
    """

    table: Table
    kinds: Mapping[str, str]
    trained: Mapping[str, str]
    data: Data
    missing: Collection[str] | None = None
    cased: Collection[str] = ()

    def __post_init__(self) -> None:
        table = self.table
        commas = {
            place
            for place, name in enumerate(table.header)
            if self.kinds.get(name) == "number"
            and (self._given("number") or self.trained.get(name)) == ","
        }

        def records() -> Records:
            for line, record in table.records():
                yield (
                    line,
                    [
                        with_one_reading(cell)
                        if place in commas and isinstance(cell, TypedNumber)
                        else cell
                        for place, cell in enumerate(record)
                    ],
                )

        if commas and not table.separator:
            self.table = table.with_records(records)

    def reader(self, column: str) -> Callable[[str], Value]:
        """Build the parser of a column's cells, which raises ValueError for one that it cannot read."""
        kind, missing = self.kinds[column], self.missing
        if kind not in columns.READERS:
            return columns.cell_parser(column, kind, None, missing, column in self.cased)
        given = self._given(kind)
        is_strict = bool(given and self.table.separator)

        @lru_cache(4096)
        def read(raw: str) -> Value:
            if is_missing(cell := cells.tidy(raw), missing):
                return None
            return read_value(column, kind, cell, given or self._style(column, cell), is_strict)

        if not self.has_plain_numbers(column):
            return read
        is_plain, gaps = PLAIN.fullmatch, frozenset(missing or ())
        return lambda raw: float(raw) if is_plain(raw) and raw not in gaps else read(raw)

    def has_plain_numbers(self, column: str) -> bool:
        """Tell whether a column's cells that match `PLAIN` are the numbers that they seem."""
        demands_commas = self.table.separator and self._given("number") == ","
        return self.kinds[column] == "number" and not demands_commas

    def _given(self, kind: str) -> str:
        """Return the style that the settings give, if any."""
        if kind == "date":
            return "" if self.data.dates == "auto" else self.data.dates
        return {"point": ".", "comma": ","}.get(self.data.decimal, "")

    def _style(self, column: str, cell: str) -> str | None:
        """Choose a cell's style where the settings give none, or None if that would be a guess."""
        trained = self.trained.get(column)
        if self.table.separator != ";":
            return trained or usual_style(self.kinds[column], cell)
        # Semicolons separate the cells of those who write decimal commas.
        return None if trained == "." and "," in cell else trained


def rows_or_errors(table: Table) -> Iterator[tuple[int, dict[str, str] | str]]:
    """Yield each row of a table by line, or why it does not fit the header."""
    for line, record in table.records():
        try:
            yield line, table.row_of(line, record)
        except BadInput:
            yield line, f"it has {len(record)} cells, and the header {len(table.header)}"
