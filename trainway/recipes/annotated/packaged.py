"""Fitting images to a network's input, and running that network with torch or with ONNX Runtime.

This file is copied into each packaged model and export, beside `images.py`, which decodes.
"""

from __future__ import annotations

import json
import os
import runpy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

PADDING = (124, 116, 104)  # ImageNet's mean
BATCH = 8

Size = tuple[int, int]  # width, then height


def fitted_size(original: Size, longer_side: int, canvas: Size) -> Size:
    """Return the size at which a network sees an image: of the same shape, and within its canvas."""
    width, height = original
    scale = min(longer_side / max(original), canvas[0] / width, canvas[1] / height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def on_canvas(image: Image.Image, size: Size, canvas: Size) -> np.ndarray:
    """Resize an image into the top left of a canvas, and return height x width x 3 bytes."""
    padded = Image.new("RGB", canvas, PADDING)
    padded.paste(image.resize(size, Image.Resampling.BILINEAR))
    return np.asarray(padded)


class PackagedNetwork:
    """A package's network and its preprocessing. An export runs on the CPU, whatever the `device`.

    Attributes:
        config: The package's `model.json`.
        module: The network as a torch module, or None for an export.
    """

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        folder = Path(folder)
        self.config = json.loads((folder / "model.json").read_text())
        self.preprocessing, self.device = self.config["preprocessing"], device
        self.canvas: Size = tuple(self.preprocessing["canvas"])
        self._decode = runpy.run_path(str(folder / "images.py"))["decode"]
        self.module: Any = None
        if (folder / "model.onnx").exists():
            self._session = _open_session(folder / "model.onnx")
        else:
            self.module = _load_module(folder, self.config).to(device).eval()
            self.module.normalize.channels_last = not str(device).startswith("mps")

    def decode(self, content: bytes) -> Image.Image:
        """Decode an image file as training did."""
        return self._decode(content, self.preprocessing.get("levels"))

    def fitted_size(self, original: Size) -> Size:
        """Return the size at which the network sees an image of this size."""
        return fitted_size(original, self.preprocessing["size"], self.canvas)

    def prepare(self, image: Image.Image) -> np.ndarray:
        """Put a decoded image on the network's canvas."""
        return on_canvas(image, self.fitted_size(image.size), self.canvas)

    def run(self, prepared: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run the network on a batch, and return its outputs, each with a row for each image."""
        pixels = np.stack(prepared)
        if self.module is None:
            # The graph of a two-stage detector takes one image at a time.
            is_fixed = self._session.get_inputs()[0].shape[0] == 1
            batches = pixels[:, None] if is_fixed else [pixels]
            outputs = (self._session.run(None, {"pixels": batch}) for batch in batches)
            return list(map(np.concatenate, zip(*outputs, strict=True)))
        import torch  # noqa: PLC0415 (an export needs no torch)

        with torch.inference_mode():
            found = self.module(torch.from_numpy(pixels).to(self.device))
        return [output.cpu().numpy() for output in found]

    def run_on(self, images: Sequence[Image.Image]) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the outputs for each of one batch of images."""
        return zip(*self.run(list(map(self.prepare, images))), strict=True)

    def answer_files(
        self, files: Sequence[bytes], answer: Callable[[Any, Size], Any]
    ) -> Iterator[Any]:
        """Yield what `answer` makes of each file's outputs and its upright size."""
        for start in range(0, len(files), BATCH):
            images = list(map(self.decode, files[start : start + BATCH]))
            yield from map(answer, self.run_on(images), (image.size for image in images))


def _open_session(graph: Path) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
    import onnxruntime  # noqa: PLC0415 (optional package)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
    return onnxruntime.InferenceSession(str(graph), options, ["CPUExecutionProvider"])


def _load_module(folder: Path, config: dict[str, Any]) -> Any:
    from safetensors.torch import load_file  # noqa: PLC0415 (an export needs no torch)

    parts = runpy.run_path(str(folder / "network_parts.py"))
    module = runpy.run_path(str(folder / "network.py"))["Network"](
        config["name"], len(config["classes"]), config["args"], parts["Pyramid"], parts["Normalize"]
    )
    module.load_state_dict(load_file(folder / "weights.safetensors"))
    return module
