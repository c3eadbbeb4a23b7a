"""Convolutions over small feature maps on CPUs, as one matrix product for each tap of the filter.

oneDNN works through such maps image by image, and multiplies their padding too. In a ResNet-18
at 64 pixels, that is over a third of a step.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import torch
from torch import nn

MAX_POSITIONS = 16  # in the output, up to which this is faster
MIN_CHANNELS = 64

Pair = tuple[int, ...]
Region = tuple[Any, ...]
ALL = slice(None)


def speed_up(network: nn.Module) -> None:
    """Give a network's wide, plain convolutions the faster path for small maps.

    The weights, and their names, stay as they are.
    """
    for layer in network.modules():
        if type(layer) is nn.Conv2d and min(layer.weight.shape[:2]) >= MIN_CHANNELS:
            plain = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
            if plain and not isinstance(layer.padding, str):
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Conv2d, inputs: torch.Tensor) -> torch.Tensor:
    shape: Any = tuple(inputs.shape[2:]), layer.kernel_size, layer.stride, layer.padding
    suits = inputs.is_cpu and inputs.ndim == 4 and not torch.is_autocast_enabled("cpu")
    if suits and layer.weight.is_contiguous(memory_format=torch.channels_last):
        height, width = map(_output_side, *shape)
        if min(height, width) > 0 and height * width <= MAX_POSITIONS:
            outputs = _ConvByTaps.apply(inputs, layer.weight, shape)
            return outputs if layer.bias is None else outputs + layer.bias.view(-1, 1, 1)
    return nn.Conv2d.forward(layer, inputs)


def _output_side(side: int, kernel: int, stride: int, padding: int) -> int:
    return (side + 2 * padding - kernel) // stride + 1


def _spans(side: int, kernel: int, stride: int, padding: int) -> list[tuple[int, slice, slice]]:
    """List, along one axis, each tap that meets the image, with its outputs and its inputs."""
    spans = []
    for tap in range(kernel):
        shift = tap - padding
        first = max(0, -(shift // stride))
        last = min(_output_side(side, kernel, stride, padding) - 1, (side - 1 - shift) // stride)
        if first <= last:
            inputs = slice(first * stride + shift, last * stride + shift + 1, stride)
            spans.append((tap, slice(first, last + 1), inputs))
    return spans


@cache
def _taps(*shape: Pair) -> list[tuple[Region, Region, Region]]:
    """List each tap's indices into the filter, the outputs and the inputs, all channels-last."""
    down, across = map(_spans, *shape)
    return [tuple(zip((ALL,) * 3, row, column, strict=True)) for row in down for column in across]  # type: ignore[misc]


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(0, 2, 3, 1)


def _zeros(like: torch.Tensor, *shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last).zero_()


class _ConvByTaps(torch.autograd.Function):
    """A 2-D convolution and its gradients, as one matrix product for each tap of the filter."""

    @staticmethod
    def forward(
        context: Any, inputs: torch.Tensor, weight: torch.Tensor, shape: Any
    ) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        height, width = map(_output_side, *shape)
        context.shape = shape
        outputs = _zeros(inputs, len(inputs), len(weight), height, width)
        for tap, output_index, input_index in _taps(*shape):
            _channels_last(outputs)[output_index].add_(
                _channels_last(inputs)[input_index].contiguous() @ _channels_last(weight)[tap].T
            )
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad_output: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (inputs, weight), shape = context.saved_tensors, context.shape
        wants_inputs, wants_weight, _ = context.needs_input_grad
        grad_inputs = grad_weight = None
        if wants_inputs:
            grad_inputs = _zeros(inputs, *inputs.shape)
        if wants_weight:
            all_met = len(_taps(*shape)) == weight[0, 0].numel()
            grad_weight = torch.empty_like(weight) if all_met else torch.zeros_like(weight)
        for tap, output_index, input_index in _taps(*shape):
            tap_gradient = _channels_last(grad_output)[output_index].contiguous()
            if grad_inputs is not None:
                _channels_last(grad_inputs)[input_index].add_(
                    tap_gradient @ _channels_last(weight)[tap]
                )
            if grad_weight is not None:
                rows = _channels_last(inputs)[input_index].flatten(0, 2)
                torch.mm(tap_gradient.flatten(0, 2).T, rows, out=_channels_last(grad_weight)[tap])
        return grad_inputs, grad_weight, None
