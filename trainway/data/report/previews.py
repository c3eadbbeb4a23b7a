"""A few samples of a dataset version, as a person would look at them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.parallel import in_threads
from trainway.data.kind import DataKind
from trainway.data.labels.tags import tags_of
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store


@dataclass(frozen=True)
class SamplePreview:
    """A sample, with the one of `image`, `text`, `messages` and `cells` that suits its data.

    It has none of them if its file is not in this home, or cannot be read.
    """

    id: str
    label: str = ""
    split: str = ""
    image: bytes | None = None  # a small JPEG
    text: str | None = None
    messages: list[dict[str, str]] | None = None
    cells: dict[str, str] | None = None


@dataclass(frozen=True)
class Index:
    """A version's samples by id, with the paths of their files."""

    manifest: Manifest
    samples: dict[str, Sample]  # by id
    path_of: Callable[[str], Path]


@lru_cache(maxsize=4)
def index_of(home: Home, digest: str) -> Index:
    manifest = Store(home).manifest(digest)
    return Index(manifest, {one.id: one for one in manifest.samples}, Store(home).paths(digest))


def preview_samples(
    home: Home, kind: DataKind, digest: str, ids: Iterable[str]
) -> list[SamplePreview]:
    """Preview samples in the order of `ids`.

    A file that is no sample, as in a script's data, goes by its name.
    """
    index = index_of(home, digest)
    wanted = [index.samples.get(id) or Sample(id, None, "", "") for id in ids]
    by_file: dict[str, list[Sample]] = {}
    for sample in wanted:
        by_file.setdefault(sample.path, []).append(sample)

    def of_file(name: str) -> list[SamplePreview]:
        if name not in index.manifest.files:
            return []
        by_row = {sample.row: _bare(index.manifest, sample) for sample in by_file[name]}
        try:
            return list(kind.preview_with_targets(index.manifest, name, index.path_of, by_row))
        except (FileNotFoundError, BadInput):  # It is on a cluster, or has changed.
            return []

    found = {one.id: one for some in in_threads(of_file, list(by_file)) for one in some}
    return [found.get(sample.id) or _bare(index.manifest, sample) for sample in wanted]


def label_text(manifest: Manifest, label: str) -> str:
    return ", ".join(tags_of(label)) if label and manifest.has_tags else label


def _bare(manifest: Manifest, sample: Sample) -> SamplePreview:
    return SamplePreview(sample.id, label_text(manifest, sample.label), sample.split)
