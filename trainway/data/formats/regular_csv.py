"""Reading a delimited file with Arrow, if each line below its header is one well-formed row.

Any other file is left to `delimited.py`, which is slower, and names the line of a mistake.
"""

from __future__ import annotations

import re
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trainway.data.formats.table import Batches, IrregularFile, Table
from trainway.data.formats.text_lines import read_blocks

# Arrow is lenient about these, and Python's parser is not: the marks of joined files, and NUL.
STRAY_BYTES = (b"\xef\xbb\xbf", b"\x1a", b"\0")


def read_regular_csv(table: Table, path: Path, encoding: str) -> Batches:
    """Yield batches of the rows' lines and columns, exactly as `table.records` has them.

    Raises:
        IrregularFile: As soon as that is in doubt.
    """
    first = next(table.records(), None)
    if not first or len(table.header) < 2 or not _has_plain_quoting(table, path):
        raise IrregularFile
    line, names = first[0], [str(number) for number in range(len(table.header))]
    compression = "gzip" if table.name.lower().endswith(".gz") else None
    try:
        with pa.input_stream(str(path), compression) as file:
            for batch in pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    skip_rows=line - 1,
                    column_names=names,
                    block_size=2**22,
                    encoding=encoding,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(delimiter=table.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            ):
                columns = [pc.ascii_ltrim(column, " ") for column in batch.columns]
                if _has_rows_to_skip(columns, table.header) or (
                    line == first[0] and [column[0].as_py() for column in columns] != first[1]
                ):
                    raise IrregularFile
                yield np.arange(line, line := line + len(batch)), columns
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise IrregularFile from error


def _has_rows_to_skip(columns: list[pa.Array], header: list[str]) -> bool:
    """Tell whether a row is blank or repeats the header, which its first cell shows."""
    starts = pc.utf8_trim_whitespace(columns[0])
    odd = pc.indices_nonzero(pc.is_in(starts, pa.array(["", header[0]], starts.type)))
    if not len(odd):
        return False
    cells = [pc.utf8_trim_whitespace(column.take(odd)) for column in columns]
    blank = reduce(pc.and_, (pc.equal(column, "") for column in cells))
    return bool(pc.any(pc.or_(blank, pc.equal(cells[-1], header[-1]))).as_py())


def _has_plain_quoting(table: Table, path: Path) -> bool:
    """Tell whether each quotation mark belongs to a whole quoted cell, on one line, with no space before."""
    edge = re.escape(table.separator) + r"\r\n"
    cell = rf'(?:"(?:[^ "\r\n](?:[^"\r\n]|"")*)?"|[^"{edge}]*)'
    for number, block in enumerate(read_blocks(path, table.name)):
        block = block if number else block.removeprefix(STRAY_BYTES[0])
        if any(stray in block for stray in STRAY_BYTES):
            return False
        if b'"' in block:
            text = pa.scalar(block, pa.large_binary())
            if not pc.match_substring_regex(text, rf"^{cell}(?:[{edge}]{cell})*$").as_py():
                return False
    return True
