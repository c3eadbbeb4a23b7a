"""What each format's reader returns: a source's annotations as they are written, before any check."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

import numpy as np

Size = tuple[int, int]  # width and height
Corners = tuple[float, float, float, float]  # x1, y1, x2, y2
# What reading a value of the wrong type or shape raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


class Fault(str, Enum):
    """Why an annotation is left out."""

    NO_AREA = "without an area"
    OUTSIDE = "outside the image"
    NO_CLASS = "without a known class"
    MALFORMED = "malformed"
    UNKNOWN_IMAGE = "of an image that the file does not list"
    OTHER_SHAPE = "neither box nor outline"
    NO_OUTLINE = "without an outline"
    REPEATED = "repeated"
    SUPERSEDED = "superseded by another annotator's"
    IMAGE_LEFT_OUT = "of an image that is left out"


@dataclass(slots=True)
class Annotation:
    """One object in an image. It may have both a box and an outline.

    Attributes:
        place: Where its file has it, like `line 3`.
        polygons: The parts of its outline, each as N x 2 points.
        pixels: Decodes an outline that is given pixel by pixel, from the size that it was drawn
            on. It raises one of `MALFORMED`.
        is_relative: Its coordinates are shares of the image's sides, and not pixels.
        is_rotated: It is a rotated box, whose corners are in `polygons`.
        z_order: Where outlines overlap, the highest is on top.
    """

    place: str
    label: str = ""
    box: Corners | None = None
    polygons: Sequence[np.ndarray] = ()
    pixels: Callable[[Size], np.ndarray] | None = field(default=None, compare=False)
    is_relative: bool = False
    is_rotated: bool = False
    has_keypoints: bool = False
    is_crowd: bool = False
    area: float | None = None
    z_order: int = 0
    fault: Fault | None = None

    @property
    def has_outline(self) -> bool:
        return bool(self.pixels or (self.polygons and not self.is_rotated))


@dataclass(slots=True)
class AnnotatedImage:
    """What one file says about one image.

    Attributes:
        file: The file of annotations, or the mask. It is empty for an image that needs none.
        image: The image's name in the source, or None if that lacks it.
        problem: Why there is no `image`, or why `file` cannot be read.
        size: The image's size, if the file states it.
        split: The split, if the file's name or content states it.
        shows_upright: The tool that drew the annotations applies the image's EXIF orientation.
        size_ignores_exif: That tool states the size of the stored pixels all the same.
    """

    file: str
    image: str | None
    annotations: list[Annotation] = field(default_factory=list)
    problem: str = ""
    size: Size | None = None
    split: str = ""
    is_mask: bool = False
    shows_upright: bool = False
    size_ignores_exif: bool = False

    @property
    def count(self) -> int:
        """The number of its annotations. A mask is one."""
        return len(self.annotations) + self.is_mask


@dataclass
class Export:
    """A source's annotations in one format.

    Attributes:
        key: What `data.read_as.annotation_format` calls it.
        format: It in words.
        without_file: In a format with a file for each image, what an image without one is.
        files: The files that it was read from, but for those of single images.
        strays: The annotations that belong to no listed image, each with its file.
        tagged: How many images have a label as a whole, as they would for classification.
    """

    key: str
    format: str
    images: list[AnnotatedImage] = field(default_factory=list)
    without_file: Literal["empty", "unlabelled"] | None = None
    files: set[str] = field(default_factory=set)
    strays: list[tuple[str, Annotation]] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)
    tagged: int = 0
    warnings: list[str] = field(default_factory=list)

    @property
    def has_masks(self) -> bool:
        return any(one.is_mask for one in self.images)

    @property
    def shapes(self) -> list[Annotation]:
        """The annotations in which the reader has found no fault."""
        return [shape for one in self.images for shape in one.annotations if not shape.fault]


def to_number(value: Any) -> float:
    """Read a coordinate, which may be text with a decimal comma. Raise one of `MALFORMED` if it is none."""
    with suppress(ValueError):
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
        if math.isfinite(number):
            return number
    raise ValueError(f"{value!r} is no number")


def to_name(value: object) -> str:
    """Read a class's name, which may be a number, or null for none."""
    return "" if value is None else str(value)


def to_size(width: Any, height: Any) -> Size | None:
    """Read a stated size. Tools write 0, 1 or nothing for one that they do not know."""
    try:
        size = round(to_number(width)), round(to_number(height))
    except MALFORMED:
        return None
    return size if min(size) > 0 and max(size) > 1 else None
