"""A few samples of a dataset version, as a person would look at them."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageOps

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.parallel import in_threads
from trainway.data.formats.table_files import read_table
from trainway.data.labels.tags import tags_of
from trainway.data.store.manifest import Manifest, Sample
from trainway.data.store.versions import Store
from trainway.recipes.image.data import idx
from trainway.recipes.image.data.image_files import has_image_suffix
from trainway.recipes.image.inference import Levels, Unreadable, decode
from trainway.recipes.language import chats, texts

SIDE = 192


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
    manifest: Manifest
    samples: dict[str, Sample]  # by id
    path_of: Callable[[str], Path]


@lru_cache(maxsize=4)
def index_of(home: Home, digest: str) -> Index:
    manifest = Store(home).manifest(digest)
    return Index(manifest, {one.id: one for one in manifest.samples}, Store(home).paths(digest))


def previews(home: Home, digest: str, ids: Iterable[str]) -> list[SamplePreview]:
    """In the order of `ids`. A file that is no sample, as in a script's data, goes by its name."""
    index = index_of(home, digest)
    wanted = [index.samples.get(id) or Sample(id, None, "", "") for id in ids]
    by_file: dict[str, list[Sample]] = {}
    for sample in wanted:
        by_file.setdefault(sample.path, []).append(sample)

    def of_file(name: str) -> list[SamplePreview]:
        try:
            return list(_read(index, name, by_file[name])) if name in index.manifest.files else []
        except (FileNotFoundError, BadInput, Unreadable):  # It is on a cluster, or has changed.
            return []

    found = {one.id: one for some in in_threads(of_file, list(by_file)) for one in some}
    return [found.get(sample.id) or _bare(index.manifest, sample) for sample in wanted]


def label_text(manifest: Manifest, label: str) -> str:
    return ", ".join(tags_of(label)) if label and manifest.is_multi_label else label


def _bare(manifest: Manifest, sample: Sample) -> SamplePreview:
    return SamplePreview(sample.id, label_text(manifest, sample.label), sample.split)


def _read(index: Index, name: str, samples: list[Sample]) -> Iterator[SamplePreview]:
    manifest, path = index.manifest, index.path_of(name)
    by_row = {sample.row: _bare(manifest, sample) for sample in samples}
    encoding = manifest.columns.get("encoding")
    if None in by_row:
        if has_image_suffix(name) or name in index.samples:
            yield replace(by_row[None], image=thumbnail(path.read_bytes(), manifest.levels))
    elif manifest.kind == "images":
        pixels = idx.read(path, name, 3)
        for row, bare in by_row.items():
            enlarged = ImageOps.contain(
                Image.fromarray(pixels[row]), (SIDE, SIDE), Image.Resampling.NEAREST
            )
            yield replace(bare, image=_jpeg(enlarged))
    elif manifest.kind == "text":
        for row, text in texts.documents(path, name, manifest.columns, encoding):
            if row in by_row and manifest.columns.get("task") == chats.TASK:
                yield replace(by_row.pop(row), messages=json.loads(text)["messages"])
            elif row in by_row:
                yield replace(by_row.pop(row), text=text)
            if not by_row:
                return
    else:
        for row, cells in read_table(path, name, manifest.columns["label"], encoding).rows:
            if row in by_row:
                yield replace(by_row.pop(row), cells=cells)
            if not by_row:
                return


def thumbnail(content: bytes, levels: Levels | None = None) -> bytes:
    """A small JPEG of an image file.

    Raises:
        Unreadable: If it is no image.
    """
    return _jpeg(ImageOps.contain(decode(content, levels), (SIDE, SIDE)))


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()
