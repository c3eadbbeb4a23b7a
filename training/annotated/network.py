"""Building a detector or a segmenter for training, from its initial weights."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import nn

from trainway.recipes.annotated.network_parts import Normalize, Pyramid

Weights = dict[str, torch.Tensor]


def network_module(recipe: str) -> ModuleType:
    """Import the module whose class `Network` a recipe trains."""
    return import_module(f"trainway.recipes.{recipe}.network")


def build(recipe: str, name: str, classes: int, args: dict[str, Any]) -> Any:
    """Build a recipe's network with random weights."""
    return network_module(recipe).Network(name, classes, args, Pyramid, Normalize)


def backbone_of(network: Any) -> nn.Module:
    """Return a network's backbone, without any feature pyramid."""
    return getattr(network.model.backbone, "body", network.model.backbone)


def keep_statistics(network: nn.Module, weights: Weights) -> None:
    """Keep the batch norm statistics that came with the initial weights.

    Batches of whole scenes are too small to estimate them, and a step then does not depend on how
    its images are shared among ranks.
    """

    def use_stored_statistics(layer: nn.Module, inputs: object) -> None:
        layer.training = False

    for name, layer in network.named_modules():
        if f"{name}.running_mean" in weights:
            layer.register_forward_pre_hook(use_stored_statistics)
