"""The rows that a model of the recipe `tabular` predicts on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.formats import cells, columns
from trainway.data.formats.table import Table, key_of, table_of
from trainway.data.formats.table_files import is_table, read_table, without_secondary
from trainway.data.sources.listing import Listing
from trainway.models.config import ModelConfig
from trainway.models.predictions import Item
from trainway.recipes.common import uploads
from trainway.recipes.common.inputs import REQUEST, InputReader
from trainway.spec.model import Data


class RowReader(InputReader):
    """The reader of tables, and of rows in JSON."""

    data_kind = "table"
    noun = "rows"
    upload_label = "A table"
    items_per_part = items_per_batch = 10_000
    json_key = "row"
    reads_rows = True
    sample_file, form = "rows.csv", "table"

    @classmethod
    def value_formats(cls, config: ModelConfig) -> dict[str, Callable[[float], str]]:
        features = config.get("features", {})
        return {name: date_text for name, kind in features.items() if kind == "date"}

    @classmethod
    def example(cls, config: ModelConfig, usual: dict[str, object]) -> Any:
        kinds = config["features"]
        cells = ("some text" if kinds[name] == "text" else usual.get(name) for name in kinds)
        return _row_of(kinds, map(_rounded, cells))

    @classmethod
    def answer_columns(cls, config: ModelConfig, embeddings: bool) -> list[str]:
        if embeddings:
            raise BadInput("A model of tables has no embeddings.", code="model.no_embeddings")
        return super().answer_columns(config, embeddings)

    def readable(self, listing: Listing) -> list[str]:
        return without_secondary(filter(is_table, listing))

    @property
    def known_column(self) -> str:
        """A column by which a table's header is told from a title."""
        return next(iter(self.config["features"]))

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        return self.read_rows(read_table(Path(path), name, self.known_column, self.data.encoding))

    def read_upload(self, name: str, content: bytes) -> Iterator[Item]:
        with uploads.save_upload(name, content, ".csv") as (name, path):
            table = read_table(Path(path), name, self.known_column, self.data.encoding)
            uploads.require_few(table.records(), self.noun)
            yield from self.read_rows(table)

    def read_json(self, values: Sequence[Any]) -> Iterator[Item]:
        """Yield an item for each row of a request.

        A row is an object by column. One that lacks a column fails alone, since it may be
        misspelt.
        """
        needed: dict[str, str] = {key_of(name): name for name in self.config.get("features", ())}
        errors: dict[int, str] = {}
        rows: dict[int, dict[str, object]] = {}
        for number, value in enumerate(values):
            if not isinstance(value, dict):
                errors[number] = "give a row as an object, with a value for each column"
                continue
            row = {needed.get(key_of(name), str(name)): cell for name, cell in value.items()}
            if absent := [name for name in needed.values() if name not in row]:
                errors[number] = (
                    f"it has no {', '.join(absent[:10])}; give null for a missing value"
                )
            elif nested := [name for name in needed.values() if isinstance(row[name], list | dict)]:
                errors[number] = f"{nested[0]} is not a single value"
            else:
                rows[number] = {
                    n: row[n] for n in row if not needed or key_of(n) in ("id", *needed)
                }
        items: dict[int, Item] = {number: {"error": error} for number, error in errors.items()}
        for numbers in _alike(rows):
            items.update(zip(numbers, self._read_objects([rows[n] for n in numbers]), strict=True))
        for number in range(len(values)):
            yield items[number] | {"input": f"{REQUEST}#{number + 1}"}

    def _read_objects(self, rows: list[dict[str, object]]) -> list[Item]:
        """Read rows together, or each alone if that fails, as with an ambiguous date."""
        try:
            return list(self.read_rows(table_of(REQUEST, rows)))
        except BadInput as error:
            if len(rows) > 1:
                return [item for row in rows for item in self._read_objects([row])]
            cause = error.cause.removeprefix(f"{REQUEST}, line 1: ")
            return [{"error": f"{cause} {uploads.advice_for_a_caller(error)}".strip()}]

    def settings_for(self, table: Table) -> Data:
        """Return the `data` settings that apply to this table.

        `data.decimal` is for written numbers. Those of JSON and Parquet always have a point.
        """
        return self.data if table.separator else self.data.model_copy(update={"decimal": "auto"})

    def as_given(self, item: Item) -> dict[str, object]:
        return _row_of(self.config["features"], item["values"])

    def read_rows(self, table: Table) -> Iterator[Item]:
        """Yield each row's features as an item, or why they cannot be read."""
        features, name = self.config["features"], table.name
        kinds = {table.column(feature, ""): kind for feature, kind in features.items()}
        trained = {
            table.column(c, ""): style
            for c, style in self.config["styles"].items()
            if c in features
        }
        whole_rows = (row for _, row in rows_or_errors(table) if not isinstance(row, str))
        styles = columns.infer_styles(
            table,
            columns.tally_columns(whole_rows, list(kinds)),
            kinds,
            self.settings_for(table),
            trained,
        )
        readers = {c: columns.cell_parser(c, kind, styles.get(c)) for c, kind in kinds.items()}
        id_column = columns.id_column(
            column for column in table.columns if column not in kinds or key_of(column) == "id"
        )
        for line, row in rows_or_errors(table):
            item: Item = {"input": f"{name}#{line}"}
            if isinstance(row, str):
                yield item | {"error": row}
                continue
            if id_column:
                item["id"] = cells.tidy(row[id_column])
            try:
                yield item | {"values": [read(row[column]) for column, read in readers.items()]}
            except ValueError as error:
                yield item | {"error": str(error)}


def _alike(rows: dict[int, dict[str, object]]) -> Iterable[list[int]]:
    """Group the rows that have the same columns, with texts in the same numeric ones.

    Otherwise one row's "1,5" would make thousands of another's 1.234.
    """
    numeric = {c for row in rows.values() for c in row if isinstance(row[c], int | float)}
    groups: dict[object, list[int]] = {}
    for number, row in rows.items():
        written = frozenset(c for c in row if c in numeric and isinstance(row[c], str))
        groups.setdefault((frozenset(row), written), []).append(number)
    return groups.values()


def date_text(days: float) -> str:
    """Write a date, which is kept as days since 1970, in ISO form."""
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(days * 86_400))
    return moment.isoformat().removesuffix("T00:00:00")


def _row_of(kinds: dict[str, str], values: Iterable[Any]) -> dict[str, object]:
    return {
        name: date_text(value) if kind == "date" and value is not None else value
        for (name, kind), value in zip(kinds.items(), values, strict=True)
    }


def rows_or_errors(table: Table) -> Iterator[tuple[int, dict[str, str] | str]]:
    """Yield each row of a table by line, or why it does not fit the header."""
    for line, record in table.records():
        try:
            yield line, table.row_of(line, record)
        except BadInput:
            yield line, f"it has {len(record)} cells, and the header {len(table.header)}"


def _rounded(cell: Any) -> Any:
    """Round a number to six digits, since a median has more than an example should."""
    return float(f"{cell:.6g}") if isinstance(cell, float) and not cell.is_integer() else cell
