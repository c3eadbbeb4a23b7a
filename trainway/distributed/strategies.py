"""How ranks share a model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from trainway.core.errors import BadInput, suggest
from trainway.distributed import cpu_convolutions, placing
from trainway.distributed import world as worlds
from trainway.distributed.world import World
from trainway.runtime.device_mesh import mesh_shape

PRECISIONS = ("fp32", "bf16")
CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


class _Forward:
    """A model's forward pass, in bf16 or compiled, with its weights' names unchanged.

    A closure would tie a deep copy to the original's weights, and `Module.compile` skips a `Sequential`.
    """

    def __init__(self, forward: Any, device: str, bf16: bool, compile: bool) -> None:
        self.__wrapped__, self.settings = forward, (device, bf16, compile)
        self.run = torch.compile(forward) if compile else forward

    def __reduce__(self) -> Any:
        return type(self), (self.__wrapped__, *self.settings)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        device, bf16, _ = self.settings
        with torch.autocast(device, torch.bfloat16) if bf16 else nullcontext():
            return self.run(*args, **kwargs)


def wrap(
    model: nn.Module,
    strategy: str = "ddp",
    *,
    shard_size: int | None = None,
    tensor_size: int | None = None,
    tensor_plan: Mapping[str, Any] | None = None,
    reshard_after_forward: bool = True,
    precision: str = "fp32",
    frozen_in_bf16: bool = False,
    compile: bool = False,
    world: World | None = None,
) -> nn.Module:
    """Move a model to this rank's device, give it rank 0's weights, and parallelize it.

    Every rank must call it. Make the optimizer afterwards. The sharded strategies move one block at
    a time, so the model need not fit the device.

    Args:
        model: It is changed in place. Under a sharded strategy only rank 0's values are read, so
            the other ranks may build it on the `meta` device.
        strategy: `ddp`, `fsdp`, `hsdp` or `fsdp-tp`.
        shard_size: For `hsdp`, the number of ranks that share one replica.
        tensor_size: For `fsdp-tp`, the number of ranks that split each layer. They must read the
            same samples: divide the data by `world.data_rank` and `world.data_size`.
        tensor_plan: For `fsdp-tp`, `colwise`, `rowwise` or a `ParallelStyle` by layer name.
            Default: chosen by the layers' usual names.
        reshard_after_forward: Whether FSDP frees the gathered weights after the forward pass.
        precision: `fp32`, or `bf16` for autocast with weights in fp32.
        frozen_in_bf16: With `bf16`, whether frozen linear layers keep their weights in bf16. That
            halves their memory and changes no output, but `full_state_dict` returns them rounded.
        compile: Whether the forward pass goes through `torch.compile`.
        world: Default: the one from `setup`.

    Returns:
        The module to train.

    Raises:
        BadInput: If a setting is unknown, or does not suit the ranks, backend or model.
    """
    world = world or worlds.current()
    shape = mesh_shape(strategy, world.size, world.local_size, shard_size, tensor_size)
    if precision not in PRECISIONS:
        raise BadInput(
            f"{precision} is not a precision.",
            suggest(precision, PRECISIONS),
            code="distributed.unknown_precision",
        )
    rounds = frozen_in_bf16 and precision == "bf16"
    in_bf16 = placing.frozen_linear_layers(model) if rounds else set()
    world.tensor_size = 1
    if precision == "bf16" and world.device.type == "cpu":
        cpu_convolutions.keep_small_maps_in_fp32(model)
    if precision == "bf16" or compile:
        model.forward = _Forward(model.forward, world.device.type, precision == "bf16", compile)
    if world.size > 1 and strategy != "ddp":
        _shard(model, world, shape, tensor_plan, reshard_after_forward, precision, in_bf16)
        return model
    for layer in in_bf16:
        rounded = layer.get_parameter("weight").to(world.device, torch.bfloat16)
        layer.weight = nn.Parameter(rounded, requires_grad=False)
    model = model.to(world.device)
    if world.size > 1:
        # Without this flag DDP reorders its buckets after the first step, and with them the order
        # of summing. A resumed run would then round differently from an undisturbed one.
        model = nn.parallel.DistributedDataParallel(
            model, find_unused_parameters=True, gradient_as_bucket_view=True
        )
    return model


def _shard(
    model: nn.Module,
    world: World,
    shape: dict[str, int],
    tensor_plan: Mapping[str, Any] | None,
    reshard: bool,
    precision: str,
    in_bf16: Collection[nn.Module] = (),
) -> None:
    """Apply FSDP to the model in place, after tensor parallelism if the mesh has that dimension."""
    from torch.distributed.device_mesh import init_device_mesh  # noqa: PLC0415 (start-up time)
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # noqa: PLC0415 (start-up time)

    if world.backend == "mpi" and not dist.is_mpi_available():
        raise BadInput(
            "Over mpi4py, only the strategy ddp works.",
            "Use the backend gloo or nccl.",
            code="distributed.unsupported_over_mpi",
        )
    for name, parameter in model.named_parameters():
        if not parameter.ndim:
            raise BadInput(
                f"{name} is a scalar, which cannot be sharded.",
                "Give it the shape (1,).",
                code="distributed.scalar_parameter",
            )
    mesh = init_device_mesh(world.device.type, (*shape.values(),), mesh_dim_names=(*shape,))
    world.tensor_size, splitter = shape.get("tensor", 1), None
    if world.tensor_size > 1:
        from trainway.distributed.tensor_parallel import Splitter  # noqa: PLC0415 (start-up time)

        splitter = Splitter(model, mesh["tensor"], tensor_plan, world)
    if "tensor" in shape:
        mesh = mesh["shard"]
    # Gathering weights in bf16 halves the traffic, but batch norm needs its own in fp32.
    halved = precision == "bf16" and not any(hasattr(m, "running_mean") for m in model.modules())
    policy = (
        MixedPrecisionPolicy(torch.bfloat16, torch.float32) if halved else MixedPrecisionPolicy()
    )
    uses = placing.count_uses(model)
    # Tied weights stay with the root, which all their users lie under.
    blocks = [one for one in _blocks(model) if {uses[id(p)] for p in one.parameters()} == {1}]
    placing.place_buffers(model, world)
    done: set[nn.Module] = set()
    for unit in (*blocks, model):
        layers = [layer for layer in unit.modules() if layer not in done]
        placing.place_parameters(layers, world, in_bf16)
        if splitter:
            splitter.split(layers)
        fully_shard(unit, mesh=mesh, reshard_after_forward=reshard, mp_policy=policy)
        done.update(layers)
    model.to(world.device)  # for the modules that move further tensors of their own
    if splitter:
        splitter.keep_ranks_alike()


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the units whose weights are gathered one at a time: the members of the outermost lists."""
    for child in module.children():
        if isinstance(module, CONTAINERS) and not isinstance(child, CONTAINERS):
            if type(child).forward is not nn.Module.forward:
                yield child
        else:
            yield from _blocks(child)


def unwrap(model: nn.Module) -> nn.Module:
    """Return the module inside a DDP wrapper, or else the model itself."""
    return model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model


def _full_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


@torch.no_grad()
def full_state_dict(model: nn.Module, frozen: bool = True) -> dict[str, torch.Tensor]:
    """Gather a model's weights, under any strategy. Every rank must call it.

    Args:
        model: The result of `wrap`, or a plain module.
        frozen: False leaves out the parameters that do not train.

    Returns:
        On rank 0, a copy on the CPU that the unwrapped model can load. On the others, `{}`.
    """
    keeps = not dist.is_initialized() or dist.get_rank() == 0
    weights = {}
    parameters = unwrap(model).named_parameters(remove_duplicate=False)
    left_out = (
        set() if frozen else {name for name, weight in parameters if not weight.requires_grad}
    )
    for name, tensor in unwrap(model).state_dict().items():
        if name in left_out:
            continue
        whole = _full_tensor(tensor)
        if keeps:
            weights[name] = whole.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return weights


@torch.no_grad()
def clip_grad_norm(model: nn.Module, max_norm: float) -> torch.Tensor:
    """Clip the gradients like torch's `clip_grad_norm_`, which fails under `fsdp-tp`.

    Args:
        model: The result of `wrap`, after the backward pass. Every rank must call this.
        max_norm: The limit for the L2 norm of all gradients together.

    Returns:
        That norm before clipping.
    """
    by_mesh: dict[object, list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.grad is not None:
            by_mesh.setdefault(getattr(parameter, "device_mesh", None), []).append(parameter)
    gradients = ([p.grad for p in group if p.grad is not None] for group in by_mesh.values())
    norm = torch.stack([_full_tensor(nn.utils.get_total_norm(group)) for group in gradients]).norm()
    for group in by_mesh.values():
        nn.utils.clip_grads_with_norm_(group, max_norm, norm)
    return norm
