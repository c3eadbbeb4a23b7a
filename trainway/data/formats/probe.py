"""Probing a source, so that each kind of data can tell whether it reads that source."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from trainway.data.formats import label_studio, table_files
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.formats.text_lines import shared_encodings
from trainway.data.sources.listing import Listing, is_about_the_data
from trainway.data.splits.split_columns import has_usual_name
from trainway.spec.model import Data

PLAIN = (".txt", ".text", ".raw", ".tokens", ".md")
TABLES_TRIED = 3
ROWS_READ = 200


@dataclass(frozen=True)
class SourceProbe:
    """A source's files and `data` settings, with the start of its first table read on demand."""

    listing: Listing
    data: Data

    @cached_property
    def text_files(self) -> list[str]:
        """The tables and plain texts that may hold samples."""
        data, names = self.data, list(filter(is_text, self.listing))
        if not (data.label or data.text or len(self.listing) == 1):  # JSON is then likely settings.
            names = [name for name in names if not name.lower().endswith(".json")]
        return [name for name in names if table_files.is_table(name) or not data.label]

    @cached_property
    def table_name(self) -> str | None:
        """The name of the first table. With `data.label`, a lone file is one under any name."""
        names = table_files.without_secondary(self.text_files)
        if name := next(filter(table_files.is_table, names), None):
            return name
        return min(self.listing) if self.data.label and len(self.listing) == 1 else None

    @cached_property
    def table(self) -> Table:
        """The first table. Use it only if there is a `table_name`."""
        assert self.table_name
        data, path = self.data, Path(self.listing[self.table_name].path)
        known_column = data.label or data.text or "text"
        return table_files.read_table(
            path, self.table_name, known_column, self.encoding_of(self.table_name)
        )

    def encoding_of(self, name: str) -> str | None:
        """Return the encoding to open one of its tables with, which the first others may settle."""
        names = table_files.without_secondary(filter(table_files.is_table, self.text_files))
        paths = {one: Path(self.listing[one].path) for one in (name, *names[:TABLES_TRIED])}
        return shared_encodings(paths, self.data.encoding)[name]

    @cached_property
    def rows(self) -> list[Row]:
        """The first rows of `table`."""
        return [row for _, row in islice(self.table.rows, ROWS_READ)]


def is_text(name: str) -> bool:
    """Tell by its name whether a file is plain text or a table, and no README or licence."""
    is_readable = name.lower().endswith(PLAIN) or table_files.is_table(name)
    return is_readable and not is_about_the_data(name)


def text_candidates(table: Table, label: str | None) -> list[str]:
    """List the columns that may hold the text, since they are not known to hold something else."""
    taken = {key_of(label or ""), "id", "idx", "index"}
    if label_studio.is_export(table):
        taken |= set(map(key_of, label_studio.BOOKKEEPING))
    others = [column for column in table.columns if key_of(column) not in taken]
    return [column for column in others if not has_usual_name(column)] or others
