"""Opening a file as a table, whatever its format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.data.formats import workbooks
from trainway.data.formats.delimited import read_delimited
from trainway.data.formats.json_tables import read_json_table
from trainway.data.formats.parquet_tables import read_parquet
from trainway.data.formats.table import MAX_COLUMNS, Batches, Table
from trainway.data.formats.text_lines import UNICODE_OR_WESTERN, file_encoding, read_lines

DELIMITED = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz")
SUFFIXES = (*DELIMITED, *JSON_LINES, ".parquet")
# Beside other tables these are mostly a copy or a description of them.
SECONDARY_SUFFIXES = (*workbooks.SUFFIXES, ".json")


def is_table(name: str) -> bool:
    return name.lower().endswith((*SUFFIXES, *SECONDARY_SUFFIXES))


def is_secondary(name: str) -> bool:
    """Tell whether a file is a workbook or JSON, which beside other tables is mostly a copy."""
    return name.lower().endswith(SECONDARY_SUFFIXES)


def without_secondary(names: Iterable[str]) -> list[str]:
    """Drop workbooks and JSON files from a list of names, unless there is nothing else."""
    names = list(names)
    return [name for name in names if not is_secondary(name)] or names


def read_table(path: Path, name: str, known_column: str, encoding: str | None = None) -> Table:
    """Open a file of any supported format as a table.

    `known_column` tells the header from any title rows above it, and `encoding` is the value of
    `data.encoding`.

    Raises:
        BadInput: If the file is damaged, has too many columns, or has two of one name.
    """
    if name.lower().endswith(".parquet"):
        table = read_parquet(path, name)
    elif workbooks.is_workbook(path):
        table = workbooks.read_workbook(path, name, known_column)
    else:
        encoding = file_encoding(path, name, encoding)
        lines = partial(read_lines, path, name, encoding)
        if name.lower().endswith((*JSON_LINES, ".json")):
            table = read_json_table(lines, name)
        else:
            table = read_delimited(lines, name, known_column)
            table = replace(table, read_regular=partial(_read_regular, table, path, encoding))
        table = replace(table, encoding=encoding)
    if len(table.header) > MAX_COLUMNS:
        raise BadInput(
            f"{name} is over the limit of {MAX_COLUMNS:,} columns.", code="table.too_many_columns"
        )
    for column, count in Counter(table.columns).most_common(1):
        if count > 1:
            raise BadInput(
                f"{name} has more than one column called {column}.",
                "Rename one.",
                code="table.duplicate_column",
            )
    return table


def _read_regular(table: Table, path: Path, encoding: str) -> Batches:
    from trainway.data.formats.regular_csv import read_regular_csv  # noqa: PLC0415 (jobs may lack Arrow)

    return read_regular_csv(table, path, "utf-8" if encoding == UNICODE_OR_WESTERN else encoding)
