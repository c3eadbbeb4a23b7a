"""An image's EXIF orientation, and applying it to points and to masks."""

from __future__ import annotations

import io
import re
import warnings
from typing import NamedTuple

import numpy as np
from PIL import ExifTags
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from trainway.recipes.image.data.summaries import ImageSummary, summarise_image
from trainway.recipes.image.inference import open_image

UPRIGHT = 1
# By orientation: whether x and y change places, and then whether each of them is mirrored.
STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
INVERSES = {6: 8, 8: 6}  # Each of the others undoes itself.
IN_A_PNG = re.compile(rb"eXIf|Raw profile type|Orientation")


class Header(NamedTuple):
    """An image's upright size, and the orientation that makes it so."""

    size: tuple[int, int]
    orientation: int


class OrientedSummary(NamedTuple):
    """The summary of an upright image, and the orientation that made it so."""

    image: ImageSummary
    orientation: int

    @property
    def header(self) -> Header:
        return Header((self.image.width, self.image.height), self.orientation)

    @classmethod
    def from_bytes(cls, stored: bytes) -> OrientedSummary:
        return cls(ImageSummary.from_bytes(stored[1:]), stored[0])


def summarise_oriented(content: bytes) -> bytes | str:
    """Decode an image file, and return its `OrientedSummary` as bytes, or why it cannot be read."""
    if isinstance(summary := summarise_image(content), str):
        return summary
    return bytes([read_header(content).orientation]) + summary


def read_header(content: bytes) -> Header:
    """Read an image file's upright size and its orientation, as a rule without decoding it."""
    stated = UPRIGHT
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about damaged metadata
        image = open_image(io.BytesIO(content))
        if image.format != "PNG" or IN_A_PNG.search(content):  # Pillow decodes a PNG to look.
            stated = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    orientation, (width, height) = int(stated) if stated in STEPS else UPRIGHT, image.size
    if isinstance(image, TiffImageFile):  # Newer Pillows state its size upright already.
        width, height = image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]
    return Header((height, width) if swaps_sides(orientation) else (width, height), orientation)


def swaps_sides(orientation: int) -> bool:
    return STEPS[orientation][0]


def turn_points(shares: np.ndarray, orientation: int) -> np.ndarray:
    """Take N x 2 points, as shares of the stored image's sides, to those of the upright one."""
    swaps, *mirrors = STEPS[orientation]
    shares = shares[:, ::-1] if swaps else shares
    return np.where(mirrors, 1 - shares, shares) if any(mirrors) else shares


def turn_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Take a mask of the stored image to one of the upright image."""
    swaps, across, down = STEPS[orientation]
    return (pixels.T if swaps else pixels)[:: -1 if down else 1, :: -1 if across else 1]
