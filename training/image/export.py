"""Preparing an image classifier for the ONNX exporter."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from training.engine.scoring import OnnxSource
from training.export.example import write_example
from trainway.recipes.image import inference, onnx_inference


def onnx_source(model: Any, into: Path) -> OnnxSource:
    """Write the export's image decoding and example, and return the network to trace."""
    shutil.copyfile(inference.__file__, into / "images.py")
    write_example(into, "IMAGE", "[Path(name).read_bytes() for name in sys.argv[1:]]")
    size = model.preprocessing["size"]
    pixels = torch.from_numpy(np.random.default_rng(0).random((2, 3, size, size), np.float32))
    return OnnxSource(
        network=model.network,
        inputs={"pixels": pixels},
        dynamic_axes={0: "batch"},
        preprocessing=model.preprocessing,
        inference=onnx_inference,
        libraries=["pillow", "pillow-heif"],
    )
