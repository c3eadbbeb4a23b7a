"""Preparing a detector or a segmenter for the ONNX exporter."""

import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from training.engine.scoring import OnnxSource
from training.export.example import write_example
from trainway.recipes.annotated import packaged
from trainway.recipes.image import inference as images


def onnx_source(model: Any, into: Path, output_names: tuple[str, ...]) -> OnnxSource:
    """Write the export's image handling and example, and return the network to trace."""
    shutil.copyfile(images.__file__, into / "images.py")
    shutil.copyfile(packaged.__file__, into / "packaged.py")
    write_example(into, "IMAGE", "[Path(name).read_bytes() for name in sys.argv[1:]]")
    network, config = model.network.module, model.network.config
    has_two_stages = getattr(network, "has_two_stages", False)
    shape = (1 if has_two_stages else 2, *model.network.canvas[::-1], 3)
    return OnnxSource(
        network=network,
        inputs={
            "pixels": torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
        },
        dynamic_axes={} if has_two_stages else {0: "batch"},
        preprocessing=model.network.preprocessing,
        inference=import_module(f"trainway.recipes.{config['recipe']}.inference"),
        libraries=["pillow", "pillow-heif"],
        output_names=output_names,
        config={key: config[key] for key in ("score_threshold", "category_ids") if key in config},
        needs_torchscript=has_two_stages,
    )
