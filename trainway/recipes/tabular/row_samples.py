"""Turning a table's labelled rows into samples, a part at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from trainway.data.formats.text_columns import TextColumns, object_array
from trainway.data.formats.typed_columns import digest_rows
from trainway.data.labels.label_cells import label_key
from trainway.data.labels.labelled_tables import LabelledTable, Selection
from trainway.data.report.findings import SkipReason
from trainway.data.splits.metadata import gather_columns
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import File, ManifestColumns
from trainway.data.store.samples import Coded, SampleTable, may_repeat
from trainway.recipes.tabular import typed_rows
from trainway.recipes.tabular.leaks import LeakScreen


@dataclass
class FileRows:
    """One file's samples: their cells, and their fields by column."""

    cells: TextColumns
    labels: Coded
    splits: Coded
    groups: Coded


def labelled_cells(table: LabelledTable, chosen: Selection) -> TextColumns:
    """Return the chosen rows, with their labels as read in place of the labels' cells."""
    return table.cells.take(chosen.indices).with_column(str(table.label_column), chosen.labels)


def read_samples(
    tables: list[LabelledTable],
    files: dict[str, File],
    schema: ManifestColumns,
    screen: LeakScreen,
    context: IngestContext,
) -> SampleTable:
    """Type the labelled rows, keep them as Parquet, show them to the leak screen, and list them.

    A row is known by its features, so it stays in its split when it moves or is relabelled.
    """
    found = [_choose_rows(table, schema, context) for table in tables]
    sizes = [len(rows.cells) for rows in found]
    contents, times = np.empty(sum(sizes), "S32"), [np.empty(0)]
    features = list(map(str, range(len(schema["features"]))))

    def typed_parts(table: LabelledTable, rows: FileRows, first: int) -> Iterator[pa.Table]:
        keys = object_array(map(label_key, rows.labels.values))
        for start, part in rows.cells.parts():
            context.progress(f"Checking {table.name}", start, len(rows.cells))
            values = typed_rows.parse(table.table, part, schema)
            if schema["task"] == "regression":
                targets = values["label"].to_numpy()
            else:
                targets = keys[rows.labels.codes[start : start + len(part)]]
            screen.add_table(values.select(features), targets)
            if "time" in schema:
                times.append(values["time"].to_numpy())
            known_by = values
            if "cased" in schema:  # A row is the same one under either answer about letter case.
                known_by = typed_rows.parse(table.table, part, {**schema, "cased": []})
            digests = digest_rows([known_by[column].combine_chunks() for column in features])
            contents[first + start :][: len(part)] = digests
            yield values

    for table, rows, first in zip(tables, found, np.cumsum([0, *sizes]), strict=False):
        parts = typed_parts(table, rows, first)
        typed_rows.keep(
            context.store, table.name, files[table.name], schema, rows.cells.lines, parts
        )
    context.times = np.concatenate(times)
    context.metadata = gather_columns(
        [rows.cells for rows in found], [schema["label"]], context.data.id
    )
    numbers = np.arange(len(tables), dtype=np.min_scalar_type(len(tables)))
    paths = Coded([table.name for table in tables], np.repeat(numbers, sizes))
    lines = np.concatenate([rows.cells.lines for rows in found])
    return SampleTable(
        paths,
        lines,
        Coded.join([rows.labels for rows in found]),
        Coded.join([rows.splits for rows in found]),
        _number_copies(contents, paths, lines, context),
        Coded.join([rows.groups for rows in found]),
    )


def _choose_rows(table: LabelledTable, schema: ManifestColumns, context: IngestContext) -> FileRows:
    """Choose the rows that have a label, and account for the others."""
    chosen = table.select(context.findings)
    cells, labels = labelled_cells(table, chosen), chosen.labels
    if schema["task"] == "regression":
        typed = typed_rows.parse(table.table, cells, {**schema, "features": {}, "time": {}})
        has_label = typed["label"].is_valid().to_numpy()
        for line, label in zip(chosen.lines[~has_label], labels[~has_label], strict=True):
            reason = f"its label, {label}, counts as a missing value"
            context.findings.skip_row(f"{table.name}#{line}", reason, SkipReason.UNLABELLED)
        cells = cells.take(np.flatnonzero(has_label))
        chosen = Selection(*(part[has_label] for part in chosen))
        labels = np.full(len(cells), "", object)
    return FileRows(cells, *map(Coded.of, (labels, chosen.splits, chosen.groups)))


def _number_copies(
    contents: np.ndarray, paths: Coded, lines: np.ndarray, context: IngestContext
) -> np.ndarray:
    """Tell equal rows apart by a number after their digest, and note that they belong together."""
    seen: Counter[str] = Counter()
    copies, candidates = {}, np.flatnonzero(may_repeat(contents))
    for number, path in zip(candidates.tolist(), paths.take(candidates), strict=True):
        seen[digest := contents[number].decode()] += 1
        if seen[digest] > 1:
            copies[number] = f"{digest}-{seen[digest]}"
            context.near_duplicates[f"{path}#{lines[number]}"] = digest
    if len(contents) - len(copies) < len(contents) / 10:
        context.near_duplicates.clear()  # With so few combinations, equal rows are not copies.
    if copies:
        contents = contents.astype(f"S{max(map(len, copies.values()))}")
        contents[list(copies)] = list(copies.values())
    return contents
