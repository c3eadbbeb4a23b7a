"""Moving batches, and the tensors that a user's objects hold, to a device."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from training.engine import hardware

Holder = TypeVar("Holder")


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Apply `change` to each tensor in a nest of dictionaries and lists, and return the new nest."""
    if isinstance(value, Mapping):
        return {name: map_tensors(change, part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [map_tensors(change, part) for part in value]
    return change(value) if torch.is_tensor(value) else value


def to_device(value: Any, device: torch.device | str) -> Any:
    """Move the tensors in a nest of dictionaries and lists, with no wait where that is safe."""
    if not hardware.is_mps(device):
        return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), value)
    # MPS has no doubles, which is what Python's floats are collated to. In older torch, its
    # non-blocking copies read a tensor after it has been freed.
    return map_tensors(
        lambda one: (one.float() if one.dtype == torch.float64 else one).to(device), value
    )


def in_full_precision(outputs: Any) -> Any:
    """Cast a model's 16-bit outputs to fp32, and keep the types that hold them."""
    halves = (torch.float16, torch.bfloat16)
    return tree_map_only(
        torch.Tensor, lambda one: one.float() if one.dtype in halves else one, outputs
    )


def copy_for_device(holder: Holder, device: torch.device | str) -> Holder:
    """Copy a user's loss or recipe, with the modules and tensors that it holds on a device.

    The original stays on the host, where its dataset may need the same ones. If it holds nothing
    that has to move, it is returned itself.
    """

    def must_move(value: object) -> bool:
        tensors = (
            chain(value.parameters(), value.buffers())
            if isinstance(value, torch.nn.Module)
            else [value]
        )
        return any(torch.is_tensor(one) and one.is_cpu for one in tensors)

    def moved(value: Any) -> Any:
        if not must_move(value):
            return value
        if torch.is_tensor(value):
            return to_device(value.detach(), device)
        return copy.deepcopy(value)._apply(moved_data)

    def moved_data(tensor: torch.Tensor) -> torch.Tensor:
        return to_device(tensor, device)

    if torch.device(device).type == "cpu" or inspect.isroutine(holder):
        return holder
    if isinstance(holder, functools.partial):
        args, keywords = tree_map(moved, (holder.args, holder.keywords))
        return functools.partial(holder.func, *args, **keywords)  # type: ignore[return-value]
    found = (
        (name, inspect.getattr_static(holder, name)) for name in dir(holder) if name[:2] != "__"
    )
    if isinstance(holder, torch.nn.Module):  # A plain attribute is no buffer, and `to` leaves it.
        holder = copy.deepcopy(holder)._apply(moved_data)
        found = ((name, value) for name, value in vars(holder).items() if name[0] != "_")
    changed = {
        name: tree_map(moved, one) for name, one in found if any(map(must_move, tree_leaves(one)))
    }
    if changed:
        vars(holder := copy.copy(holder)).update(changed)
    return holder
