"""A segmenter: from its network's logits to a class for each pixel of an image.

This file is copied into each packaged model and export, beside `packaged.py`.
"""

from __future__ import annotations

import base64
import io
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    import pandas

    from trainway.recipes.annotated.packaged import PackagedNetwork, Size


def likeliest_classes(logits: np.ndarray, fitted: Size, original: Size) -> np.ndarray:
    """Resize a canvas's logits to the original image, and return each pixel's best class.

    It takes one class at a time, since all of a photograph's logits would fill gigabytes.
    """
    logits = logits[:, : fitted[1], : fitted[0]]
    indices = np.zeros(original[::-1], np.uint8)
    highest = np.full(indices.shape, -np.inf, np.float32)
    for number in np.unique(logits.argmax(0)):
        of_class = Image.fromarray(np.ascontiguousarray(logits[number], np.float32))
        resized = np.asarray(of_class.resize(original, Image.Resampling.BILINEAR))
        indices[resized > highest] = number
        np.maximum(highest, resized, out=highest)
    return indices


def encode_mask(indices: np.ndarray) -> str:
    """Encode class indices as a greyscale PNG in base 64."""
    Image.fromarray(indices).save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


def decode_mask(text: str) -> Image.Image:
    """Decode what `encode_mask` gives."""
    return Image.open(io.BytesIO(base64.b64decode(text)))


class Segmenter:
    """A packaged or exported segmenter, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        kind = runpy.run_path(str(Path(folder, "packaged.py")))["PackagedNetwork"]
        self.network: PackagedNetwork = kind(folder, device)
        self.classes: list[str] = self.network.config["classes"]

    def mask(self, outputs: Sequence[np.ndarray], size: Size) -> np.ndarray:
        """Turn the network's outputs for one image of this size into its class indices."""
        return likeliest_classes(outputs[0], self.network.fitted_size(size), size)

    def answer(self, outputs: Sequence[np.ndarray], size: Size) -> dict[str, str]:
        """Return one image's `mask`, as a PNG in base 64."""
        return {"mask": encode_mask(self.mask(outputs, size))}

    def answers(self, files: Sequence[bytes]) -> list[dict[str, str]]:
        """Predict on the bytes of each image file."""
        return list(self.network.answer_files(files, self.answer))

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `image` holds the bytes of image files."""
        import pandas  # noqa: PLC0415 (start-up time)

        return pandas.DataFrame(self.answers(list(frame["image"])), columns=["mask"])


load = _load_pyfunc = Segmenter
