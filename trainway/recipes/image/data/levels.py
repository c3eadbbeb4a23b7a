"""One rule for a dataset's images of more than 8 bits: which values become black and white.

Scanners and cameras put 10, 12 or 14 bits into a 16-bit file, which would come out nearly black.
Stretching each image by itself would erase differences in brightness, which may be the signal.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainway.data.questions import ask
from trainway.spec.model import Data

OUTLIER_PERCENT = 0.1  # of an image's pixels at each end, such as a sensor's dead ones
DARK = 1 / 16  # of white


class ValueRange(NamedTuple):
    """The range of an image's values, without its outliers."""

    low: float
    high: float
    is_float: bool


def range_of(values: np.ndarray) -> ValueRange:
    colours = values[:, :, :3] if values.ndim == 3 else values
    low, high = np.percentile(colours, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], method="nearest")
    if low == high:  # as in a picture of a few stars
        low, high = colours.min(), colours.max()
    return ValueRange(float(low), float(high), values.dtype.kind == "f")


def choose(ranges: Sequence[ValueRange], data: Data) -> list[float] | None:
    """Choose the dataset's levels, or None if the whole range of the images' type keeps their contrast.

    Raises:
        Question: If many images would come out nearly black, as when their depths differ.
    """
    if not ranges:
        return None
    low, high = min(one.low for one in ranges), max(one.high for one in ranges)
    has_floats = any(one.is_float for one in ranges)
    # A round limit stays the same when a later version adds images.
    limit = 1 if has_floats and high <= 1 else 2 ** max(8, int(high).bit_length()) - 1
    fills_range = low == high or (low >= 0 and high - low >= limit / 2)
    levels = [0.0, float(limit)] if fills_range else [low, high]
    black, white = levels
    dark = sum(one.high - black < DARK * (white - black) for one in ranges)
    if dark > len(ranges) / 10:
        cause = (
            f"{dark:,} of {len(ranges):,} images of more than 8 bits come out nearly black, since "
            f"others reach {high:g}. If their depths differ, convert them to one."
        )
        choices = {"shared": "they really are that much darker"}
        ask(data, "levels", cause, choices, code="image.mixed_depths")
    is_default = fills_range and limit in ((1, 255) if has_floats else (65535,))
    if limit == 255 and any(one.high <= 1 for one in ranges):
        is_default = False  # By itself, such an image would be taken to end at 1.
    return None if is_default else levels
