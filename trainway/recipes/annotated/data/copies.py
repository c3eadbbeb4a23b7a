"""Finding the same annotated image in other bytes.

A fixed camera takes pictures that look alike from afar, and differ only in their small objects. So
two images that look alike are copies only if their annotations are alike too.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from trainway.data.splits.traits import Traits
from trainway.recipes.annotated.data.figures import classes_in
from trainway.recipes.annotated.data.stored import Targets
from trainway.recipes.image.data import near_duplicates

# A checksum of the classes; the mean centre of the boxes; and how much of the image the objects cover.
SKETCH = np.dtype([("classes", "<u4"), ("x", "<f4"), ("y", "<f4"), ("cover", "<f4")])
MAX_SHIFT = 0.01  # of the image's side
MIN_COVER_RATIO = 0.8


def sketch_targets(samples: Sequence[Targets]) -> np.ndarray:
    """Reduce each sample's targets to a `SKETCH`, which resizing or another annotator hardly changes."""
    return np.array([_sketch(one) for one in samples], SKETCH)


def _sketch(targets: Targets) -> tuple[int, float, float, float]:
    counts, (width, height) = classes_in(targets), targets["size"]
    if "boxes" not in targets:
        cover = 1 - max(counts.values(), default=0) / (width * height)
        return zlib.crc32(ascii(sorted(counts)).encode()), 0, 0, cover
    boxes = targets["boxes"]
    x = sum(box.x1 + box.x2 for box in boxes) / (2 * width * (len(boxes) or 1))
    y = sum(box.y1 + box.y2 for box in boxes) / (2 * height * (len(boxes) or 1))
    cover = sum((box.x2 - box.x1) * (box.y2 - box.y1) for box in boxes) / (width * height)
    return zlib.crc32(ascii(sorted(counts.items())).encode()), x, y, cover


def confirm_copies(firsts: Mapping[int, int], sketches: np.ndarray) -> dict[int, int]:
    """Divide the sets of lookalikes that `find_copies` has found into those with like sketches."""
    rows = {number: (first, *sketches[number].item()) for number, first in firsts.items()}
    order = sorted(rows, key=rows.__getitem__)
    sets = [order[:1]]
    for one, other in pairwise(order):
        (*keys, x, y, cover), (*other_keys, other_x, other_y, other_cover) = rows[one], rows[other]
        is_near = max(abs(x - other_x), abs(y - other_y)) <= MAX_SHIFT
        is_as_large = min(cover, other_cover) >= MIN_COVER_RATIO * max(cover, other_cover)
        if keys == other_keys and is_near and is_as_large:
            sets[-1].append(other)
        else:
            sets.append([other])
    with_first = ((members, min(members)) for members in sets if len(members) > 1)
    return {number: first for members, first in with_first for number in members}


def as_trait(sketches: np.ndarray) -> dict[str, str]:
    return {"sketches": base64.b64encode(sketches.tobytes()).decode()}


def find_lookalikes(trained: Traits, train: set[int], scored: Traits) -> list[int]:
    """Find the scored images that are training images saved again, converted or resized."""
    if not (trained.sketches and scored.sketches):
        return near_duplicates.find_lookalikes(trained, train, scored)
    old, new = (np.frombuffer(base64.b64decode(one.sketches), SKETCH) for one in (trained, scored))
    sketches = np.concatenate([old[sorted(train)], new])
    return near_duplicates.find_lookalikes(
        trained, train, scored, lambda firsts: confirm_copies(firsts, sketches)
    )
