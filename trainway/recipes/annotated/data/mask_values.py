"""Reading the values of a mask file: class indices, grey levels or colours.

A value is a number. A grey is its level, and any other colour is its 24 bits plus `COLOUR`.
"""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from trainway.data.store.objects import read_sample_file
from trainway.recipes.annotated.data.exports import Size
from trainway.recipes.annotated.packed import UNLABELLED
from trainway.recipes.image.inference import Unreadable, decode, open_image

COLOUR = 1 << 24
MAX_VALUES = 4096  # in one mask
# A mask has few values, or most of its pixels equal their neighbour. A photograph has neither.
FEW_VALUES, MIN_FLAT_SHARE = 32, 0.6


class MaskSummary(NamedTuple):
    """What registration remembers of a mask.

    Attributes:
        is_oriented: It has an EXIF orientation of its own, which is applied.
        is_lossy: It is a JPEG, and is read as grey.
        counts: By value, its pixels. With a palette, the values are indices into that.
        solid: The values that fill a block of 2 by 2, unlike those that blend an edge.
        palette: By index, the value of its colour.
    """

    size: Size
    is_oriented: bool
    is_lossy: bool
    counts: dict[int, int]
    solid: list[int]
    palette: dict[int, int]

    @classmethod
    def from_bytes(cls, stored: bytes) -> MaskSummary:
        (width, height), is_oriented, is_lossy, counts, solid, palette = json.loads(stored)
        return cls((width, height), is_oriented, is_lossy, dict(counts), solid, dict(palette))

    def in_colours(self) -> MaskSummary:
        """Return the summary with any palette's colours in place of its indices."""
        counts: dict[int, int] = {}
        for index, count in self.counts.items():
            value = self.palette.get(index, index)
            counts[value] = counts.get(value, 0) + count
        solid = [self.palette.get(index, index) for index in self.solid]
        return self._replace(counts=counts, solid=solid, palette={})


def colour_value(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def value_text(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def summarise_mask(content: bytes) -> bytes | str:
    """Decode a mask, and return its `MaskSummary` as bytes, or why it cannot be read."""
    try:
        image, is_oriented = _open_upright(content)
        values = _values_of(image, use_palette=False)
    except Unreadable as error:
        return str(error)
    if len(counts := _count(values)) > MAX_VALUES:
        return f"it has over {MAX_VALUES:,} colours, so it is no mask"
    corner = values[:-1, :-1]
    in_block = (
        (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    )
    palette = [(index, value) for index, value in enumerate(_palette_of(image)) if index in counts]
    solid = list(_count(corner[in_block]))
    return json.dumps(
        [image.size, is_oriented, _is_lossy(image), list(counts.items()), solid, palette]
    ).encode()


def read_indices(content: bytes, use_palette: bool, indices: Mapping[int, int]) -> np.ndarray:
    """Decode a mask into class indices. A value that `indices` lacks is unlabelled."""
    values = _values_of(_open_upright(content)[0], use_palette)
    starts, lengths = _runs_of(values.ravel())
    distinct, numbers = np.unique(starts, return_inverse=True)
    table = np.array([indices.get(value, UNLABELLED) for value in distinct.tolist()], np.uint8)
    return np.repeat(table[numbers], lengths).reshape(values.shape)


def looks_like_mask(path: Path) -> bool:
    """Tell whether an image file holds flat regions, and not a photograph."""
    try:
        image = _open_upright(read_sample_file(str(path)))[0]
    except (Unreadable, OSError):
        return False
    rows = np.atleast_3d(np.asarray(image))[:: max(1, image.height // 64)]
    is_flat = (rows[:, 1:] == rows[:, :-1]).all(2).sum() >= MIN_FLAT_SHARE * rows[:, 1:, 0].size
    return bool(is_flat) or len(np.unique(rows[:, :, 0])) <= FEW_VALUES


def _open_upright(content: bytes) -> tuple[Image.Image, bool]:
    try:
        image = open_image(io.BytesIO(content))
        is_oriented = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Exception as error:  # Each format's library raises its own kinds for a damaged file.
        decode(content)  # which puts the fault into words
        raise Unreadable(str(error)) from error
    return image, is_oriented


def _is_lossy(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _palette_of(image: Image.Image) -> list[int]:
    colours = (image.getpalette() or []) if image.mode == "P" else []
    return [colour_value(*colours[start : start + 3]) for start in range(0, len(colours), 3)]


def _values_of(image: Image.Image, use_palette: bool) -> np.ndarray:
    if _is_lossy(image) or image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode == "P" and use_palette:
        palette = _palette_of(image)
        return np.array([*palette, *range(len(palette), 256)], np.int32)[np.asarray(image)]
    if image.mode in ("L", "P"):
        return np.asarray(image)
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if not ((values >= 0) & (values < 2**16) & (values == np.floor(values))).all():
            raise Unreadable("its values are not whole numbers from 0 to 65,535")
        return values.astype(np.int32)
    red, green, blue, alpha = (np.asarray(band) for band in image.convert("RGBA").split())
    values = COLOUR | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    # Transparent parts are black, as the background of other masks is.
    return np.where((red == green) & (green == blue), red, values) * (alpha > 0)


def _runs_of(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run. Masks have few, so these are quick to sort."""
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]])[: len(flat)])
    return flat[starts], np.diff(starts, append=len(flat))


def _count(values: np.ndarray) -> dict[int, int]:
    starts, lengths = _runs_of(values.ravel())
    distinct, numbers = np.unique(starts, return_inverse=True)
    totals = np.bincount(numbers, lengths).astype(np.int64)
    return dict(zip(distinct.tolist(), totals.tolist(), strict=True))
