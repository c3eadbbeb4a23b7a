"""Reading a delimited file with Arrow, if each line below its header is one well-formed row.

Any other file is left to `delimited.py`, which is slower, and names the line of a mistake.
"""

from __future__ import annotations

import mmap
import re
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trainway.data.formats.table import Table

# Arrow is lenient about these, and Python's parser is not: the marks of joined files, and NUL.
STRAY_BYTES = (b"\xef\xbb\xbf", b"\x1a", b"\0")


def read_regular_csv(
    table: Table, path: Path, encoding: str
) -> tuple[np.ndarray, list[pa.ChunkedArray]] | None:
    """Return the rows' lines and the columns, exactly as `table.records` has them, or else None."""
    first = next(table.records(), None)
    if not first or len(table.header) < 2 or not _has_plain_quoting(path, table.separator):
        return None
    names = [str(number) for number in range(len(table.header))]
    try:
        parsed = pyarrow.csv.read_csv(
            pa.OSFile(str(path)),
            pyarrow.csv.ReadOptions(
                skip_rows=first[0] - 1, column_names=names, block_size=2**24, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(delimiter=table.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except (pa.ArrowInvalid, UnicodeError):
        return None
    columns = [pc.ascii_ltrim(column, " ") for column in parsed.columns]
    if [column[0].as_py() for column in columns] != first[1]:
        return None
    # A row that is blank, or that repeats the header, shows in its first cell.
    starts = pc.utf8_trim_whitespace(columns[0])
    odd = pc.indices_nonzero(pc.is_in(starts, pa.array(["", table.header[0]], starts.type)))
    if len(odd):
        cells = [pc.utf8_trim_whitespace(column.take(odd)) for column in columns]
        blank = reduce(pc.and_, (pc.equal(column, "") for column in cells))
        if pc.any(pc.or_(blank, pc.equal(cells[-1], table.header[-1]))).as_py():
            return None
    return np.arange(parsed.num_rows) + first[0], columns


def _has_plain_quoting(path: Path, separator: str) -> bool:
    """Tell whether each quotation mark belongs to a whole quoted cell, on one line, with no space before."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if any(content.find(stray, 3) >= 0 for stray in STRAY_BYTES):
            return False
        if content.find(b'"') < 0:
            return True
        edge = re.escape(separator.encode()) + rb"\r\n"
        quoted = rb'(?<![^%s\xbf])"(?! )(?:[^"\r\n]++|"")*+"(?![^%s])' % (edge, edge)
        return re.fullmatch(rb'(?:[^"]++|%s)*+' % quoted, content) is not None
