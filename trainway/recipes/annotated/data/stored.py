"""The file in which a dataset version keeps its checked boxes or masks, whatever format they came in.

It is JSON Lines: a `Header`, and then one `Targets` for each sample. All of it is in the pixels of
the upright images.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from trainway.core.files import check_format
from trainway.data.kind import PathOf
from trainway.data.store.manifest import ManifestColumns
from trainway.data.store.objects import verify_object
from trainway.recipes.annotated.data import mask_values, rle
from trainway.recipes.annotated.data.canvases import Canvas

FORMAT = 1
NAME = ".annotations.jsonl"  # in the manifest


class AnnotatedColumns(ManifestColumns, total=False):
    category_ids: dict[str, int]  # by class, its number in the COCO files


class StoredBox(NamedTuple):
    """One object. In the file it is a list of these fields."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    is_crowd: bool
    area: float


class Header(TypedDict, total=False):
    format: int
    # For mask files.
    values: dict[str, str]  # the class of each value; any other is unlabelled
    use_palette: bool


class Targets(TypedDict, total=False):
    """One image's targets: its `boxes`, or else its `pixels` with either `outlines` or a `mask`."""

    image: str
    size: tuple[int, int]
    boxes: list[StoredBox]
    pixels: dict[str, int]  # by class
    outlines: list[tuple[str, str]]  # a class and COCO's compressed counts, from the lowest up
    mask: str  # a file of the manifest
    orientation: int  # which turns that upright, as EXIF numbers them


def to_lines(header: Header, targets: Iterable[Targets]) -> Iterator[str]:
    for one in ({"format": FORMAT, **header}, *targets):
        yield json.dumps(one, separators=(",", ":"), sort_keys=True) + "\n"


@dataclass(frozen=True)
class StoredTargets:
    """A version's targets, each parsed when it is asked for."""

    header: Header
    lines: dict[str, bytes]  # by image

    def __getitem__(self, image: str) -> Targets:
        targets = json.loads(self.lines[image])
        targets["size"] = tuple(targets["size"])
        if "boxes" in targets:
            targets["boxes"] = [StoredBox(*box) for box in targets["boxes"]]
        return targets

    @cached_property
    def _classes_by_value(self) -> dict[int, str]:
        return {int(value): name for value, name in self.header.get("values", {}).items()}

    def draw_mask(self, image: str, classes: list[str], path_of: PathOf) -> np.ndarray:
        """Return an image's class indices at the size of the upright original."""
        targets, numbers = self[image], {name: number for number, name in enumerate(classes)}
        width, height = size = targets["size"]
        if "mask" in targets:
            content = (path := path_of(targets["mask"])).read_bytes()
            verify_object(path, content)
            indices = {value: numbers[name] for value, name in self._classes_by_value.items()}
            pixels = mask_values.read_indices(content, self.header["use_palette"], indices)
            return Canvas(size, targets["orientation"], size).place_pixels(pixels)
        pixels = np.zeros((height, width), np.uint8, "F")
        for name, counts in targets["outlines"]:
            inside = rle.decode(rle.from_counts(counts, size))
            np.copyto(pixels, np.uint8(numbers[name]), where=inside)
        return pixels


def load_targets(path_of: PathOf) -> StoredTargets:
    """Open a version's targets.

    Raises:
        DamagedFile: If their file is not as it was written.
    """
    path = path_of(NAME)
    return _load(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _load(path: Path, changed: int) -> StoredTargets:
    verify_object(path, content := path.read_bytes())
    first, *lines = content.splitlines()
    check_format(header := json.loads(first), FORMAT, path)
    return StoredTargets(header, {json.loads(line)["image"]: line for line in lines})
