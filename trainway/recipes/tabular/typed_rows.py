"""A table's samples as typed Arrow columns, which are parsed once and kept as Parquet.

The features are named by their number. Beside them are `line`, and any numeric `label` and `time`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from trainway.core.caches import build_cached_folder, discard, is_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, write_json
from trainway.data.formats import cells, columns, periods
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.table_files import read_table
from trainway.data.formats.text_columns import (
    TextColumns,
    distinct_values,
    map_columns,
    read_text_columns,
    text_array,
)
from trainway.data.formats.typed_columns import CellError, parse_column
from trainway.data.kind import PathOf
from trainway.data.labels.label_cells import labels_in
from trainway.data.splits.assignment import draw_each
from trainway.data.store.manifest import FORMAT, File, Manifest, ManifestColumns
from trainway.data.store.objects import verify_object
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store

ROWS_PER_GROUP = 16_384
FILE = "rows.parquet"


def parse(table: Table, rows: TextColumns, schema: ManifestColumns) -> pa.Table:
    """Type some rows of a table by a manifest's schema.

    Raises:
        BadInput: With its line, if a cell is not of its column's kind.
    """
    kinds = {schema["label"]: "number"} | schema["features"]
    wanted = {str(number): name for number, name in enumerate(schema["features"])}
    if schema["task"] == "regression":
        wanted["label"] = schema["label"]
    styles, typed = schema["styles"][table.name], {"line": pa.array(rows.lines)}
    spellings = {key_of(column): column for column in table.columns}

    def parse_one(name: str) -> pa.Array:
        column = (
            name if name in rows.columns else spellings.get(key_of(name)) or table.column(name, "")
        )
        try:
            return parse_column(
                rows.columns[column],
                name,
                kinds[name],
                styles.get(name),
                schema.get("missing"),
                name in schema.get("cased", ()),
            )
        except CellError as error:
            raise BadInput(
                f"{table.name}, line {rows.lines[error.index]}: {error}.",
                "Correct it, or say what the column holds with data.columns.NAME or data.task.",
                code="table.invalid_cell",
            ) from error

    typed |= zip(wanted, map_columns(parse_one, wanted.values()), strict=True)
    if schema.get("time"):
        typed["time"] = _parse_times(table, rows, schema)
    return pa.table(typed)


def _parse_times(table: Table, rows: TextColumns, schema: ManifestColumns) -> pa.Array:
    ((name, kind),) = schema["time"].items()
    column = table.column(name, "")
    read = columns.cell_parser(
        name, kind, schema["styles"][table.name].get(name), schema.get("missing")
    )

    def time_in(cell: str) -> object:
        with suppress(ValueError):
            return periods.parse_period(cells.tidy(cell)) if kind == "period" else read(cell)
        return None

    times = rows.map(column, time_in).astype(float)
    for line, row in rows.rows(np.flatnonzero(np.isnan(times))[:1].tolist()):
        raise BadInput(
            f"{table.name}, line {line}: {name} is {row[column]!r}, which gives no time.",
            "Every row needs one for data.time. Correct it, or remove the row.",
            code="table.invalid_time",
        )
    return pa.array(times)


def _folder(
    store: Store, name: str, file: File, schema: ManifestColumns, lines: np.ndarray
) -> Path:
    rules = {**schema, "styles": schema["styles"][name]}
    key = digest_of(
        [file.sha256, rules, hashlib.sha256(lines.astype(np.int64).tobytes()).hexdigest()]
    )
    return store.home / "cache" / f"table-typed-{key[:32]}"


def keep(
    store: Store,
    name: str,
    file: File,
    schema: ManifestColumns,
    lines: np.ndarray,
    parts: Iterable[pa.Table],
) -> None:
    """Cache the typed samples in these lines of a file, so that packing need not parse them again."""
    discard(folder := _folder(store, name, file, schema, lines))
    with build_cached_folder(folder) as scratch, ExitStack() as stack:
        writer = None
        for part in parts:
            writer = writer or stack.enter_context(
                pyarrow.parquet.ParquetWriter(scratch / FILE, part.schema)
            )
            writer.write_table(part)


def _parse_again(manifest: Manifest, name: str, path: Path, lines: np.ndarray) -> pa.Table:
    schema = manifest.columns
    table = read_table(path, name, schema["label"], manifest.encoding_of(name))
    rows = read_text_columns(table)
    rows = rows.take(np.searchsorted(rows.lines, lines))
    if schema["task"] == "regression":  # A cell may hold a list of one label.
        label = table.column(schema["label"], "")
        written = rows.map(label, lambda cell: labels_in(cell, schema.get("missing"))[0])
        rows = rows.with_column(label, written)
    return parse(table, rows, schema)


def read(
    manifest: Manifest, samples: Sequence[Sample], path_of: PathOf, store: Store | None = None
) -> pa.Table:
    """Read some of a version's samples, in their order. With a `store`, through its cache."""
    names = np.array([sample.path for sample in samples], object)
    wanted = np.array([sample.row for sample in samples], np.int64)
    parts, places = [], []
    for name in dict.fromkeys(names):
        places.append(np.flatnonzero(names == name))
        lines = np.unique(wanted[places[-1]])
        if store:
            lines = np.unique(manifest.table.rows[manifest.table.paths.is_in([name])])
            folder = _folder(store, name, manifest.files[name], manifest.columns, lines)
        if store and is_cached(folder):
            values = pyarrow.parquet.read_table(folder / FILE)
        else:
            values = _parse_again(manifest, name, path_of(name), lines)
            if store:
                keep(store, name, manifest.files[name], manifest.columns, lines, [values])
        parts.append(values.take(np.searchsorted(lines, wanted[places[-1]])))
    joined = pa.concat_tables(parts)
    return joined if len(parts) == 1 else joined.take(np.argsort(np.concatenate(places)))


def hash_columns(manifest: Manifest, path_of: PathOf) -> dict[str, np.ndarray]:
    """Hash each sample's value by feature, and under "" its label."""
    values = read(manifest, manifest.samples, path_of)
    named = {key_of(name): values[str(n)] for n, name in enumerate(manifest.columns["features"])}
    labels = [sample.label for sample in manifest.samples]
    named[""] = text_array(labels) if manifest.classes else values["label"]
    hashes = {}
    for name, column in named.items():
        distinct, codes = distinct_values(column)
        hashes[name] = np.array([hash(repr(value)) for value in distinct], np.int64)[codes]
    return hashes


def read_numbers(
    manifest: Manifest, samples: list[Sample], path_of: PathOf
) -> dict[str, np.ndarray]:
    """Read these samples' numeric features by name. A missing one is NaN."""
    if not samples:
        return {}
    values, kinds = read(manifest, samples, path_of), manifest.columns["features"]
    return {
        name: values[str(n)].to_numpy() for n, name in enumerate(kinds) if kinds[name] == "number"
    }


def pack(store: Store, digest: str, splits: Sequence[str], without: Sequence[str] = ()) -> Path:
    """Pack these splits' rows into one Parquet file for a job, and return its folder."""
    folder = store.home / "cache" / f"table-{digest_of([FORMAT, digest, splits, *without])[:32]}"
    if is_cached(folder):
        return folder
    manifest, paths = store.manifest(digest), store.paths(digest)
    schema, samples = manifest.columns, manifest.select(splits, without)
    # Without any sample, the first one gives the columns their types.
    values = read(
        manifest, samples or manifest.samples[:1], lambda n: verify_object(paths(n)), store
    )
    values = values[: len(samples)]
    has_groups = any(sample.group for sample in samples)
    packed = {
        "id": text_array(one.id for one in samples),
        "split": text_array(one.split for one in samples),
        "group": text_array(one.group or (one.content if has_groups else "") for one in samples),
        "draw": draw_each(np.array([one.content for one in samples], bytes)),
    }
    if "time" in schema:
        packed["time"] = values["time"]
    packed["label"] = (
        text_array(one.label for one in samples) if manifest.classes else values["label"]
    )
    packed |= {str(n): values[str(n)] for n in range(len(schema["features"]))}
    with build_cached_folder(folder) as scratch:
        about = {
            key: value
            for key, value in schema.items()
            if key in ("label", "task", "features", "missing", "cased")
        }
        about["styles"] = next(iter(schema["styles"].values()))
        write_json(scratch / "table.json", {"format": FORMAT, "classes": manifest.classes} | about)
        pyarrow.parquet.write_table(pa.table(packed), scratch / FILE, ROWS_PER_GROUP)
    return folder
