"""An image classifier that was exported to ONNX. It needs neither torch nor Trainway.

This file is copied into each export, beside `onnx_session.py` and `images.py`.
"""

from __future__ import annotations

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from trainway.models.predictions import Answer


class ImageClassifier:
    """An exported image classifier. It runs on the CPU, whatever the `device`."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        folder = Path(folder)
        session = runpy.run_path(str(folder / "onnx_session.py"))["OnnxSession"]
        self._session = session(folder, self.graph_inputs)
        self.classes, self.decider = self._session.config["classes"], self._session.decider
        self.preprocessing = self._session.config["preprocessing"]
        self.log_probabilities = self._session.log_probabilities
        self._images = runpy.run_path(str(folder / "images.py"))

    def prepare(self, image: Any) -> np.ndarray:
        """Crop and resize a decoded image as the model expects."""
        framing = self.preprocessing["size"], self.preprocessing["centre_share"]
        return self._images["centre"](image, *framing)

    def graph_inputs(self, batch: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Stack and normalize prepared images."""
        mean, std = (
            np.array(self.preprocessing[key], np.float32).reshape(-1, 1, 1) * 255
            for key in ("mean", "std")
        )
        pixels = np.ascontiguousarray(np.stack(batch).transpose(0, 3, 1, 2), np.float32)
        pixels -= mean
        pixels /= std
        return {"pixels": pixels}

    def answers(self, files: Sequence[bytes]) -> list[Answer]:
        """Predict on the bytes of each image file."""
        decode, levels = self._images["decode"], self.preprocessing.get("levels")
        return self._session.answers([self.prepare(decode(file, levels)) for file in files])


load = ImageClassifier
