"""Reading a large table's rows by column, which spares a JSON item for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow
import pyarrow.compute

from trainway.data.formats import cells, columns
from trainway.data.formats.table import IrregularFile, Table
from trainway.execution.workers import chunks
from trainway.recipes.tabular.cell_readers import PLAIN, CellReaders


def read_chunks(parsers: CellReaders, id_column: str | None, size: int) -> Iterator[pyarrow.Table]:
    """Yield a table's rows, `size` at a time, with what their items would hold.

    The columns are `input`, `id`, `error`, and the features by number.
    """
    table = parsers.table
    places = {name: place for place, name in enumerate(table.header)}
    for lines, written, errors in _written_chunks(table, size):
        ids: list[str | None] = [None] * len(lines)
        if id_column:
            given = zip(written[places[id_column]].to_pylist(), errors, strict=True)
            ids = [None if error else cells.tidy(cell) for cell, error in given]
        features = {
            str(number): _parse(parsers, name, written[places[name]], errors)
            for number, name in enumerate(parsers.kinds)
        }
        names: list[str | None] = [f"{table.name}#{line}" for line in lines]
        about = {"input": names, "id": ids, "error": errors}
        yield pyarrow.table({key: _texts(values) for key, values in about.items()} | features)


def _written_chunks(
    table: Table, size: int
) -> Iterator[tuple[list[int], list[pyarrow.Array], list[str | None]]]:
    """Yield some rows' lines, their cells by column, and the errors of those with too many cells."""
    done, width = 0, len(table.header)
    with suppress(IrregularFile):
        for numbers, arrays in table.read_regular():
            for start in range(0, len(numbers), size):
                lines = numbers[start : start + size].tolist()
                yield lines, [one[start : start + size] for one in arrays], [None] * len(lines)
            done += len(numbers)
        return
    for chunk in chunks(islice(table.records(), done, None), size):
        lines, records = map(list, zip(*chunk, strict=True))
        errors: list[str | None] = [None] * len(records)
        for row, record in enumerate(records):
            if len(record) != width:
                if any(cell.strip() for cell in record[width:]):
                    errors[row] = f"it has {len(record)} cells, and the header {width}"
                    record = []
                records[row] = (record + [""] * width)[:width]
        yield lines, [_texts(column) for column in zip(*records, strict=True)], errors


def _texts(values: Sequence[object]) -> pyarrow.Array:
    try:
        return pyarrow.array(values, pyarrow.string())
    except UnicodeEncodeError:  # A file's name need not be UTF-8.
        escaped = [v and str(v).encode(errors="backslashreplace").decode() for v in values]
        return pyarrow.array(escaped, pyarrow.string())


def _parse(
    parsers: CellReaders, name: str, texts: pyarrow.Array, errors: list[str | None]
) -> pyarrow.Array:
    """Parse a column's cells, and give each row that has no error yet that of its cell.

    Arrow converts the plain numbers. Each other cell is parsed once, however often it occurs.
    """
    kind = parsers.kinds[name]
    is_plain = np.zeros(len(texts), bool)
    if parsers.has_plain_numbers(name):
        matches = pyarrow.compute.match_substring_regex(texts, f"^(?:{PLAIN.pattern})$")
        is_gap = pyarrow.compute.is_in(texts, _texts(list(parsers.missing or ())))
        is_plain = pyarrow.compute.and_not(matches, is_gap).to_numpy(zero_copy_only=False)
    others, rows = texts.filter(~is_plain).dictionary_encode(), np.flatnonzero(~is_plain)
    read, codes = parsers.reader(name), others.indices.to_numpy()
    parsed: list[columns.Value] = []
    failures: dict[int, str] = {}
    for code, cell in enumerate(others.dictionary.to_pylist()):
        try:
            parsed.append(read(cell))
        except ValueError as error:
            parsed.append(None)
            failures[code] = str(error)
    for place in np.flatnonzero(np.isin(codes, list(failures))):
        errors[rows[place]] = errors[rows[place]] or failures[codes[place]]
    if kind not in columns.READERS:
        return _texts(parsed).take(codes)
    values = np.empty(len(texts))
    values[is_plain] = texts.filter(is_plain).cast(pyarrow.float64()).to_numpy()
    values[rows] = np.array(parsed, float)[codes]
    return pyarrow.array(values)
