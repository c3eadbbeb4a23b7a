"""Splitting a model's linear layers over ranks."""

from __future__ import annotations

import fnmatch
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor import _random as dtensor_random
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    parallelize_module,
)

from trainway.core.errors import BadInput, suggest
from trainway.distributed.placing import count_uses
from trainway.distributed.world import World

# The layers of a feed-forward block by their usual names: those that widen, and the one that narrows.
FEED_FORWARD = (
    (("gate_proj", "up_proj"), "down_proj"),
    (("w1", "w3"), "w2"),
    (("fc1",), "fc2"),
    (("c_fc",), "c_proj"),
    (("lin1",), "lin2"),
    (("linear1",), "linear2"),
    (("dense_h_to_4h",), "dense_4h_to_h"),
)
ATTENTION = (("q_proj", "k_proj", "v_proj"), "o_proj")
STYLES = {"colwise": ColwiseParallel, "rowwise": RowwiseParallel}

Plan = dict[str, ParallelStyle]


class _Transposed(ParallelStyle):
    """The parallel style for GPT-2's `Conv1D`, a linear layer that stores its weight transposed."""

    def __init__(self, widens: bool) -> None:
        self.widens = widens

    def _apply(self, module: nn.Module, mesh: DeviceMesh) -> nn.Module:
        layout = {"weight": Shard(1), "bias": Shard(0)} if self.widens else {"weight": Shard(0)}

        def split(name: str, layer: nn.Module, mesh: DeviceMesh) -> None:
            for key, whole in list(layer.named_parameters()):
                part = distribute_tensor(whole, mesh, [layout.get(key, Replicate())])
                layer.register_parameter(key, nn.Parameter(part, whole.requires_grad))

        def enter(layer: nn.Module, inputs: Any, mesh: DeviceMesh) -> Any:
            return DTensor.from_local(inputs[0], mesh, [Replicate()]) if self.widens else inputs

        def leave(layer: nn.Module, output: Any, mesh: DeviceMesh) -> Any:
            return output if self.widens else output.full_tensor()

        return distribute_module(module, mesh, split, enter, leave)


class Splitter:
    """Splits a model's layers over a mesh in place, by `plan` or else by their usual names."""

    def __init__(
        self, model: nn.Module, mesh: DeviceMesh, plan: Mapping[str, Any] | None, world: World
    ) -> None:
        self.model, self.mesh, self.world = model, mesh, world
        styles = _resolve_plan(plan, model) if plan else _automatic_plan(model, mesh.size())
        self.styles = [
            (layer, style)
            for pattern, style in styles.items()
            for path, layer in model.named_modules(remove_duplicate=False)
            # As in torch's own plans, a wildcard stands for one part of a path.
            if path.count(".") == pattern.count(".") and fnmatch.fnmatch(path, pattern)
        ]

    def split(self, layers: Iterable[nn.Module]) -> None:
        """Split those of the layers that the plan names. Their weights must be on the device."""
        wanted = set(layers)
        for layer, style in self.styles:
            if layer in wanted:
                parallelize_module(layer, self.mesh, style)

    def keep_ranks_alike(self) -> None:
        """Make a group's ranks agree on the unsplit layers, which each of them computes.

        Call it once the whole model is split and sharded.
        """
        world, group = self.world, self.mesh.get_group()
        first = world.data_rank * world.tensor_size
        seed = world.all_gather(int(torch.randint(2**62, ())))[first]
        torch.manual_seed(seed)  # for the same dropout masks
        if world.device.type == "cuda":
            # Or the first dropout on a split tensor would give every rank the generator of rank 0,
            # whichever samples it has, and whatever a checkpoint has restored.
            dtensor_random.manual_seed(seed, self.mesh)

        def share_gradient(weight: Any) -> None:
            if weight.grad is not None:
                dist.broadcast(weight.grad.to_local(), first, group)

        # A GPU's kernels may round differently on each rank, and the copies would drift apart.
        for weight in self.model.parameters():
            if weight.requires_grad and not _is_split(weight):
                weight.register_post_accumulate_grad_hook(share_gradient)
        _check_first_batch(self.model, world)


def _is_split(weight: Any) -> bool:
    """Tell whether the ranks of a group hold different slices of a sharded weight."""
    return weight.device_mesh.ndim > 1 and not weight.placements[-1].is_replicate()


def _check_first_batch(model: nn.Module, world: World) -> None:
    """Refuse the model's first call if a group's ranks have different inputs."""

    def require_the_same_batch(module: nn.Module, args: Any, kwargs: Any) -> None:
        once.remove()
        tensors = (x for x in (*args, *kwargs.values()) if torch.is_tensor(x))
        local = [zlib.crc32(x.detach().cpu().double().numpy().tobytes()) for x in tensors]
        checksums = world.all_gather(local)
        if any(
            checksums[rank] != checksums[rank - rank % world.tensor_size]
            for rank in range(world.size)
        ):
            raise BadInput(
                "Under fsdp-tp, the ranks that split a layer were given different samples.",
                "Divide the data by world.data_rank and world.data_size, after calling wrap.",
                code="distributed.tensor_group_batch_mismatch",
            )

    once = model.register_forward_pre_hook(require_the_same_batch, with_kwargs=True)


def _resolve_plan(plan: Mapping[str, Any], model: nn.Module) -> Plan:
    """Check a user's plan, and replace the styles' names by the styles."""
    layers = [name for name, _ in model.named_modules()]
    for pattern in plan:
        if not fnmatch.filter(layers, pattern):
            raise BadInput(
                f"tensor_plan names {pattern}, which is no layer.",
                suggest(pattern, layers),
                code="distributed.no_such_layer",
            )
    for style in plan.values():
        if isinstance(style, str) and style not in STYLES:
            raise BadInput(
                f"{style} is not a way to split a layer.",
                suggest(style, STYLES),
                code="distributed.unknown_parallel_style",
            )
    return {name: STYLES[s]() if isinstance(s, str) else s for name, s in plan.items()}


def _features(layer: nn.Module | None) -> tuple[int, int]:
    """Return a linear layer's numbers of inputs and outputs, or zeros for any other layer."""
    if type(layer) is nn.Linear:
        return layer.in_features, layer.out_features
    if layer is not None and type(layer).__name__ == "Conv1D":
        return layer.get_parameter("weight").shape[0], layer.get_parameter("weight").shape[1]
    return 0, 0


def _automatic_plan(model: nn.Module, ranks: int) -> Plan:
    """Plan to split feed-forward and attention blocks, so that each costs one all-reduce.

    Without any, each linear layer is split by itself and its output gathered, which is right for
    any model.
    """
    plan: Plan = {}
    for path, module in model.named_modules():
        layers = dict(module.named_children())
        prefix = f"{path}." if path else ""
        for widening, narrowing in FEED_FORWARD:
            width = _features(layers.get(narrowing))[0]
            if (
                width
                and width % ranks == 0
                and all(_features(layers.get(n))[1] == width for n in widening)
            ):
                linear = isinstance(layers[narrowing], nn.Linear)
                # Left distributed, whatever lies between the two is computed rightly or fails.
                for name in widening:
                    plan[prefix + name] = (
                        ColwiseParallel(use_local_output=False) if linear else _Transposed(True)
                    )
                plan[prefix + narrowing] = RowwiseParallel() if linear else _Transposed(False)
        if _is_plain_attention(module, layers, ranks):
            plan |= {prefix + name: ColwiseParallel() for name in ATTENTION[0]}
            plan[prefix + ATTENTION[1]] = RowwiseParallel()
    uses = count_uses(model)
    plan = plan or {
        path: ColwiseParallel(output_layouts=Replicate())
        for path, layer in model.named_modules()
        if type(layer) is nn.Linear
        and layer.out_features % ranks == 0
        and uses[id(layer.weight)] == 1
    }
    if not plan:
        raise BadInput(
            f"The model has no linear layer whose width divides by {ranks}, so fsdp-tp has nothing to split.",
            "Use the strategy fsdp.",
            code="distributed.no_splittable_layer",
        )
    return plan


def _is_plain_attention(module: nn.Module, layers: dict[str, nn.Module], ranks: int) -> bool:
    """Tell whether a module is attention of Llama's kind, which infers its heads from what the projections return."""
    head = getattr(module, "head_dim", 0)
    if set(layers) != {*ATTENTION[0], ATTENTION[1]} or not head or hasattr(module, "num_heads"):
        return False
    widths = [_features(layers[name])[1] for name in ATTENTION[0]]
    divisible = all(width and width % (head * ranks) == 0 for width in widths)
    return divisible and not list(module.parameters(recurse=False))
