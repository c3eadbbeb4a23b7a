"""Parquet files, with the class names that Hugging Face keeps in them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.data.formats.table import Batches, Table, records_of


def read_parquet(path: Path, name: str, leave_out: str = "") -> Table:
    """Open a Parquet file as a table.

    `leave_out` names a column that should not become text, such as one of images.
    """
    schema = open_parquet(path, name).schema_arrow
    header = [column for column in schema.names if column != leave_out]
    return Table(
        name,
        header,
        lambda: records_of(enumerate(parquet_rows(path, name, header), 1), header),
        class_names=_class_names(schema.metadata or {}),
        read_regular=lambda: _text_batches(path, name, header),
    )


def _text_batches(path: Path, name: str, header: list[str]) -> Batches:
    import numpy as np  # noqa: PLC0415 (start-up time)

    from trainway.data.formats.text_columns import CELLS_AT_ONCE, text_of_column  # noqa: PLC0415

    line = 1
    for batch in _batches(path, name, header, max(1, CELLS_AT_ONCE // max(1, len(header)))):
        yield (
            np.arange(line, line := line + len(batch)),
            [text_of_column(batch[one]) for one in header],
        )


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    try:
        features = json.loads(metadata.get(b"huggingface", b"{}"))["info"]["features"]
        described = {c: f.get("feature", f) for c, f in features.items() if isinstance(f, dict)}
        return {c: list(map(str, f["names"])) for c, f in described.items() if "names" in f}
    except (ValueError, LookupError, TypeError, AttributeError):  # Another program wrote it.
        return {}


def open_parquet(path: Path, name: str) -> Any:
    import pyarrow.parquet  # noqa: PLC0415 (start-up time)

    try:
        return pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(
            f"{name} is not a whole Parquet file: {error}", code="table.damaged_file"
        ) from error


def parquet_rows(
    path: Path, name: str, columns: list[str], batch: int = 4096
) -> Iterator[dict[str, Any]]:
    for rows in _batches(path, name, columns, batch):
        yield from rows.to_pylist()


def _batches(path: Path, name: str, columns: list[str], size: int) -> Iterator[Any]:
    import pyarrow  # noqa: PLC0415 (start-up time)

    try:
        yield from open_parquet(path, name).iter_batches(size, columns=columns)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(
            f"{name} is not a whole Parquet file: {error}", code="table.damaged_file"
        ) from error
