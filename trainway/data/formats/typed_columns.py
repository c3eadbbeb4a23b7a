"""Statistics, values and digests of whole columns.

Arrow takes the plainly written numbers. Each other cell is read once, however often it occurs, by the
rules of `cells.py`, so a column gives exactly what its cells would give one by one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainway.data.formats.columns import (
    CELLS_AT_ONCE,
    MAX_DISTINCT,
    READERS,
    STYLES,
    Tally,
    cell_parser,
)
from trainway.data.formats.text_columns import (
    TextColumns,
    distinct_values,
    map_columns,
    text_array,
    text_of_column,
)

WHOLE, PLAIN = r"^-?[0-9]{1,15}$", r"^-?[0-9]{1,15}(\.[0-9]{1,30})?$"
GROUPED = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"  # which a decimal comma reads as thousands


class CellError(ValueError):
    """A cell is not of its column's kind. `index` is its row's."""

    def __init__(self, reason: str, index: int) -> None:
        super().__init__(reason)
        self.index = index


def _matches(cells: pa.Array, pattern: str, missing: Collection[str] | None = None) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern)
    if missing:  # It may name a number, like -999.
        found = pc.and_not(found, pc.is_in(cells, text_array(missing)))
    return found.to_numpy(zero_copy_only=False)


def tally_table(table: TextColumns, missing: Collection[str] | None = None) -> dict[str, Tally]:
    """Gather the statistics of each named column."""
    names = list(filter(None, table.columns))
    tallies = map_columns(lambda name: _tally_column(table.columns[name], missing), names)
    return dict(zip(names, tallies, strict=True))


def _tally_column(column: pa.ChunkedArray, missing: Collection[str] | None) -> Tally:
    tally = Tally()
    for start in range(0, len(column), CELLS_AT_ONCE):
        counted = pc.value_counts(column[start : start + CELLS_AT_ONCE])
        cells, counts = counted.field("values"), counted.field("counts").to_numpy()
        is_plain = _matches(cells, PLAIN, missing)
        if is_plain.any():
            _take_plain_numbers(tally, cells.filter(is_plain), counts[is_plain])
        others = cells.filter(~is_plain).to_pylist(), counts[~is_plain].tolist()
        for cell, count in zip(*others, strict=True):
            tally.take(cell, count, missing)
    return tally


def _take_plain_numbers(tally: Tally, cells: pa.Array, counts: np.ndarray) -> None:
    """Do what `Tally.take` does, for many different cells that match `PLAIN`."""
    total, values = int(counts.sum()), cells.cast(pa.float64()).to_numpy()
    tally.present, tally.words = tally.present + total, tally.words + total
    tally.repeats = tally.repeats or total > len(cells)
    if not tally.repeats and tally.distinct:
        tally.repeats = pc.any(pc.is_in(cells, text_array(tally.distinct))).as_py()
    if len(tally.distinct) <= MAX_DISTINCT:
        first = cells[: 2 * MAX_DISTINCT + 2].to_pylist()
        for cell, count in zip(first, counts.tolist(), strict=False):
            if len(tally.distinct) > MAX_DISTINCT:
                break
            tally.distinct.add(cell)
            tally.tracked += count
    is_grouped = _matches(cells, GROUPED)
    takes_comma = is_grouped | _matches(cells, WHOLE)
    tally.readable["."] += total
    tally.readable[","] += int(counts[takes_comma].sum())
    if not takes_comma.all():
        tally.unreadable.setdefault(",", cells[int(takes_comma.argmin())].as_py())
    if is_grouped.any():
        tally.ambiguous.setdefault("number", cells[int(is_grouped.argmax())].as_py())
    for style in STYLES["date"]:
        tally.unreadable.setdefault(style, cells[0].as_py())
    tally.lowest = min(tally.lowest, float(values.min()))
    tally.highest = max(tally.highest, float(values.max()))
    tally.whole = tally.whole and bool((values == np.floor(values)).all())


def parse_column(
    cells: pa.ChunkedArray,
    name: str,
    kind: str,
    style: str | None,
    missing: Collection[str] | None = None,
    keeps_case: bool = False,
) -> pa.Array:
    """Read a column as `cell_parser` reads each cell: as floats or as categories, with null if missing.

    Raises:
        CellError: For the first cell that is not of this kind.
    """
    is_plain = np.zeros(len(cells), bool)
    if kind == "number":
        is_plain = _matches(cells, WHOLE if style == "," else PLAIN, missing)
    others, codes = distinct_values(cells.filter(~is_plain))
    read, values = cell_parser(name, kind, style, missing, keeps_case), []
    for code, cell in enumerate(others):
        try:
            values.append(read(cell))
        except ValueError as error:
            raise CellError(
                str(error), np.flatnonzero(~is_plain)[(codes == code).argmax()]
            ) from None
    if kind not in READERS:
        return pa.array(values, pa.large_string()).take(codes)
    numbers = np.empty(len(cells))
    numbers[is_plain] = cells.filter(is_plain).cast(pa.float64()).to_numpy()
    numbers[~is_plain] = np.array(values, float)[codes]
    return pa.array(numbers, mask=np.isnan(numbers))


def digest_rows(columns: Sequence[pa.Array]) -> np.ndarray:
    """Digest each row's values. Stored versions know a row by the SHA-256 of their Python `repr`."""
    comma, start, end, nothing = (
        pa.scalar(text, pa.large_string()) for text in (", ", "[", "]", "")
    )
    inner = pc.binary_join_element_wise(*map_columns(_reprs, columns), comma)
    rows = pc.binary_join_element_wise(start, inner, end, nothing).cast(pa.large_binary())
    digests = b"".join([hashlib.sha256(row).digest() for row in rows.to_pylist()])
    return np.frombuffer(digests.hex().encode(), "S64").astype("S32")


def _reprs(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return text_of_column(column, missing="None")
    distinct = column.dictionary_encode(null_encoding="encode")
    return text_array(map(repr, distinct.dictionary.to_pylist())).take(distinct.indices)
