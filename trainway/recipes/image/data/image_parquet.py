"""Images that are inside Parquet files, with their labels."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.files import require_room
from trainway.data.formats.parquet_tables import open_parquet, parquet_rows, read_parquet
from trainway.data.formats.table import Row
from trainway.data.labels.label_cells import USUAL_COLUMNS, unify_spellings
from trainway.data.labels.labelled_tables import find_labelled_tables
from trainway.data.sources.listing import Listing, entry_for, split_named_in
from trainway.data.store.context import IngestContext
from trainway.data.store.samples import Sample


def image_column(path: str, name: str) -> str | None:
    """Find a Parquet file's column of images, if it has one.

    Hugging Face stores an image as a structure of `bytes` and `path`.
    """
    if not name.lower().endswith(".parquet"):
        return None
    schema = open_parquet(Path(path), name).schema_arrow
    kinds = {field.name: str(field.type) for field in schema}
    found = [
        n for n, kind in kinds.items() if re.fullmatch(r"(struct<.*bytes: )?\w*binary.*", kind)
    ]
    return min(found, key=lambda column: column.lower() not in ("image", "img"), default=None)


def read_embedded_images(path: str, name: str) -> Iterator[bytes]:
    """Yield each row's image."""
    column = image_column(path, name) or ""
    for row in parquet_rows(Path(path), name, [column], batch=64):
        image = row[column]
        yield (image["bytes"] if isinstance(image, dict) else image) or b""


def read(files: Listing, context: IngestContext) -> tuple[list[Sample], Listing, dict[str, Row]]:
    """Return the samples, their images as files in the scratch folder, and their other cells."""
    data = context.data
    if not data.copy:
        raise BadInput(
            "data.copy=false needs image files, and these are inside Parquet.",
            code="source.needs_copy",
        )
    require_room(context.store.root, sum(e.size for e in files.values()), "A copy of the images")
    opened = [
        read_parquet(Path(entry.path), name, leave_out=image_column(entry.path, name) or "")
        for name, entry in files.items()
    ]
    usual = (c for table in opened for c in (*USUAL_COLUMNS, *table.class_names) if table.has(c))
    splits = {name: split_named_in(name) for name in files}
    tables = find_labelled_tables(opened, data.label or next(usual, "label"), splits, context)
    samples, images, cells = [], {}, {}
    for number, table in enumerate(sorted(tables, key=lambda table: table.name)):
        if data.group_rule and not context.held_out:
            table.table.column(data.group_rule, "data.group")
        (folder := context.scratch / "embedded" / str(number)).mkdir(parents=True)
        contents = enumerate(read_embedded_images(files[table.name].path, table.name), 1)
        for row in table.rows(context.findings):
            context.progress(f"Reading {table.name}", row.line, None)
            content = next(content for line, content in contents if line == row.line)
            (file := folder / str(row.line)).write_bytes(content)
            name, digest = f"{table.name}#{row.line}", hashlib.sha256(content).hexdigest()
            images[name] = entry_for(str(file), is_managed=True)
            cells[name] = row.cells
            samples.append(Sample(name, None, row.label, row.split, digest, row.group))
    return unify_spellings(samples, data), images, cells
