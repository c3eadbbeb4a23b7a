"""Decoding outlines that are given pixel by pixel: COCO's, CVAT's and Label Studio's run lengths.

Each function takes the size that the outline was drawn on last, and raises one of `MALFORMED` for
runs that do not fit it. So no stated size decides how much memory is taken.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainway.recipes.annotated.data.exports import Size

MAX_BRUSH_SCALE = 16  # the pixels of a brush's canvas over those of its image


def decode_coco(segmentation: dict[str, Any], size: Size) -> np.ndarray:
    """Decode COCO's runs down the columns, whose `counts` are a list or a compressed string."""
    (width, height), counts = size, segmentation["counts"]
    lengths = _lengths_in(counts) if isinstance(counts, str) else counts
    if list(segmentation["size"]) != [height, width]:
        raise ValueError("another size")
    return _expand(lengths, width * height).reshape(width, height).T


def _lengths_in(counts: str) -> list[int]:
    """Unpack a compressed string. pycocotools' own reader runs past the end of a damaged one."""
    lengths: list[int] = []
    value = shift = 0
    for group in (code - 48 for code in counts.encode("ascii")):
        if not 0 <= group < 64 or shift > 32:
            raise ValueError("no compressed counts")
        value, shift = value | (group & 0x1F) << shift, shift + 5
        if not group & 0x20:
            value -= bool(group & 0x10) << shift
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths


def _expand(lengths: Sequence[int], total: int) -> np.ndarray:
    if sum(lengths) != total or min(lengths) < 0:
        raise ValueError("runs of another total")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, np.array(lengths, np.int64))


def decode_cvat(runs: str, window: Sequence[int], size: Size) -> np.ndarray:
    """Decode CVAT's runs along the rows of a `window`, which is left, top, width and height."""
    left, top, width, height = window
    # A window that was drawn to the image's edge may end one pixel beyond it.
    if min(window) < 0 or left + width > size[0] + 1 or top + height > size[1] + 1:
        raise ValueError("a window outside the image")
    inside = np.zeros((size[1] + 1, size[0] + 1), bool)
    lengths = [int(length) for length in runs.split(",")]
    inside[top : top + height, left : left + width] = _expand(lengths, width * height).reshape(
        height, width
    )
    return inside[:-1, :-1]


def decode_brush(packed: Sequence[int], canvas: Size, size: Size) -> np.ndarray:
    """Decode Label Studio's packed bits, which hold the RGBA pixels of a `canvas`."""
    bits, position = "".join(f"{byte:08b}" for byte in bytes(list(packed))), 0

    def read(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    total, word = read(32), read(5) + 1
    widths = [read(4) + 1 for _ in range(4)]
    if total != 4 * canvas[0] * canvas[1] or total > 4 * MAX_BRUSH_SCALE * size[0] * size[1]:
        raise ValueError("another size")
    values, start = np.zeros(total, np.uint8), 0
    while start < total:
        is_run = read(1)
        end = start + 1 + read(widths[read(2)])
        values[start:end] = read(word) if is_run else [read(word) for _ in range(start, end)]
        start = end
    opacity = values[3::4].reshape(canvas[::-1])
    return opacity > opacity.max() // 2
