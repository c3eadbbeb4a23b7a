"""Keeping in fp32 the convolutions whose gradients a CPU gets wrong in bf16.

Where a map is so small that some of a filter's taps meet only padding, oneDNN's bf16 kernels may
return garbage or NaN as the weight's gradient (torch 2.14, AVX-512 BF16). That happens in a ResNet
at 16 pixels, and under the wide dilations of DeepLab.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


def keep_small_maps_in_fp32(model: nn.Module) -> None:
    """Make a model's convolutions compute such maps in fp32. Its weights stay as they are."""
    for layer in model.modules():
        if isinstance(layer, Convolution) and max(layer.kernel_size) > 1:
            layer._conv_forward = partial(_convolve, layer)  # type: ignore[method-assign]


def _convolve(
    layer: Convolution, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    convolve = partial(type(layer)._conv_forward, layer)  # type: ignore[arg-type]
    axes = zip(inputs.shape[-len(layer.dilation) :], layer.kernel_size, layer.dilation, strict=True)
    is_small = any(side <= dilation * (kernel // 2) for side, kernel, dilation in axes)
    if not (is_small and torch.is_autocast_enabled("cpu")):
        return convolve(inputs, weight, bias)
    with torch.autocast("cpu", enabled=False):  # Under FSDP the weights are in bf16 too.
        outputs = convolve(inputs.float(), weight.float(), None if bias is None else bias.float())
    return outputs.to(torch.get_autocast_dtype("cpu"))
