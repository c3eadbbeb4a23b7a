"""The layers that detectors and segmenters share. This file is copied into each packaged model."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torchvision.ops import FeaturePyramidNetwork


class Normalize(nn.Module):
    """Turns N x H x W x 3 pixels from 0 to 255 into a network's N x 3 x H x W inputs.

    Its statistics are buffers, so they go wherever the weights do. They begin as ImageNet's.
    """

    mean: torch.Tensor
    std: torch.Tensor
    channels_last = True  # That is faster, but in older torch MPS's batch norm is wrong for it.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        inputs = ((pixels.float() / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        return inputs if self.channels_last else inputs.contiguous()


class Pyramid(nn.Module):
    """A timm model's last feature maps under torchvision's feature pyramid, with the finest first.

    Args:
        name: The timm model.
        levels: How many maps to take. For most models the coarsest has a stride of 32.
        width: The channels of each level.
        args: For timm's `create_model`.
    """

    def __init__(self, name: str, levels: int, width: int, **args: Any) -> None:
        import timm  # noqa: PLC0415 (start-up time, and torchvision's own models do without it)

        super().__init__()
        last = tuple(range(-levels, 0))
        self.body: Any = timm.create_model(name, features_only=True, out_indices=last, **args)
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), width)
        self.out_channels = width

    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = self.body(inputs)
        if getattr(self.body, "output_fmt", None) == "NHWC":  # as Swin has them
            maps = [one.permute(0, 3, 1, 2) for one in maps]
        return self.fpn(OrderedDict((str(level), one) for level, one in enumerate(maps)))
