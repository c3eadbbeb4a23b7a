"""Reading packed images with their boxes or masks. This runs on the compute side.

A folder holds the files of `Shards`, and beside them:

- `targets.json`, with `format` and `category_ids`.
- `targets.npz`, with each image's upright original `sizes`, as width and height, and the `starts`
  of each image's targets, with one more for their end. For boxes it also has the fields of `Boxes`.
- For masks `masks.bin`, their PNG files end to end. Each is as large as its packed image.
"""

from __future__ import annotations

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from trainway.core.files import check_format, read_json
from trainway.recipes.image.data.shards import Shards

FORMAT = 1
UNLABELLED = 255  # in a mask, a pixel that is neither learned from nor scored


class Boxes(NamedTuple):
    """One image's annotated boxes, in the pixels of the upright original."""

    corners: np.ndarray  # N x 4: x1, y1, x2, y2
    labels: np.ndarray  # indices into the classes
    is_crowd: np.ndarray
    areas: np.ndarray  # of the objects' outlines where the source gives that, or else of the boxes


class PackedImages(Shards):
    """Packed images with their targets.

    Attributes:
        sizes: Each image's width and height before it was shrunk for packing.
        category_ids: By class, its number in the COCO files that it came from, if it did.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        about = check_format(read_json(folder / "targets.json"), FORMAT, folder)
        self.category_ids: dict[str, int] = about["category_ids"]
        with np.load(folder / "targets.npz") as arrays:
            self._targets = dict(arrays)
        self.sizes: np.ndarray = self._targets["sizes"]

    def _span(self, sample: int) -> slice:
        return slice(*self._targets["starts"][sample : sample + 2].tolist())

    def boxes(self, sample: int) -> Boxes:
        """Return a sample's boxes, if these are images for detection."""
        return Boxes(*(self._targets[field][self._span(sample)] for field in Boxes._fields))

    def mask(self, sample: int) -> Image.Image:
        """Return a sample's class indices in mode L, if these are images for segmentation."""
        span = self._span(sample)
        with (self.folder / "masks.bin").open("rb") as file:
            file.seek(span.start)
            return Image.open(io.BytesIO(file.read(span.stop - span.start)))
