"""The custom torchvision transform that `train.transform` names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import Compose
from torchvision.transforms.v2 import functional

from training.engine import plugins
from trainway.core.errors import BadInput

NORMALIZED = "Leave out Normalize: Trainway normalises each batch, as the packaged model does."


class CustomTransform:
    """Applies a user's transform, or the one that their function builds for each image size."""

    def __init__(self, path: str, code: Path | None) -> None:
        self.build = plugins.load_plugin("train.transform", path, code)
        self._by_size: dict[int, Any] = {}

    def _transform_for(self, size: int) -> Any:
        is_ready = isinstance(self.build, torch.nn.Module | Compose)
        transform = self.build if is_ready else self.build(size)
        if not callable(transform):
            raise BadInput(
                f"Given the image size, it returns {type(transform).__name__}, and no transform.",
                "Return one, such as v2.Compose([...]).",
                code="plugin.not_a_transform",
            )
        return transform

    def __call__(self, pixels: np.ndarray, size: int) -> np.ndarray:
        """Transform an image of H x W x C bytes into another. The transform gets the channels first."""
        if size not in self._by_size:
            self._by_size[size] = self._transform_for(size)
            if "Normalize(" in repr(self._by_size[size]):
                raise BadInput(
                    "The transform normalises its images.",
                    NORMALIZED,
                    code="plugin.normalizing_transform",
                )
        image = torch.from_numpy(pixels).permute(2, 0, 1).expand(3, -1, -1).contiguous()
        made = self._by_size[size](tv_tensors.Image(image.clone()))
        made = made if torch.is_tensor(made) else functional.to_image(made)
        if made.ndim != 3 or len(made) not in (1, 3):
            raise BadInput(
                f"The transform gives a tensor of shape {tuple(made.shape)}, and no image.",
                code="plugin.bad_transform_shape",
            )
        if made.is_floating_point():  # Noise may take it a little beyond 0 and 1.
            if made.max() > 8:
                raise BadInput(
                    "The transform gives floats far above 1.",
                    "Give ToDtype scale=True.",
                    code="plugin.unscaled_transform",
                )
            if (made < -0.5).float().mean() > 0.1:
                raise BadInput(
                    "The transform gives floats far below 0.",
                    NORMALIZED,
                    code="plugin.normalizing_transform",
                )
            made = (made * 255).round().clamp(0, 255)
        return made.to(torch.uint8).expand(3, -1, -1).permute(1, 2, 0).numpy().copy()
