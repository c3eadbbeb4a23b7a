"""The interface through which a kind of task tells Trainway how to handle its data.

Nothing in `trainway.data` knows any kind. Each function that depends on one is handed it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from trainway.core.files import digest_of
from trainway.core.progress import Progress, silent

if TYPE_CHECKING:
    import numpy as np

    from trainway.data.formats.probe import SourceProbe
    from trainway.data.report.previews import SamplePreview
    from trainway.data.sources.listing import Listing
    from trainway.data.splits.metadata import Metadata
    from trainway.data.splits.traits import Traits
    from trainway.data.store.context import IngestContext
    from trainway.data.store.manifest import Manifest
    from trainway.data.store.samples import Sample
    from trainway.data.store.versions import Store, Version
    from trainway.evaluation.rows import Row
    from trainway.execution.workers import Plan
    from trainway.spec.model import Spec

PathOf = Callable[[str], Path]  # from a file's name in a manifest to its bytes


@dataclass(frozen=True)
class Packing:
    """A request to write some samples of a dataset version into a folder that a job can read.

    Attributes:
        digest: The version's digest.
        splits: The splits to pack.
        without: The ids of samples to leave out.
        options: Whatever the kind's own recipe asks for, such as an image size.
    """

    digest: str
    splits: Sequence[str] = ()
    without: Sequence[str] = ()
    options: Mapping[str, int | str | None] = field(default_factory=dict)


class Target(NamedTuple):
    """What a model is to answer for a sample, where that is more than a class.

    Attributes:
        text: It in a few words, like `2 cat, 1 dog`.
        digest: Differs for two targets of the same `text` that are not the same.
        files: The manifest's files that hold it. A change in them is then not listed by itself.
    """

    text: str
    digest: str = ""
    files: tuple[str, ...] = ()


class DataKind(ABC):
    """How one kind of data is detected, read, packed and previewed.

    A kind needs `name`, `cache_prefix` and the abstract methods. The rest let the gate see more.
    """

    name: ClassVar[str]  # stored with each dataset version, so it never changes
    cache_prefix: ClassVar[str]  # `pack` writes folders `cache/PREFIX-*`, which `clean` frees
    shared_cache_prefixes: ClassVar[tuple[str, ...]] = ()  # which such folders link into
    detection_order: ClassVar[int] = 0  # the lowest is asked first, so a general kind comes late

    has_samples: ClassVar[bool] = True  # or else only the user's code knows what a sample is
    samples_are_rows: ClassVar[bool] = False  # of a table or a text, and not files of their own
    has_pictures: ClassVar[bool] = False  # `contact_sheet` and `thumbnails` draw its samples
    allows_multi_label: ClassVar[bool] = False
    finds_groups: ClassVar[bool] = False  # `ingest` gives samples their groups itself
    has_chance_twins: ClassVar[bool] = False  # two different samples may be equal by chance
    may_name_outside_files: ClassVar[bool] = False  # as a lone list of image paths does

    @abstractmethod
    def detect(self, source: SourceProbe) -> bool:
        """Tell whether a source holds this kind, for `init` and for `data register`."""

    @abstractmethod
    def ingest(self, listing: Listing, context: IngestContext) -> Manifest:
        """Take a source's files into the store with `context.keep`, and list their samples.

        If every sample is in `train`, Trainway holds some out.

        Raises:
            BadInput: If the source cannot be read as this kind.
        """

    @abstractmethod
    def pack(
        self, store: Store, request: Packing, progress: Progress = silent, plan: Plan | None = None
    ) -> Path:
        """Write the requested samples into a folder of the home's cache, and return that."""

    def cache_folder(self, store: Store, request: Packing) -> Path:
        """Name a folder for `pack` that differs for each request, and that `clean` knows."""
        return store.home / "cache" / f"{self.cache_prefix}-{digest_of(asdict(request))[:32]}"

    def preview(
        self, manifest: Manifest, name: str, path: Path, samples: Mapping[int | None, SamplePreview]
    ) -> Iterable[SamplePreview]:
        """Add their content to one file's `samples`, which are given by row."""
        return ()

    def preview_with_targets(
        self,
        manifest: Manifest,
        name: str,
        path_of: PathOf,
        samples: Mapping[int | None, SamplePreview],
    ) -> Iterable[SamplePreview]:
        """Do as `preview` does. Override this one instead if the samples' targets are in other files."""
        return self.preview(manifest, name, path_of(name), samples)

    def describe_targets(self, manifest: Manifest, path_of: PathOf) -> Mapping[str, Target]:
        """Describe each sample's target by its id, so that `data diff` sees more than its label."""
        return {}

    def contact_sheet(self, manifest: Manifest, path_of: PathOf) -> bytes:
        """Draw a JPEG with some samples of each class, if the kind `has_pictures`."""
        raise NotImplementedError

    def thumbnails(self, packed: Path, ids: Sequence[str]) -> list[str]:
        """Draw these packed samples as PNG files in base 64, if the kind `has_pictures`."""
        raise NotImplementedError

    # These methods let Trainway recognise a sample in another version, and slice the scores.

    def read_metadata(self, manifest: Manifest, path_of: PathOf, keep: str | None) -> Metadata:
        """Read the columns that describe the samples, if `samples_are_rows`. `keep` always stays."""
        return {}

    def complete_traits(
        self, traits: Traits, manifest: Manifest, metadata: Metadata, path_of: PathOf
    ) -> Traits:
        """Add the traits that only this kind has."""
        return traits

    def find_lookalikes(self, trained: Traits, train: set[int], scored: Traits) -> list[int]:
        """Find the scored samples that are one of the `train` samples in other bytes."""
        return []

    def hash_columns(self, manifest: Manifest, path_of: PathOf) -> Mapping[str, np.ndarray]:
        """Hash each sample's value in each feature, and under "" its label."""
        return {}

    def sample_ids(
        self, manifest: Manifest, rows: Sequence[Row], scored: Sequence[Sample]
    ) -> list[str] | None:
        """Find the sample of each row of results for the `scored` ones. None if rows are no samples."""
        return [str(row["id"]) for row in rows]

    # The gate calls these methods.

    def doubts(self, store: Store, version: Version, spec: Spec) -> Iterable[str]:
        """List the reasons to doubt any score on this version that the spec has not settled."""
        return ()

    def require_slices(self, version: Version) -> None:
        """Refuse `gate.slices`, with a `BadInput`, if this version's scores cannot be sliced."""
        return

    def settings_to_read_like(self, manifest: Manifest) -> dict[str, object]:
        """Return the `data` settings that read another source as this version was read."""
        return {}

    def missing_input(self, trained: Manifest, scored: Manifest) -> str | None:
        """Name an input that a model of `trained` needs and `scored` lacks, like `date column x`."""
        return None

    def read_numeric_features(
        self, manifest: Manifest, samples: list[Sample], path_of: PathOf
    ) -> Mapping[str, np.ndarray]:
        """Read these samples' numeric features by name, so that a changed unit is noticed."""
        return {}

    def read_numeric_labels(
        self, manifest: Manifest, samples: Sequence[Sample], path_of: PathOf
    ) -> np.ndarray | None:
        """Read these samples' labels if they are quantities, which a manifest does not hold."""
        return None
