"""The kind of data `text`: running text, labelled texts and chats."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, cast

from trainway.core.errors import BadInput
from trainway.core.progress import Progress, silent
from trainway.data.formats import columns
from trainway.data.formats.probe import SourceProbe, text_candidates
from trainway.data.formats.table import Table
from trainway.data.kind import DataKind, Packing, PathOf
from trainway.data.report.previews import SamplePreview
from trainway.data.sources.listing import Listing
from trainway.data.splits.metadata import Metadata, read_columns
from trainway.data.splits.traits import Traits
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store, Version
from trainway.evaluation.rows import Row
from trainway.execution.workers import Plan
from trainway.recipes.language import chats, texts

ROLES: Final = ("label", "text", "prompt", "completion", "messages")  # of a manifest's columns


class TextKind(DataKind):
    """Running text, labelled texts and chats, in plain files or tables."""

    name, cache_prefix = "text", "texts"
    detection_order = 20
    samples_are_rows = allows_multi_label = True

    def detect(self, source: SourceProbe) -> bool:
        if not source.table_name:
            return bool(source.text_files)
        data, table = source.data, source.table
        if data.multi_label or chats.columns_in(table, data) or data.text or table.has("text"):
            return True
        others = text_candidates(table, data.label)
        if len(others) != 1:
            return False
        tally = columns.tally_columns(source.rows, others)[others[0]]
        return all(tally.share(kind) < 0.5 for kind in columns.STYLES)

    def ingest(self, listing: Listing, context: IngestContext) -> Manifest:
        return texts.ingest(listing, context)

    def pack(
        self, store: Store, request: Packing, progress: Progress = silent, plan: Plan | None = None
    ) -> Path:
        return texts.pack(store, request.digest, request.splits, request.without)

    def preview(
        self, manifest: Manifest, name: str, path: Path, samples: Mapping[int | None, SamplePreview]
    ) -> Iterator[SamplePreview]:
        left = dict(samples)
        for row, text in texts.documents(path, name, manifest.columns, manifest.encoding_of(name)):
            if row in left and _holds_chats(manifest):
                yield replace(left.pop(row), messages=json.loads(text)["messages"])
            elif row in left:
                yield replace(left.pop(row), text=text)
            if not left:
                return

    def read_metadata(self, manifest: Manifest, path_of: PathOf, keep: str | None) -> Metadata:
        def open_table(name: str) -> Table | None:
            if not texts.holds_rows(name, manifest.columns):
                return None
            return texts.open_table(
                path_of(name), name, manifest.columns, manifest.encoding_of(name)
            )

        roles = [manifest.columns[role] for role in ROLES if role in manifest.columns]
        roles += cast(chats.ChatColumns, manifest.columns).get("parts", {}).values()
        return read_columns(manifest, open_table, [*roles, "text"], keep)

    def complete_traits(
        self, traits: Traits, manifest: Manifest, metadata: Metadata, path_of: PathOf
    ) -> Traits:
        """Add the length of each passage of running text."""
        if manifest.classes or _holds_chats(manifest):
            return traits
        lengths = {
            (name, row): len(text)
            for name in manifest.files
            for row, text in texts.documents(
                path_of(name), name, manifest.columns, manifest.encoding_of(name)
            )
        }
        in_order = [lengths[sample.path, sample.row or 0] for sample in manifest.samples]
        return traits.model_copy(update={"lengths": in_order})

    def sample_ids(
        self, manifest: Manifest, rows: Sequence[Row], scored: Sequence[Sample]
    ) -> list[str] | None:
        if manifest.classes:
            return super().sample_ids(manifest, rows, scored)
        # Chats are numbered as they are scored, which leaves out any whose answer is cut off whole.
        # The blocks of running text are no samples.
        if _holds_chats(manifest) and len(scored) == rows[0]["of"]:
            return [scored[int(row["id"])].id for row in rows]
        return None

    def require_slices(self, version: Version) -> None:
        if not version.classes and version.report.get("task") != chats.TASK:
            cause = "Running text is scored in blocks, which have no slices."
            raise BadInput(cause, "Unset gate.slices.", code="gate.slices_not_applicable")


def _holds_chats(manifest: Manifest) -> bool:
    return manifest.columns.get("task") == chats.TASK


KIND = TextKind()
