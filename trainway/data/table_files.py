"""Reading tables as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainway.errors import BadInput, suggest
from trainway.spec.yaml_text import decode_text

DELIMITED, JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
SUFFIXES = (*DELIMITED, *JSON_LINES, ".parquet")
SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 20


class Table(NamedTuple):
    name: str
    columns: list[str]
    rows: list[tuple[int, dict[str, str]]]  # each with its line

    def column(self, wanted: str, setting: str) -> str:
        """The column of that name, in any letter case."""
        matches = [name for name in self.columns if name == wanted]
        matches = matches or [name for name in self.columns if _key(name) == _key(wanted)]
        if len(matches) != 1:
            found = "more than one column" if matches else "no column"
            advice = f"Set {setting}. {suggest(wanted, self.columns)}"
            raise BadInput(f"{self.name} has {found} called {wanted}.", advice)
        return matches[0]


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


def read_table(path: Path, name: str, known_column: str) -> Table:
    """`known_column` tells the header from any title rows above it. Every cell is text."""
    suffix = Path(name).suffix.lower()
    if suffix in DELIMITED:
        return _delimited(decode_text(path.read_bytes()), name, known_column)
    records = list(_parquet(path, name) if suffix == ".parquet" else _json_lines(path, name))
    columns = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(n, {key: _text(record.get(key)) for key in columns}) for n, record in records]
    return Table(name, columns, rows)


def _text(value: object) -> str:
    return (
        "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
    )


def _json_lines(path: Path, name: str) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(io.StringIO(decode_text(path.read_bytes()), newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            advice = "Write one JSON object on each line."
            raise BadInput(f"{name}, line {number}, is not JSON: {error}.", advice) from error
        if not isinstance(record, dict):
            raise BadInput(f"{name}, line {number}, is not a JSON object.", 'Write {"text": "…"}.')
        yield number, record


def _parquet(path: Path, name: str) -> Iterator[tuple[int, dict[str, object]]]:
    import pyarrow.parquet

    try:
        return enumerate(pyarrow.parquet.read_table(path).to_pylist(), 1)
    except pyarrow.ArrowException as error:
        raise BadInput(f"{name} is not a whole Parquet file: {error}") from error


def _records(text: str, separator: str, name: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(2**27)
    # Tab-separated corpora do not quote, and their texts may well start with a quotation mark.
    ways: list[Any] = [csv.QUOTE_MINIMAL, csv.QUOTE_NONE]
    for quoting in ways if separator == "\t" else ways[:1]:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(
            lines, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=True
        )
        try:
            return iter(
                [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
            )
        except csv.Error as error:
            problem = f"{name}, line {reader.line_num}: {error}."
    raise BadInput(problem, "Check its quotation marks.")


def _delimited(text: str, name: str, known_column: str) -> Table:
    top = [line for line in text[:1_000_000].splitlines()[:200] if line.strip()][:MOST_TITLE_ROWS]

    def is_header(cells: list[str]) -> bool:
        return _key(known_column) in map(_key, cells)

    splits = [
        (separator, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)))
        for line in top
        for separator in SEPARATORS
    ]
    headers = [split for split in splits if is_header(split[1])]
    # A title may be the column's very name, so a line of several cells is preferred.
    headers = [split for split in headers if len(split[1]) > 1] or headers
    separator, cells = (headers or sorted(splits[:4], key=lambda s: -len(s[1])) or [(",", [])])[0]
    records = _records(text, separator, name)
    header = next((row for _, row in records if row == cells), cells)
    columns = [cell.strip() for cell in header]
    rows = []
    for line, row in records:
        if any(cell.strip() for cell in row[len(columns) :]):
            raise BadInput(
                f"{name}, line {line}, has {len(row)} cells, but its header has {len(columns)}.",
                f"Put a text that holds {separator!r} in quotation marks.",
            )
        if row != header:  # repeated where files were joined
            rows.append((line, dict.fromkeys(columns, "") | dict(zip(columns, row, strict=False))))
    return Table(name, [column for column in columns if column], rows)
