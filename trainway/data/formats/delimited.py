"""CSV and its relatives, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.formats.table import (
    MAX_TITLE_ROWS,
    Records,
    Table,
    names_column,
    width_as_header,
)
from trainway.data.formats.text_lines import MAX_LINE_BYTES

SEPARATORS = ",;\t|"
MAX_SEPARATORS = 1_000_000  # in one line
ROWS_SAMPLED = 1000  # to learn what each column's cells look like
MANY_LINES = 20  # for one cell, in a table whose other rows have one each
QUOTED_WORDS = re.compile(r'"[^"]+"( "[^"]+")+')  # R's write.table separates by spaces by default.
QUOTING_ADVICE = (
    'Check its quotation marks. One inside a value is written twice, as in "13"" screen".'
)

Lines = Callable[[], Iterator[str]]


def read_delimited(lines: Lines, name: str, known_column: str) -> Table:
    """Open a delimited file, detecting its separator, header and quoting."""
    csv.field_size_limit(MAX_LINE_BYTES)
    top = [line[: 2**21] for line in islice(filter(str.strip, lines()), MAX_TITLE_ROWS)]
    separator, header = _header_in(top, known_column)
    parser = Parser(lines, name, separator, header)
    if separator == "\t":
        parser = _with_or_without_quoting(parser)
    columns = [" ".join(cell.split()) for cell in header]
    if not parser.may_have_row_names():
        return Table(name, columns, parser.records, separator)
    if all(line.startswith('"') for line in top[:2]):  # R quotes the names of columns and rows.
        return Table(name, ["", *columns], parser.records, separator)
    return Table(name, columns, partial(_refuse_short_header, name, separator), separator)


def _refuse_short_header(name: str, separator: str) -> Records:
    raise BadInput(
        f"The header of {name} is one cell shorter than its rows.",
        f"If each row begins with its name, as R's write.table has it, put {separator!r} before "
        f"the header. Otherwise name the last column, or quote the values that hold {separator!r}.",
        code="table.short_header",
    )


def _header_in(top: list[str], known_column: str) -> tuple[str, list[str]]:
    """Find the separator and the header among a file's first lines.

    The header is the first of the widest rows that name the column, since a title may name it
    too.
    """
    separators = SEPARATORS
    if top and QUOTED_WORDS.fullmatch(top[0].strip()):
        separators += " "
    rows = [
        (number, separator, row)
        for separator in separators
        for number, row in enumerate(csv.reader(top, delimiter=separator, skipinitialspace=True))
    ]
    named = [one for one in rows if names_column(one[2], known_column)]
    candidates = named or [one for one in rows if one[0] < 3] or [(0, ",", [])]
    return min(candidates, key=lambda one: (-width_as_header(one[2]), one[0]))[1:]


def _with_or_without_quoting(quoted: Parser) -> Parser:
    """Return the parser, or one without quoting if the file can only be read that way.

    Tab-separated corpora do not quote, and their texts may well start with a quotation mark.
    """
    try:
        sum(1 for _ in quoted.records())
    except BadInput:
        plain = Parser(quoted.lines, quoted.name, quoted.separator, quoted.header, csv.QUOTE_NONE)
        for _, cells in plain.records():
            if len(cells) < len(plain.header) and cells[-1].startswith('"'):
                raise  # This value goes on in the next line, so the file does quote.
        return plain
    return quoted


@dataclass
class Parser:
    """A reader of a delimited file's rows that refuses unbalanced quotation marks."""

    lines: Lines
    name: str
    separator: str
    header: list[str]
    quoting: Any = csv.QUOTE_MINIMAL

    def records(self) -> Records:
        """Yield the rows below the header, each with the line that it ends in."""
        for last_line, cells, lines in self._below_header():
            if len(lines) > 1 and self._are_rows(lines):
                raise BadInput(
                    f"{self.name}, line {last_line - len(lines) + 1}: a quotation mark opens a value "
                    f"that only ends in line {last_line}, and takes in the rows between them.",
                    QUOTING_ADVICE,
                    code="table.bad_quoting",
                )
            yield last_line, cells

    def may_have_row_names(self) -> bool:
        """Tell whether the rows have one cell more than the header, and each begins differently."""
        rows = self._sample[0]
        if len(rows) < 2 or any(len(cells) != len(self.header) + 1 for cells in rows):
            return False
        are_distinct = len({cells[0] for cells in rows}) == len(rows)
        return are_distinct and any(cells[-1].strip() for cells in rows)

    def _below_header(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield each row's last line number, its cells, and the lines that it was made from."""
        consumed: list[str] = []

        def remembering() -> Iterator[str]:
            for number, line in enumerate(self.lines(), 1):
                if len(line) > MAX_SEPARATORS and line.count(self.separator) > MAX_SEPARATORS:
                    raise BadInput(
                        f"{self.name}, line {number}, is over the limit of {MAX_SEPARATORS:,} separators.",
                        code="table.too_many_cells",
                    )
                consumed.append(line)
                yield line

        reader = csv.reader(
            remembering(),
            delimiter=self.separator,
            skipinitialspace=True,
            quoting=self.quoting,
            strict=True,
        )
        # Read without quoting, a quoted header keeps its marks.
        header = _unquoted(self.header)
        has_begun = False
        try:
            for cells in reader:
                lines, consumed = consumed, []
                if cells == self.header or (not has_begun and _unquoted(cells) == header):
                    has_begun = True  # It comes again where files were joined.
                elif has_begun and "".join(cells).strip():
                    yield reader.line_num, cells, lines
        except csv.Error as error:
            first_line = reader.line_num - len(consumed) + 1
            raise BadInput(
                f"{self.name}, line {first_line}: {error}.",
                QUOTING_ADVICE,
                code="table.bad_quoting",
            ) from error

    def _are_rows(self, lines: list[str]) -> bool:
        """Tell whether the lines of one record look like separate rows, and not like a long text."""
        split = [line.rstrip("\n").split(self.separator) for line in lines if line.strip()]
        whole = [cells for cells in split if len(cells) >= len(self.header)]
        if len(whole) < 2 or len(whole) <= len(split) / 2:
            return False
        if not self._usual_shapes:
            rows, long_rows = self._sample
            is_unusual = long_rows <= 1 and len(split) >= max(MANY_LINES, len(rows) / 10)
            return is_unusual or (self.separator == "\t" and len(self.header) > 1)
        fitting = sum(map(self._has_usual_cells, whole))
        return fitting >= 2 and fitting > len(split) / 2

    def _has_usual_cells(self, cells: list[str]) -> bool:
        """Tell whether a row's cells look like those of the sampled rows.

        A text may hold separators, which shift the columns after it.
        """
        surplus = len(cells) - len(self.header)
        return all(
            _shape(cells[column]) in shapes or _shape(cells[column + surplus]) in shapes
            for column, shapes in self._usual_shapes.items()
        )

    @cached_property
    def _sample(self) -> tuple[list[list[str]], int]:
        """The first rows, and how many of them have several lines."""
        rows, long_rows = [], 0
        with suppress(BadInput):  # `records` reports it when it gets there.
            for _, cells, lines in islice(self._below_header(), ROWS_SAMPLED):
                rows.append(cells)
                long_rows += len(lines) > 1
        return rows, long_rows

    @cached_property
    def _usual_shapes(self) -> dict[int, set[str]]:
        """The shapes of the cells in each column whose cells resemble each other, such as labels."""
        rows = [cells for cells in self._sample[0] if len(cells) == len(self.header)]
        shapes = {n: {_shape(cells[n]) for cells in rows} for n in range(len(self.header))}
        return {n: found for n, found in shapes.items() if 0 < len(found) <= len(rows) / 2}


def _unquoted(cells: list[str]) -> list[str]:
    return [cell.strip('"') for cell in cells]


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell.strip(' "').casefold())
