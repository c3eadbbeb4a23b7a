"""The rows that a model of the recipe `tabular` predicts on."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from trainway.recipes.tabular.cell_readers import CellReaders, rows_or_errors


class RowReader(InputReader):
    """The reader of tables, and of rows in JSON."""

    data_kind = "table"
    noun = "rows"
    upload_label = "A table"
    items_per_part = items_per_batch = 10_000
    json_key = "row"
    reads_rows = reads_columns = True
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
        for numbers in self.alike(rows):
            table = table_of(REQUEST, [rows[number] for number in numbers])
            items.update(zip(numbers, self.read_rows(table), strict=True))
        for number in range(len(values)):
            yield items[number] | {"input": f"{REQUEST}#{number + 1}"}

    def alike(self, rows: dict[int, dict[str, object]]) -> Iterable[list[int]]:
        """Group the numbers of a request's rows that are read as one table: those with the same keys."""
        groups: dict[object, list[int]] = {}
        for number, row in rows.items():
            groups.setdefault(frozenset(row), []).append(number)
        return groups.values()

    def as_given(self, item: Item) -> dict[str, object]:
        return _row_of(self.config["features"], item["values"])

    def read_rows(self, table: Table) -> Iterator[Item]:
        """Yield each row's features as an item, or why they cannot be read."""
        features = self.config["features"]
        kinds = {table.column(feature, ""): kind for feature, kind in features.items()}
        id_column = columns.id_column(
            column for column in table.columns if column not in kinds or key_of(column) == "id"
        )
        parsers = self.cell_readers(table, kinds)
        if self.by_column:
            from trainway.recipes.tabular.column_chunks import read_chunks  # noqa: PLC0415 (pyarrow is slow to import)

            return ({"rows": rows} for rows in read_chunks(parsers, id_column, self.items_per_part))
        return read_items(
            parsers.table, {column: parsers.reader(column) for column in kinds}, id_column
        )

    def cell_readers(self, table: Table, kinds: dict[str, str]) -> CellReaders:
        """Build the parsers of these columns, which know how the training data was written."""
        styles = {key_of(name): style for name, style in self.config.get("styles", {}).items()}
        trained = {name: styles[key_of(name)] for name in kinds if key_of(name) in styles}
        missing = self.config.get("missing") if self.data.missing is None else self.data.missing
        cased = [table.column(name, "") for name in self.config.get("cased", ())]
        return CellReaders(table, kinds, trained, self.data, missing, cased)


def read_items(
    table: Table, readers: Mapping[str, Callable[[str], object]], id_column: str | None
) -> Iterator[Item]:
    """Yield each row as an item whose `values` list what `readers` make of their columns."""
    for line, row in rows_or_errors(table):
        item: Item = {"input": f"{table.name}#{line}"}
        if isinstance(row, str):
            yield item | {"error": row}
            continue
        if id_column:
            item["id"] = cells.tidy(row[id_column])
        try:
            item["values"] = [read(row[column]) for column, read in readers.items()]
        except ValueError as error:
            item["error"] = str(error)
        yield item


def date_text(days: float) -> str:
    """Write a date, which is kept as days since 1970, in ISO form."""
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(days * 86_400))
    return moment.isoformat().removesuffix("T00:00:00")


def _row_of(kinds: dict[str, str], values: Iterable[Any]) -> dict[str, object]:
    return {
        name: date_text(value) if kind == "date" and value is not None else value
        for (name, kind), value in zip(kinds.items(), values, strict=True)
    }


def _rounded(cell: Any) -> Any:
    """Round a number to six digits, since a median has more than an example should."""
    return float(f"{cell:.6g}") if isinstance(cell, float) and not cell.is_integer() else cell
