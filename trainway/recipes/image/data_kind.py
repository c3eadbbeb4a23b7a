"""The kind of data `images`: labelled pictures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from trainway.core.progress import Progress, silent
from trainway.data.formats.probe import SourceProbe
from trainway.data.kind import DataKind, Packing, PathOf
from trainway.data.report.previews import SamplePreview
from trainway.data.sources.listing import Listing
from trainway.data.splits.traits import Traits
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Store
from trainway.execution.workers import Plan
from trainway.recipes.annotated.data import layout
from trainway.recipes.image.data import (
    idx,
    image_files,
    image_finder,
    image_parquet,
    label_exports,
    near_duplicates,
    pictures,
    shard_packer,
)
from trainway.recipes.image.data.ingest import ingest

FILES_TRIED = 100  # to find images that have no suffix


class ImageKind(DataKind):
    """Labelled images, in class folders, tables, IDX files or Parquet."""

    name = "images"
    cache_prefix, shared_cache_prefixes = "shards", ("pool",)
    detection_order = 10
    has_pictures = allows_multi_label = may_name_outside_files = True

    def detect(self, source: SourceProbe) -> bool:
        listing, table = source.listing, source.table_name
        if any(
            image_files.has_image_suffix(name) or idx.IMAGES.fullmatch(name) for name in listing
        ):
            return True
        if image_files.images_in(dict(islice(listing.items(), FILES_TRIED))):
            return True
        if len(listing) == 1 and label_exports.read_export(
            min(listing), listing, source.data.encoding
        ):
            return True
        if not table:
            return False
        if image_parquet.image_column(listing[table].path, table):
            return True
        return bool(source.rows) and any(
            all(image_finder.names_an_image(row[column]) for row in source.rows[:5])
            for column in source.table.columns
        )

    def ingest(self, listing: Listing, context: IngestContext) -> Manifest:
        layout.refuse_as_classes(listing, context.data)
        return ingest(listing, context)

    def pack(
        self, store: Store, request: Packing, progress: Progress = silent, plan: Plan | None = None
    ) -> Path:
        """Pack shards. The options `side` and `form` are for training; without them, files stay whole."""
        side, form = request.options.get("side"), str(request.options.get("form", "auto"))
        return shard_packer.pack(
            store,
            request.digest,
            request.splits,
            int(side) if side else None,
            progress,
            form,
            plan,
            request.without,
        )

    def preview(
        self, manifest: Manifest, name: str, path: Path, samples: Mapping[int | None, SamplePreview]
    ) -> Iterator[SamplePreview]:
        return pictures.preview_images(manifest, name, path, samples)

    def contact_sheet(self, manifest: Manifest, path_of: PathOf) -> bytes:
        return pictures.draw_contact_sheet(manifest, path_of)

    def thumbnails(self, packed: Path, ids: Sequence[str]) -> list[str]:
        return pictures.draw_thumbnails(packed, ids)

    def find_lookalikes(self, trained: Traits, train: set[int], scored: Traits) -> list[int]:
        return near_duplicates.find_lookalikes(trained, train, scored)


KIND = ImageKind()
