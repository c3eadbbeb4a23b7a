"""Batch norm with statistics from all ranks' samples.

torch's `SyncBatchNorm` replaces a layer, and so loses what a subclass adds, such as the activation in
timm's. Here the layers stay, and only their call of `batch_norm` is replaced.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from trainway.distributed.world import World

MIN_SAMPLES = 16  # on one rank, below which its own statistics are too noisy


def synchronise(model: nn.Module, world: World) -> bool:
    """Make a model's batch norm layers share their statistics, and tell whether it has any."""
    layers = [one for one in model.modules() if isinstance(one, nn.modules.batchnorm._BatchNorm)]
    for layer in layers:
        layer.forward = partial(_forward, layer, world)  # type: ignore[method-assign]
    return bool(layers)


def _forward(layer: nn.Module, world: World, *args: Any) -> Any:
    if not layer.training:
        return type(layer).forward(layer, *args)
    with _Synchronised(world):
        return type(layer).forward(layer, *args)


class _Synchronised(TorchFunctionMode):
    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is nn.functional.batch_norm:
            function = partial(_batch_norm, self.world)
        return function(*args, **(kwargs or {}))


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, world: World) -> torch.Tensor:
        context.world = world
        return world.all_reduce(values)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.world.all_reduce(gradient), None


def _batch_norm(
    world: World,
    inputs: torch.Tensor,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """Normalise N x C x ... inputs as `batch_norm` would all ranks' together."""
    values, others = inputs.float(), [0, *range(2, inputs.ndim)]
    own_var, own_mean = torch.var_mean(values, others, correction=0)
    own = torch.stack(
        [own_mean, own_var, torch.full_like(own_mean, inputs.numel() // len(own_mean))]
    )
    # Each rank fills its own row, so the sum gathers them: ranks x 3 x C.
    is_own = torch.arange(world.size, device=inputs.device)[:, None, None] == world.rank
    means, variances, counts = _SumOverRanks.apply(own * is_own, world).unbind(1)
    count = counts.sum(0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean) ** 2) * counts).sum(0) / count
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift, shape = (0 if bias is None else bias) - mean * scale, (-1, *[1] * (inputs.ndim - 2))
    return torch.addcmul(shift.view(shape), values, scale.view(shape)).to(inputs.dtype)
