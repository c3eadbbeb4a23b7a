"""Keeping a table's columns in memory, or in a temporary file if they are large."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa

MAX_BYTES_IN_MEMORY = 2**28

Batch = Sequence[pa.Array]  # some rows, by column


class SpilledColumns(Mapping[str, pa.ChunkedArray]):
    """Columns in a mapped file that has no name. Only the one in use takes memory."""

    def __init__(
        self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], folder: Path | None
    ) -> None:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            with pa.ipc.new_file(file, schema) as writer:
                for batch in batches:
                    writer.write(batch)
            file.flush()
            self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        table = pa.ipc.open_file(pa.py_buffer(self._mapped)).read_all()
        self._columns = dict(zip(schema.names, table.columns, strict=True))

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        self._mapped.madvise(mmap.MADV_DONTNEED)
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def collect_columns(
    names: Sequence[str], batches: Iterable[Batch], folder: Path | None
) -> Mapping[str, pa.ChunkedArray]:
    """Join batches of text into columns, which go to a file in `folder` if they are large."""
    schema = pa.schema([(name, pa.large_string()) for name in names])
    remaining = (pa.record_batch(list(batch), schema=schema) for batch in batches)
    first, size = [], 0
    for batch in remaining:
        first.append(batch)
        if (size := size + batch.nbytes) > MAX_BYTES_IN_MEMORY:
            return SpilledColumns(
                schema, chain((first.pop(0) for _ in range(len(first))), remaining), folder
            )
    return dict(zip(names, pa.Table.from_batches(first, schema).columns, strict=True))
