"""What the kinds of data `boxes` and `masks` share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from trainway.core.progress import Progress, silent
from trainway.data.formats.probe import SourceProbe
from trainway.data.kind import DataKind, Packing, PathOf, Target
from trainway.data.report.previews import SamplePreview
from trainway.data.sources.listing import Listing
from trainway.data.splits.traits import Traits
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Store
from trainway.execution.workers import Plan
from trainway.recipes.annotated.data import copies, figures, layout, packer, pictures, stored
from trainway.recipes.annotated.data.ingest import ingest
from trainway.recipes.annotated.drawing import to_jpeg
from trainway.recipes.image.data.pictures import draw_thumbnails, small_jpeg


class AnnotatedKind(DataKind):
    """Images with annotations. A sample's label lists the classes that occur in it."""

    task: ClassVar[str]  # as the report states it
    has_masks: ClassVar[bool]  # or else boxes

    shared_cache_prefixes = ("shards", "pool")
    has_pictures = True

    def detect(self, source: SourceProbe) -> bool:
        return layout.detect_kind(source.listing, source.data) == self.name

    def ingest(self, listing: Listing, context: IngestContext) -> Manifest:
        return ingest(listing, context, self.task, self.has_masks)

    def pack(
        self, store: Store, request: Packing, progress: Progress = silent, plan: Plan | None = None
    ) -> Path:
        """Pack `PackedImages`. The options `side` and `form` are for training; without them, files stay whole."""
        folder = self.cache_folder(store, request)
        return packer.pack(folder, store, request, self.has_masks, progress, plan)

    def preview_with_targets(
        self,
        manifest: Manifest,
        name: str,
        path_of: PathOf,
        samples: Mapping[int | None, SamplePreview],
    ) -> Iterator[SamplePreview]:
        if name in stored.load_targets(path_of).lines:
            image = to_jpeg(pictures.draw_sample(manifest, name, path_of, pictures.PREVIEW_SIZE))
            yield replace(samples[None], image=image)
        else:
            yield replace(samples[None], image=small_jpeg(path_of(name).read_bytes()))

    def describe_targets(self, manifest: Manifest, path_of: PathOf) -> Mapping[str, Target]:
        targets = stored.load_targets(path_of)
        return {
            name: figures.describe_target(targets[name], manifest.files) for name in targets.lines
        }

    def contact_sheet(self, manifest: Manifest, path_of: PathOf) -> bytes:
        return pictures.draw_contact_sheet(manifest, path_of)

    def thumbnails(self, packed: Path, ids: Sequence[str]) -> list[str]:
        return draw_thumbnails(packed, ids)

    def find_lookalikes(self, trained: Traits, train: set[int], scored: Traits) -> list[int]:
        return copies.find_lookalikes(trained, train, scored)
