"""Moving batches, and the tensors that a user's loss needs, to a device."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from training.engine import hardware

IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|truediv|pow|and|or|xor)__")
MAY_MIX = ("to", "type_as", "copy_", "view_as", "expand_as", "reshape_as")
MAX_NUMBERS_COMPARED = 4096


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Apply `change` to each tensor in a nest of dictionaries and lists, and return the new nest."""
    if isinstance(value, Mapping):
        return {name: map_tensors(change, part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [map_tensors(change, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else parts
    return change(value) if torch.is_tensor(value) else value


def to_device(value: Any, device: torch.device | str) -> Any:
    """Move the tensors in a nest of dictionaries and lists, with no wait where that is safe."""
    if not hardware.is_mps(device):
        return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), value)
    # In older torch, MPS's non-blocking copies read a tensor after it has been freed.
    return map_tensors(lambda tensor: _copy_now(tensor, device), value)


def _copy_now(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Copy a tensor, and wait for that. MPS has no doubles, which Python's floats are collated to."""
    lacks_type = tensor.dtype == torch.float64 and hardware.is_mps(device)
    return (tensor.float() if lacks_type else tensor).to(device)


def in_full_precision(outputs: Any) -> Any:
    """Cast a model's 16-bit outputs to fp32, and keep the types that hold them."""

    def cast(value: Any) -> Any:
        if torch.is_tensor(value):
            return value.float() if value.dtype in (torch.float16, torch.bfloat16) else value
        if (
            dataclasses.is_dataclass(value)
            and hasattr(value, "__dict__")
            and not isinstance(value, type)
        ):
            value = copy.copy(value)
            vars(value).update(in_full_precision(vars(value)))
        return value

    return tree_map(cast, outputs)


class UserLossMode(TorchFunctionMode):
    """Runs a user's loss or scores as they ran in the trial on a CPU, wherever their inputs are.

    Autocast is off, since CUDA's forbids some losses. A tensor of the host's that meets one of the
    device's, such as class weights, is replaced by a copy there, which is kept until it changes.
    """

    def __init__(self) -> None:
        super().__init__()
        self._copies = WeakIdKeyDictionary()

    @contextmanager
    def on(self, device: torch.device | str) -> Iterator[None]:
        """Apply the mode to a block whose inputs are on this device."""
        self.device = torch.device(device)
        with (
            torch.autocast(self.device.type, enabled=False),
            nullcontext() if self.device.type == "cpu" else self,
        ):
            yield

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensors = [one for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)]
        is_mixed = any(one.is_cpu and one.ndim for one in tensors) and not all(
            one.is_cpu for one in tensors
        )
        # What is written to a copy would be lost, so that stays torch's own error.
        is_written = "out" in kwargs or (IN_PLACE.fullmatch(name) and tensors and tensors[0].is_cpu)
        if is_mixed and not is_written and name not in MAY_MIX:
            args, kwargs = tree_map_only(torch.Tensor, self._on_device, (args, kwargs))
        return function(*args, **kwargs)

    def _on_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if not (tensor.is_cpu and tensor.ndim):
            return tensor
        if tensor.requires_grad or tensor.is_inference():
            return _copy_now(tensor, self.device)
        # A write through NumPy or `.data` leaves the version as it is.
        content = tensor.tolist() if tensor.numel() <= MAX_NUMBERS_COMPARED else None
        state, moved = self._copies.get(tensor, (None, None))
        if state != (tensor._version, content):
            self._copies[tensor] = (
                (tensor._version, content),
                (moved := _copy_now(tensor, self.device)),
            )
        return moved
