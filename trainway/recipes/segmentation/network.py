"""A segmenter's network: one of torchvision's, or a feature pyramid on a timm backbone.

This file is copied into each packaged model, so it is handed the layers of `network_parts.py`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn.functional import interpolate

LEVELS = 4  # with strides from 4 to 32


class Network(nn.Module):
    """Gives N x classes x H x W logits for a batch of canvases, as its only output.

    Args:
        name: `torchvision/NAME`, or a timm model for the backbone.
        classes: How many there are.
        args: The spec's `model.args`.
        pyramid: The class `Pyramid`.
        normalize: The class `Normalize`.
    """

    def __init__(
        self, name: str, classes: int, args: dict[str, Any], pyramid: Any, normalize: Any
    ) -> None:
        super().__init__()
        self.normalize = normalize()
        self.model: Any
        if name.startswith("torchvision/"):
            self.model = torchvision.models.get_model(
                name.partition("/")[2], weights_backbone=None, num_classes=classes, **args
            )
        else:
            self.model = SemanticFPN(partial(pyramid, name, LEVELS), classes, **args)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.model(self.normalize(pixels))["out"],)


class SemanticFPN(nn.Module):
    """Sums a pyramid's levels at the finest one's size, and classifies each place there."""

    def __init__(self, pyramid: Any, classes: int, width: int = 64, **args: Any) -> None:
        super().__init__()
        self.backbone = pyramid(width, **args)
        self.classifier = nn.Sequential(
            nn.GroupNorm(8, width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.GroupNorm(8, width),
            nn.ReLU(),
            nn.Conv2d(width, classes, 1),
        )

    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        *finer, merged = self.backbone(inputs).values()
        for level in reversed(finer):
            merged = level + interpolate(merged, level.shape[2:], mode="bilinear")
        return {"out": interpolate(self.classifier(merged), inputs.shape[2:], mode="bilinear")}
