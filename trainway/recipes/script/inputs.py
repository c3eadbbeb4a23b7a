"""The inputs that a script's model predicts on."""

import re
from collections.abc import Callable, Iterable, Iterator

from trainway.core.errors import BadInput
from trainway.data.formats import cells, columns
from trainway.data.formats.table import Table, key_of
from trainway.data.labels.label_cells import USUAL_COLUMNS
from trainway.models.config import ModelConfig
from trainway.models.predictions import Item
from trainway.recipes.common.inputs import InputReader
from trainway.recipes.image.inputs import ImageReader
from trainway.recipes.language.inputs import TextReader
from trainway.recipes.tabular.cell_readers import rows_or_errors
from trainway.recipes.tabular.inputs import RowReader, read_items

MOSTLY = 0.9  # of a column's cells are numbers, if it is given as numbers
LONG_INTEGER = re.compile(r"[-+]?[1-9][0-9]{15,17}")


def _answer_columns(config: ModelConfig, embeddings: bool) -> list[str]:
    if embeddings:
        raise BadInput("A script's model has no embeddings.", code="model.no_embeddings")
    return ["text"] if config.get("generates") else InputReader.answer_columns(config, False)


class ScriptImages(ImageReader):
    """The reader of images for a script's model."""

    answer_columns = staticmethod(_answer_columns)


class ScriptTexts(TextReader):
    """The reader of texts for a script's model."""

    answer_columns = staticmethod(_answer_columns)


class ScriptRows(RowReader):
    """The reader of rows for a script's model.

    The script's own code prepares a table, so it gets every column but the label, with the
    type that it had in training.
    """

    answer_columns = staticmethod(_answer_columns)
    reads_columns = False

    @classmethod
    def example(cls, config: ModelConfig, usual: dict[str, object]) -> None:
        """Make up no example, since only the script knows its columns."""

    @property
    def known_column(self) -> str:
        return self.data.label or USUAL_COLUMNS[0]

    def as_given(self, item: Item) -> dict[str, object]:
        return item["values"]

    def alike(self, rows: dict[int, dict[str, object]]) -> Iterable[list[int]]:
        """Read each row of a request alone if there is no schema, since its cells then give the types."""
        return super().alike(rows) if "schema" in self.config else ([number] for number in rows)

    def read_rows(self, table: Table) -> Iterator[Item]:
        kept = [column for column in table.columns if key_of(column) != key_of(self.known_column)]
        parsers = self.cell_readers(table, dict.fromkeys(self._numeric(table, kept), "number"))
        readers = {c: self._exact(parsers.reader(c)) if c in parsers.kinds else _text for c in kept}
        id_column = next((column for column in kept if key_of(column) == "id"), None)
        for item in read_items(parsers.table, readers, id_column):
            if "values" in item:
                item["values"] = dict(zip(kept, item["values"], strict=True))
            yield item

    def _exact(self, read: Callable[[str], object]) -> Callable[[str], object]:
        """Leave an integer that no float can hold as text, which the model's schema converts."""
        if "schema" not in self.config:
            return read
        return lambda cell: cell if LONG_INTEGER.fullmatch(cell) else read(cell)

    def _numeric(self, table: Table, names: list[str]) -> list[str]:
        """List the columns that held numbers in training, or without a schema those that do here."""
        if "schema" in self.config:
            types = {key_of(name): kind for name, kind in self.config["schema"].items()}
            return [name for name in names if types.get(key_of(name)) in ("integer", "number")]
        whole_rows = (row for _, row in rows_or_errors(table) if not isinstance(row, str))
        tallies = columns.tally_columns(whole_rows, names)
        return [name for name in names if tallies[name].share("number") >= MOSTLY]


def _text(cell: str) -> str | None:
    return cells.tidy(cell) or None


READERS: dict[str, type[InputReader]] = {
    "images": ScriptImages,
    "text": ScriptTexts,
    "table": ScriptRows,
}
