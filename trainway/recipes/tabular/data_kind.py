"""The kind of data `table`: rows of features, with a class or a quantity to predict."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainway.core.progress import Progress, silent
from trainway.data.formats.probe import SourceProbe
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.table_files import read_table
from trainway.data.kind import DataKind, Packing, PathOf, Target
from trainway.data.report.previews import SamplePreview
from trainway.data.sources.listing import Listing
from trainway.data.splits.metadata import Metadata, read_columns
from trainway.data.splits.traits import Traits
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store, Version
from trainway.execution.workers import Plan
from trainway.recipes.tabular import leaks, tables, typed_rows
from trainway.recipes.tabular.inference import NUMERIC
from trainway.spec.model import Spec

MIN_CHANCE_TWINS = 0.1  # expected for each row, from which equal rows may be a coincidence


class TableKind(DataKind):
    """Rows of features, with a class or a quantity to predict."""

    name = cache_prefix = "table"
    detection_order = 30
    samples_are_rows = finds_groups = has_chance_twins = True

    def detect(self, source: SourceProbe) -> bool:
        return source.table_name is not None

    def ingest(self, listing: Listing, context: IngestContext) -> Manifest:
        return tables.ingest(listing, context)

    def pack(
        self, store: Store, request: Packing, progress: Progress = silent, plan: Plan | None = None
    ) -> Path:
        return typed_rows.pack(store, request.digest, request.splits, request.without)

    def preview(
        self, manifest: Manifest, name: str, path: Path, samples: Mapping[int | None, SamplePreview]
    ) -> Iterator[SamplePreview]:
        left = dict(samples)
        for row, cells in _open(manifest, name, path).rows:
            if row in left:
                yield replace(left.pop(row), cells=cells)
            if not left:
                return

    def describe_targets(self, manifest: Manifest, path_of: PathOf) -> Mapping[str, Target]:
        if (labels := self.read_numeric_labels(manifest, manifest.samples, path_of)) is None:
            return {}
        pairs = zip(manifest.samples, labels.tolist(), strict=True)
        return {sample.id: Target(f"{label:.15g}") for sample, label in pairs}

    def read_metadata(self, manifest: Manifest, path_of: PathOf, keep: str | None) -> Metadata:
        label = manifest.columns["label"]
        return read_columns(
            manifest, lambda n: _open(manifest, n, path_of(n)), [label], keep, whole=None
        )

    def complete_traits(
        self, traits: Traits, manifest: Manifest, metadata: Metadata, path_of: PathOf
    ) -> Traits:
        return traits.model_copy(update={"is_coarse": _is_coarse(manifest, metadata)})

    def hash_columns(self, manifest: Manifest, path_of: PathOf) -> Mapping[str, np.ndarray]:
        return typed_rows.hash_columns(manifest, path_of)

    def doubts(self, store: Store, version: Version, spec: Spec) -> Iterator[str]:
        data, report = spec.data, version.report
        assert data
        for leak in leaks.unconfirmed_leaks(report.get("leaking_columns", []), data.columns):
            yield leaks.warning_of(leak, report.get("label") or data.label or "the label")
        if early := report.get("early_rows"):
            yield from spec.gate.doubt("time_order", tables.EARLY_ROWS.format(early))

    def settings_to_read_like(self, manifest: Manifest) -> dict[str, object]:
        schema = manifest.columns
        return {"columns": schema["features"], "task": schema["task"], "label": schema["label"]}

    def missing_input(self, trained: Manifest, scored: Manifest) -> str | None:
        present = scored.columns.get("features", {})
        for column, wanted in trained.columns["features"].items():
            if column not in present or (present[column] in NUMERIC) != (wanted in NUMERIC):
                return f"{wanted} column {column}"
        return None

    def read_numeric_features(
        self, manifest: Manifest, samples: list[Sample], path_of: PathOf
    ) -> Mapping[str, np.ndarray]:
        return typed_rows.read_numbers(manifest, samples, path_of)

    def read_numeric_labels(
        self, manifest: Manifest, samples: Sequence[Sample], path_of: PathOf
    ) -> np.ndarray | None:
        if manifest.classes:
            return None
        return typed_rows.read(manifest, samples, path_of)["label"].to_numpy()


def _open(manifest: Manifest, name: str, path: Path) -> Table:
    return read_table(path, name, manifest.columns["label"], manifest.encoding_of(name))


def _is_coarse(manifest: Manifest, metadata: Metadata) -> bool:
    """Tell whether a row would often equal another by chance, were the columns independent."""
    count, by_key = len(manifest.samples), {key_of(name): one for name, one in metadata.items()}
    features = [by_key.get(key_of(name)) for name in manifest.columns["features"]]
    sizes = (np.bincount(one.codes).astype(float) if one else np.ones(1) for one in features)
    chances = (float(one @ (one - 1)) / max(1, count * (count - 1)) for one in sizes)
    return count * math.prod(chances) >= MIN_CHANCE_TWINS


KIND = TableKind()
