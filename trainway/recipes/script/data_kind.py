"""The kind of data `files`: a source as it is, for a script or a recipe that reads it in its own way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.progress import Progress, silent
from trainway.data.formats.probe import SourceProbe
from trainway.data.kind import DataKind, Packing
from trainway.data.report.previews import SamplePreview
from trainway.data.sources.listing import Listing, split_named_in
from trainway.data.splits.leakage import training_files
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Store, Version
from trainway.execution.workers import Plan
from trainway.recipes.image.data import pictures
from trainway.recipes.image.data.image_files import has_image_suffix
from trainway.spec.model import Spec

MAX_COPIED_SHARE = 0.01  # of the held-out files


class FilesKind(DataKind):
    """Any files, kept as they are. Only the user's code knows what a sample is."""

    name = cache_prefix = "files"
    detection_order = 100
    has_samples = False

    def detect(self, source: SourceProbe) -> bool:
        return True

    def ingest(self, listing: Listing, context: IngestContext) -> Manifest:
        if not listing:
            raise BadInput("The source holds no files.", code="source.no_usable_files")
        return Manifest(self.name, context.keep(listing))

    def pack(
        self, store: Store, request: Packing, progress: Progress = silent, plan: Plan | None = None
    ) -> Path:
        """Lay out all files of a version, of any kind, under their own names."""
        return store.lay_out_files(request.digest)

    def preview(
        self, manifest: Manifest, name: str, path: Path, samples: Mapping[int | None, SamplePreview]
    ) -> Iterator[SamplePreview]:
        if has_image_suffix(name):
            yield from pictures.preview_images(manifest, name, path, samples)

    def doubts(self, store: Store, version: Version, spec: Spec) -> Iterator[str]:
        copied, count = count_copied_files(store.manifest(version.digest))
        if copied > MAX_COPIED_SHARE * count:
            cause = f"{copied:,} of the {count:,} held-out files are copies of training files."
            yield from spec.gate.doubt("copied_files", f"{cause} Remove them from one split.")


def count_copied_files(manifest: Manifest) -> tuple[int, int]:
    """Count a script's held-out files that are among its training files too, and all held-out files."""
    trained = training_files(manifest)
    held_out = [
        file
        for name, file in manifest.files.items()
        # Small files of labels are often equal.
        if split_named_in(name) != "train" and (has_image_suffix(name) or file.size > 1000)
    ]
    return sum(file in trained for file in held_out), len(held_out)


KIND = FilesKind()
