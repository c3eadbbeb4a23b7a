"""The inputs that a script's model predicts on."""

from collections.abc import Iterator

from trainway.core.errors import BadInput
from trainway.data.formats import cells, columns
from trainway.data.formats.table import Table, key_of
from trainway.data.labels.label_cells import USUAL_COLUMNS
from trainway.models.config import ModelConfig
from trainway.models.predictions import Item
from trainway.recipes.common.inputs import InputReader
from trainway.recipes.image.inputs import ImageReader
from trainway.recipes.language.inputs import TextReader
from trainway.recipes.tabular.inputs import RowReader, rows_or_errors

MOSTLY = 0.9  # of a column's cells are numbers, if it is given as numbers


def _answer_columns(config: ModelConfig, embeddings: bool) -> list[str]:
    if embeddings:
        raise BadInput("A script's model has no embeddings.", code="model.no_embeddings")
    return ["text"] if config.get("generates") else ["label", "probability"]


class ScriptImages(ImageReader):
    """The reader of images for a script's model."""

    answer_columns = staticmethod(_answer_columns)


class ScriptTexts(TextReader):
    """The reader of texts for a script's model."""

    answer_columns = staticmethod(_answer_columns)


class ScriptRows(RowReader):
    """The reader of rows for a script's model.

    The script's own code prepares a table, so it gets every column but the label, as it is
    written.
    """

    answer_columns = staticmethod(_answer_columns)

    @classmethod
    def example(cls, config: ModelConfig, usual: dict[str, object]) -> None:
        """Make up no example, since only the script knows its columns."""

    @property
    def known_column(self) -> str:
        return self.data.label or USUAL_COLUMNS[0]

    def as_given(self, item: Item) -> dict[str, object]:
        return item["values"]

    def read_rows(self, table: Table) -> Iterator[Item]:
        label, name = self.known_column, table.name
        kept = [column for column in table.columns if key_of(column) != key_of(label)]
        whole_rows = (row for _, row in rows_or_errors(table) if not isinstance(row, str))
        tallies = columns.tally_columns(whole_rows, kept)
        kinds = {c: "number" for c in kept if tallies[c].share("number") >= MOSTLY}
        styles = columns.infer_styles(table, tallies, kinds, self.settings_for(table))
        readers = {c: columns.cell_parser(c, "number", styles.get(c)) for c in kinds}
        id_column = next((column for column in kept if key_of(column) == "id"), None)
        for line, row in rows_or_errors(table):
            item: Item = {"input": f"{name}#{line}"}
            if isinstance(row, str):
                yield item | {"error": row}
                continue
            if id_column:
                item["id"] = cells.tidy(row[id_column])
            try:
                yield item | {"values": {c: readers.get(c, _text)(row[c]) for c in kept}}
            except ValueError as error:
                yield item | {"error": str(error)}


def _text(cell: str) -> str | None:
    return cells.tidy(cell) or None


READERS: dict[str, type[InputReader]] = {
    "images": ScriptImages,
    "text": ScriptTexts,
    "table": ScriptRows,
}
