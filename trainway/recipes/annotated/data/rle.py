"""Outlines as pycocotools keeps them, in which form they are drawn, joined and measured."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from trainway.recipes.annotated.data.exports import Corners, Size


class Rle(TypedDict):
    size: list[int]  # height and width
    counts: bytes


def _library() -> Any:
    from pycocotools import mask  # noqa: PLC0415 (an environment for classifying images lacks it)

    return mask


def from_counts(counts: str, size: Size) -> Rle:
    return {"size": [size[1], size[0]], "counts": counts.encode()}


def from_polygons(parts: Sequence[np.ndarray], size: Size) -> Rle:
    """Fill polygons of at least three points each."""
    return union(
        _library().frPyObjects([part.ravel().tolist() for part in parts], size[1], size[0])
    )


def encode(inside: np.ndarray) -> Rle:
    return _library().encode(np.asfortranarray(inside, np.uint8))


def decode(outline: Rle) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools 2.0.11 with NumPy 2
        return _library().decode(outline).view(bool)


def union(outlines: list[Rle]) -> Rle:
    return _library().merge(outlines)


def area(outline: Rle) -> int:
    return int(_library().area(outline))


def bounds(outline: Rle) -> Corners:
    x, y, width, height = _library().toBbox(outline).tolist()
    return x, y, x + width, y + height
