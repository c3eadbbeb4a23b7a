"""Putting rank 0's weights on each rank's device, a part of the model at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import torch
from torch import nn

from trainway.distributed.world import World


def count_uses(model: nn.Module) -> Counter[int]:
    """Count the names of each parameter, by its id. Tied weights have several."""
    return Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))


def frozen_linear_layers(model: nn.Module) -> set[nn.Module]:
    """Find the linear layers whose weights are frozen and not tied.

    Autocast rounds those for each product anyway, so keeping them in bf16 changes no result.
    """
    uses = count_uses(model)
    return {
        layer
        for layer in model.modules()
        if type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"
        if isinstance(weight := getattr(layer, "weight", None), nn.Parameter)
        if not weight.requires_grad and uses[id(weight)] == 1
    }


def place_parameters(
    layers: Collection[nn.Module], world: World, in_bf16: Collection[nn.Module]
) -> None:
    """Replace the layers' own parameters by rank 0's, on the device. Tied ones stay tied.

    Args:
        layers: Their children are left alone.
        world: Every rank must call this.
        in_bf16: The layers whose `weight` is rounded to bf16 on the way.
    """
    placed: dict[torch.Tensor, nn.Parameter] = {}
    for layer in layers:
        for name, old in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
            if old not in placed:
                dtype = torch.bfloat16 if name == "weight" and layer in in_bf16 else old.dtype
                placed[old] = nn.Parameter(_from_main(old, world, dtype), old.requires_grad)
            setattr(layer, name, placed[old])


def place_buffers(model: nn.Module, world: World) -> None:
    """Replace all buffers by rank 0's, on the device, including those that no state dict holds."""
    placed: dict[torch.Tensor, torch.Tensor] = {}
    for layer in model.modules():
        for name, old in list(layer.named_buffers(recurse=False, remove_duplicate=False)):
            if old not in placed:
                placed[old] = _from_main(old, world, old.dtype)
            setattr(layer, name, placed[old])


def _from_main(tensor: torch.Tensor, world: World, dtype: torch.dtype) -> torch.Tensor:
    """Return rank 0's tensor. The other ranks' is not read, so it may be on `meta` or on disk."""
    if world.is_main:
        return world.broadcast(tensor.detach().to(world.device, dtype).contiguous())
    return world.broadcast(torch.empty(tensor.shape, dtype=dtype, device=world.device))
