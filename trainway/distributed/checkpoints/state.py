"""Taking a copy of the training state, and putting one back.

Weights and optimizer state go by the parameters' names, so they load under any strategy on any
number of ranks. The rest is saved for each rank: its random state, its buffers and the other
objects.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from trainway.core.errors import BadInput
from trainway.distributed.strategies import unwrap
from trainway.distributed.world import World

StateDict = dict[str, Any]
Tensors = dict[str, torch.Tensor]
Shapes = Mapping[str, tuple[torch.Size, torch.dtype]]


@dataclass
class Snapshot:
    """A copy of the training state on the CPU, which a thread can write while training goes on."""

    shared: Tensors  # this rank's part of what is the same on every rank, or sharded among them
    own: StateDict  # this rank's buffers, optimizer scalars, other objects and random state


def random_state(device: torch.device) -> StateDict:
    """Return the state of Python's, NumPy's and torch's generators."""
    state = {"python": random.getstate(), "numpy": np.random.get_state()}
    state |= {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = getattr(torch, device.type).get_rng_state(device)
    return state


def set_random_state(state: StateDict, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        getattr(torch, device.type).set_rng_state(state[device.type], device)


def _copy_to_cpu(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if torch.is_tensor(value) else copy.deepcopy(value)


def _shard_index(tensor: Any) -> tuple[int, ...]:
    """Tell which part of a tensor this rank holds. Ranks that hold copies get the same answer."""
    if not hasattr(tensor, "device_mesh"):
        return ()
    places = zip(tensor.device_mesh.get_coordinate(), tensor.placements, strict=True)
    return tuple(index for index, placement in places if not placement.is_replicate())


def _deal_out(tensors: Tensors, world: World) -> Tensors:
    """Return the tensors that this rank is to write. Every rank must call it.

    Of the ranks that hold the same tensor or shard, the one with the least to write gets it.
    """
    held = [(tensor.numel(), key, _shard_index(tensor)) for key, tensor in tensors.items()]
    holders: dict[tuple[int, str, tuple[int, ...]], list[int]] = {}
    for rank, parts in enumerate(world.all_gather(held)):
        for part in parts:
            holders.setdefault(part, []).append(rank)
    loads, dealt = [0] * world.size, {}
    for (size, key, _), ranks in sorted(holders.items(), reverse=True):
        writer = min(ranks, key=loads.__getitem__)
        loads[writer] += size
        if writer == world.rank:
            dealt[key] = tensors[key]
    return dealt


class State:
    """The models, optimizers and other objects that a `Checkpoint` saves."""

    def __init__(self, objects: Mapping[str, Any], keeps_frozen: bool = True) -> None:
        self.keeps_frozen = keeps_frozen
        self.models = {k: unwrap(v) for k, v in objects.items() if isinstance(v, nn.Module)}
        self.optimizers = {k: v for k, v in objects.items() if isinstance(v, Optimizer)}
        self.others = {
            k: v for k, v in objects.items() if k not in self.models and k not in self.optimizers
        }
        for name, other in self.others.items():
            if not isinstance(other, dict) and not hasattr(other, "load_state_dict"):
                raise BadInput(
                    f"The checkpoint cannot keep {name}, which is a {type(other).__name__}.",
                    "Give a dictionary, or an object with state_dict and load_state_dict.",
                    code="checkpoint.unsupported_object",
                )

    def _parameters(self) -> dict[str, nn.Parameter]:
        for model in self.models.values():
            for module in model.modules():
                if callable(reshard := getattr(module, "reshard", None)):
                    reshard()  # FSDP may keep whole weights after a forward pass
        return {
            f"{owner}.{name}": parameter
            for owner, model in self.models.items()
            for name, parameter in model.named_parameters()
            if self.keeps_frozen or parameter.requires_grad
        }

    def _members(self, owner: str, parameters: Mapping[str, nn.Parameter]) -> list[list[str]]:
        """List the names of an optimizer's parameters, by group."""
        names = {id(parameter): name for name, parameter in parameters.items()}
        groups = [group["params"] for group in self.optimizers[owner].param_groups]
        if any(id(parameter) not in names for group in groups for parameter in group):
            raise BadInput(
                f"{owner} updates tensors that are in none of the checkpoint's models.",
                "Give every model to Checkpoint, and make the optimizer after trainway.wrap.",
                code="checkpoint.unknown_parameters",
            )
        return [[names[id(parameter)] for parameter in group] for group in groups]

    def take(self, world: World | None = None) -> Snapshot:
        """Copy the current state.

        With a world, every rank must call it, and only one copies what several hold.
        """
        parameters = self._parameters()
        shared: Tensors = {f"weights|{name}": value for name, value in parameters.items()}
        per_rank: StateDict = {}
        for owner, model in self.models.items():
            learned = dict(model.named_parameters(remove_duplicate=False))
            per_rank[owner] = {
                k: _copy_to_cpu(v) for k, v in model.state_dict().items() if k not in learned
            }
        for owner, optimizer in self.optimizers.items():
            per_rank[owner] = {}
            members = self._members(owner, parameters)
            for group, names in zip(optimizer.param_groups, members, strict=True):
                settings = {k: _copy_to_cpu(v) for k, v in group.items() if k != "params"}
                for name in names:
                    small = {}
                    for key, value in optimizer.state.get(parameters[name], {}).items():
                        if torch.is_tensor(value) and value.ndim:
                            shared[f"{owner}|{name}|{key}"] = value
                        else:
                            small[key] = _copy_to_cpu(value)
                    per_rank[owner][name] = {"settings": settings, "state": small}
        for owner, other in self.others.items():
            per_rank[owner] = copy.deepcopy(
                other if isinstance(other, dict) else other.state_dict()
            )
        dealt = _deal_out(shared, world) if world else shared
        return Snapshot({key: _copy_to_cpu(value) for key, value in dealt.items()}, per_rank)

    def tensors_to_load(self, shapes: Shapes) -> Tensors:
        """Return the tensors to load a checkpoint into, laid out as this rank now holds the weights."""
        parameters = self._parameters()
        tensors = {f"weights|{name}": value.detach() for name, value in parameters.items()}
        saved = {key: size for key, (size, _) in shapes.items() if key.startswith("weights|")}
        now = {key: value.shape for key, value in tensors.items()}
        if other := sorted(key for key in {*saved, *now} if saved.get(key) != now.get(key)):
            raise BadInput(
                f"The checkpoint is of another model: {other[0].partition('|')[2]} is new, "
                "missing or of another shape.",
                "Go back to that model, or start a new run.",
                code="checkpoint.model_mismatch",
            )
        for key, (size, dtype) in shapes.items():
            if key not in tensors:
                like = parameters[key.split("|")[1]].detach()
                if like.shape == size:
                    tensors[key] = torch.empty_like(like, dtype=dtype)
                else:
                    tensors[key] = torch.empty(size, dtype=dtype)
        return tensors

    def restore(self, loaded: Snapshot) -> None:
        """Restore buffers, optimizers and other objects.

        The weights are in place already, through `tensors_to_load`.
        """
        if absent := sorted({*self.models, *self.optimizers, *self.others} - set(loaded.own)):
            raise BadInput(
                f"The checkpoint holds no {absent[0]}.",
                "Start a new run.",
                code="checkpoint.missing_object",
            )
        for owner, model in self.models.items():
            model.load_state_dict(loaded.own[owner], strict=False)
        for owner in self.optimizers:
            self._restore_optimizer(owner, loaded)
        for owner, other in self.others.items():
            if isinstance(other, dict):
                other.clear()
                other.update(loaded.own[owner])
            else:
                other.load_state_dict(loaded.own[owner])

    def _restore_optimizer(self, owner: str, loaded: Snapshot) -> None:
        saved = loaded.own[owner]
        members = self._members(owner, self._parameters())
        numbers = {name: n for n, name in enumerate(name for names in members for name in names)}
        if set(numbers) != set(saved):
            raise BadInput(
                f"{owner} updated other weights at the checkpoint.",
                "Start a new run.",
                code="checkpoint.optimizer_mismatch",
            )
        state = {name: dict(saved[name]["state"]) for name in numbers}
        for key, tensor in loaded.shared.items():
            if key.startswith(f"{owner}|"):
                _, name, part = key.split("|")
                state[name][part] = tensor
        groups = [
            (saved[names[0]]["settings"] if names else group)
            | {"params": [numbers[name] for name in names]}
            for group, names in zip(self.optimizers[owner].param_groups, members, strict=True)
        ]
        by_number = {numbers[name]: parts for name, parts in state.items() if parts}
        self.optimizers[owner].load_state_dict({"state": by_number, "param_groups": groups})
