"""Finding the same image in other bytes: saved again, converted or resized.

Images are compared by thumbnails of 8 by 8 pixels. Sorting by a few bits of each brings the
candidates side by side, so the time grows only a little faster than their number.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable

import numpy as np

from trainway.data.splits.disjoint_set import DisjointSet
from trainway.data.splits.traits import Traits
from trainway.recipes.image.data.summaries import THUMBNAIL_SIDE, ImageSummary

CELLS = THUMBNAIL_SIDE**2
MAX_DIFFERENCE, MAX_MEAN_DIFFERENCE = 8, 1.5  # of a cell, in levels of 255
MIN_CONTRAST = 16  # pages of text, or noise, all look alike from afar
MIN_SIDE = 32  # and so do different glyphs and icons
ORDERS, BITS, NEIGHBOURS, BLOCK = 4, 24, 3, 8192

Confirm = Callable[[dict[int, int]], dict[int, int]]  # narrows down what `find_copies` returns


def stack_summaries(seen: Iterable[ImageSummary], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Stack the images' sizes, and their thumbnails as the grey cells followed by the mean colour."""
    sizes, thumbnails = np.zeros((count, 2), np.int32), np.zeros((count, CELLS + 3), np.uint8)
    pending, done = bytearray(), 0
    for number, (width, height, thumbnail, _) in enumerate(seen, 1):
        sizes[number - 1] = width, height
        pending += thumbnail
        if number % BLOCK == 0 or number == count:
            cells = np.frombuffer(bytes(pending), np.uint8).reshape(-1, CELLS, 3)
            thumbnails[done:number] = np.hstack([cells.mean(2), cells.mean(1)]).round()
            pending, done = bytearray(), number
    return sizes, thumbnails


def spread(values: np.ndarray) -> dict[str, int]:
    return {"min": int(values.min()), "median": int(np.median(values)), "max": int(values.max())}


def find_copies(sizes: np.ndarray, thumbnails: np.ndarray) -> dict[int, int]:
    """Map the index of each image that has near-duplicates to that of the first of them."""
    directions = np.random.default_rng(0).normal(size=(CELLS, ORDERS * BITS))
    keys = np.zeros((len(thumbnails), ORDERS), np.int64)
    distinctive = sizes.min(1) >= MIN_SIDE
    for start in range(0, len(thumbnails), BLOCK):
        cells = thumbnails[start : start + BLOCK, :CELLS].astype(np.float64)
        distinctive[start : start + BLOCK] &= cells.std(1) >= MIN_CONTRAST
        signs = (cells - cells.mean(1, keepdims=True)) @ directions > 0
        keys[start : start + BLOCK] = signs.reshape(-1, ORDERS, BITS) @ (1 << np.arange(BITS))
    candidates = np.flatnonzero(distinctive)
    shapes = np.log(sizes[:, 0] / sizes[:, 1])
    sets: DisjointSet[int] = DisjointSet()
    for key in keys.T:
        order = candidates[np.argsort(key[candidates], kind="stable")]
        for gap in range(1, NEIGHBOURS + 1):
            one, other = order[:-gap], order[gap:]
            near = (key[one] == key[other]) & (np.abs(shapes[one] - shapes[other]) < 0.03)
            one, other = one[near], other[near]
            differences = np.abs(thumbnails[one].astype(np.int16) - thumbnails[other])
            same = differences.max(1) <= MAX_DIFFERENCE
            same &= differences.mean(1) <= MAX_MEAN_DIFFERENCE
            for pair in zip(one[same].tolist(), other[same].tolist(), strict=True):
                sets.join(*pair)
    return {number: sets.first(number) for number in sets.members()}


def as_traits(sizes: np.ndarray, thumbnails: np.ndarray) -> dict[str, str]:
    """Encode sizes and thumbnails as the fields of `Traits` that store them."""
    arrays = {"image_sizes": sizes.astype("<i4"), "thumbnails": thumbnails}
    return {name: base64.b64encode(one.tobytes()).decode() for name, one in arrays.items()}


def _from_traits(traits: Traits) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.frombuffer(base64.b64decode(traits.image_sizes), "<i4").reshape(-1, 2)
    pixels = np.frombuffer(base64.b64decode(traits.thumbnails), np.uint8)
    return sizes, pixels.reshape(-1, CELLS + 3)


def find_lookalikes(
    trained: Traits, train: set[int], scored: Traits, confirm: Confirm = dict
) -> list[int]:
    """Find the scored images that are training images saved again, converted or resized."""
    if not (trained.thumbnails and scored.thumbnails):
        return []
    order = sorted(train)
    parts = zip(_from_traits(trained), _from_traits(scored), strict=True)
    firsts = confirm(find_copies(*(np.concatenate([old[order], new]) for old, new in parts)))
    trained_on = {first for number, first in firsts.items() if number < len(order)}
    return [
        number - len(order)
        for number, first in firsts.items()
        if number >= len(order) and first in trained_on
    ]
