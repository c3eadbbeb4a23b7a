"""Finding the names, order and types of the columns that a script was trained on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from trainway.data.formats import cells, columns
from trainway.data.formats.table import Table
from trainway.data.sources.listing import split_named_in
from trainway.execution.workers import chunks
from trainway.models.config import ModelConfig
from trainway.models.inference.categories import is_missing
from trainway.models.inference.values import split_date

MAX_CELLS = 5_000_000  # that are read, of all tables together
MAX_CATEGORIES = 1000
# A column has the first type that fits all of its cells. A leading zero makes a code, which is text.
FORMS: dict[str, Callable[[str], object]] = {
    "boolean": re.compile(r"true|false", re.I).fullmatch,
    "integer": re.compile(r"[-+]?(0|[1-9]\d{0,17})").fullmatch,
    "number": re.compile(r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.I).fullmatch,
    "decimal comma": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?").fullmatch,
    "date": lambda cell: any(cells.parse_days(cell, s) is not None for s in columns.STYLES["date"]),
}


@dataclass
class _Column:
    """What the cells of a column have shown so far."""

    forms: list[str] = field(default_factory=lambda: list(FORMS))
    distinct: set[str] = field(default_factory=set)
    date_forms: set[str] | None = None
    has_times: bool = False
    count: int = 0
    has_gaps: bool = False
    held_out: int = 0
    unknown: int = 0  # of the held-out cells

    def take(self, written: tuple[str, ...], separator: str) -> None:
        present = {cell for cell in set(written) if not is_missing(cell.strip())}
        self.has_gaps |= len(present) < len(set(written))
        self.forms = [
            form
            for form in self.forms
            if (form != "decimal comma" or separator not in ("", ","))
            and all(FORMS[form](cell.strip()) for cell in present)
        ]
        if "date" in self.forms:
            for forms, time in map(split_date, map(str.strip, present)):
                self.date_forms = set(forms) & (
                    set(forms) if self.date_forms is None else self.date_forms
                )
                self.has_times |= bool(time)
        if len(self.distinct) <= MAX_CATEGORIES:
            self.distinct |= present
        self.count += len(written)

    @property
    def type(self) -> str:
        form = self.forms[0] if self.forms and self.distinct else "text"
        return (
            "number" if form == "decimal comma" or (form == "integer" and self.has_gaps) else form
        )


def describe_tables(tables: Iterable[Table]) -> ModelConfig:
    """Return the keys of `model.json` that describe a dataset's tables, or none if it has none."""
    ordered = sorted(tables, key=lambda table: split_named_in(table.name) != "train")
    found: dict[str, _Column] = defaultdict(_Column)
    for table in ordered:
        width = len(table.header)
        is_held_out = split_named_in(table.name) != split_named_in(ordered[0].name)
        records = islice(table.records(), MAX_CELLS // (len(ordered) * max(1, width)))
        for chunk in chunks(((record + [""] * width)[:width] for _, record in records), 10_000):
            for name, written in zip(table.header, zip(*chunk, strict=True), strict=True):
                if name and not is_held_out:
                    found[name].take(written, table.separator)
                elif column := found.get(name):
                    column.held_out += len(written)
                    column.unknown += sum(
                        cell not in column.distinct and not is_missing(cell) for cell in written
                    )
    if not found:
        return {}
    texts = {name: column for name, column in found.items() if column.type == "text"}
    dates = {name: column for name, column in found.items() if column.type == "date"}
    return {
        "schema": {name: column.type for name, column in found.items()},
        "styles": {
            name: "," if column.forms[0] == "decimal comma" else "."
            for name, column in found.items()
            if column.type == "number" and column.forms[0] != "integer"
        },
        "date_forms": {
            name: sorted(one.date_forms) for name, one in dates.items() if one.date_forms
        },
        "timed": [name for name, column in dates.items() if column.has_times],
        "categories": {
            name: sorted(column.distinct)
            for name, column in texts.items()
            if 0 < len(column.distinct) <= min(MAX_CATEGORIES, column.count / 2)
        },
        "open_columns": [name for name, one in texts.items() if one.unknown > one.held_out / 2],
    }
