"""Choosing ranks and threads for the machines at hand."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from trainway.core.errors import BadInput
from trainway.runtime.device_mesh import mesh_shape
from trainway.runtime.job import Topology
from trainway.spec.model import Compute, Train

BYTES_PER_RANK = 400 * 2**20  # about what importing torch takes
MAX_AUTO_CPU_RANKS = 4
MIN_AUTO_SHARE = 16  # samples of a batch per rank; batch norm suffers below this
USUAL_THREADS_PER_RANK = 16


@dataclass(frozen=True)
class Node:
    """The cores, bytes of memory and accelerators that a job has on one machine."""

    cores: int
    memory: int
    device: str = "cpu"
    devices: int = 0
    problem: str = ""  # why torch cannot use the node's NVIDIA card
    is_shared: bool = False  # A job takes a part of it, and others the rest.
    copies: int = 1  # how many such machines the target has, where it knows
    busy_devices: int = 0  # how many of its devices other jobs and programs have now

    def require_usable(self) -> Node:
        """Return the node, or raise `BadInput` if it has a card that torch cannot use."""
        if self.problem:
            raise BadInput(
                f"This machine has an NVIDIA GPU that torch cannot use. {self.problem}",
                "Install a build of torch that suits the card and its driver, which `nvidia-smi` "
                "shows. To do without the GPU, set compute.device=cpu, or for a script TORCH_DEVICE=cpu.",
                code="target.unusable_gpu",
            )
        return self


def choose(
    compute: Compute,
    train: Train,
    node: Node,
    several_cpu_ranks: bool = True,
    threads_per_rank: int = USUAL_THREADS_PER_RANK,
    earlier: Topology | None = None,
    samples_per_device: int | None = None,
) -> tuple[Topology, list[str]]:
    """Choose a job's topology, and return it with any warnings.

    Args:
        compute: What the spec asks for.
        train: Its batch and strategy.
        node: One of the target's machines.
        several_cpu_ranks: Without it, `auto` is one process on CPUs.
        threads_per_rank: How many threads one rank of this model can keep busy.
        earlier: A resumed run's topology, which `auto` keeps while it fits.
        samples_per_device: The least share of a batch for which `auto` takes an accelerator.
            Without it, `auto` takes them all.
    """
    if compute.device != "cpu":
        node.require_usable()
    device = node.device if compute.device == "auto" else compute.device
    if device not in ("cpu", node.device):
        raise BadInput(
            f"compute.device is {device}, but torch sees no such device here.",
            "Check the driver and torch's build, or set compute.device=auto.",
            code="target.device_unavailable",
        )
    if earlier and earlier.device == device == "cpu":
        compute = _with_layout_of(earlier, compute, train, node)
    ranks, notes = compute.processes_per_node, []
    if ranks == "auto":
        on_cpu = _auto_cpu_ranks(compute, train, node, threads_per_rank) if several_cpu_ranks else 1
        ranks = on_cpu
        if device != "cpu":
            offered = node
            if not can_take_fewer_gpus(compute, train):  # So it plans for those that are free.
                offered = replace(node, devices=node.devices - node.busy_devices or node.devices)
            ranks = _auto_devices(compute, train, offered, samples_per_device)
            if earlier and earlier.device != "cpu" and earlier.processes_per_node <= node.devices:
                ranks = max(ranks, earlier.processes_per_node)
            if ranks < offered.devices:
                notes.append(
                    f"A batch of {train.batch_size} feeds only {ranks} of a node's {node.devices} "
                    "devices. Raise train.batch_size, or set compute.processes_per_node."
                )
    if device != "cpu" and ranks > node.devices:
        raise BadInput(
            f"compute.processes_per_node is {ranks}, "
            f"but a node has {node.devices} {device} {'device' if node.devices == 1 else 'devices'}.",
            "Lower it, or set compute.device=cpu.",
            code="target.too_few_devices",
        )
    # On a machine that others use too, each device comes with its share of the cores.
    shares = node.devices if node.is_shared and device != "cpu" else ranks
    threads = max(1, node.cores // shares) if compute.threads == "auto" else compute.threads
    topology = Topology(compute.nodes, ranks, threads, device)
    native = {"nccl": "cuda", "xccl": "xpu"}.get(compute.backend, device)
    if native != device:
        raise BadInput(
            f"compute.backend is {compute.backend}, which does not run on {device}.",
            code="distributed.backend_device_mismatch",
        )
    return topology, notes + _check_fit(topology, train, node)


def cpu_layouts(compute: Compute, train: Train, node: Node) -> list[Topology]:
    """List the ways to divide a node's cores that `auto` may choose from, with the fewest ranks first."""
    most = _auto_cpu_ranks(compute, train, node, threads_per_rank=1)
    counts = (ranks for ranks in range(1, most + 1) if node.cores % ranks == 0)
    return [Topology(1, ranks, node.cores // ranks) for ranks in counts]


def can_take_fewer_gpus(compute: Compute, train: Train) -> bool:
    """Tell whether training may start on fewer GPUs than were chosen for it.

    A sharded model needs their memory, and a batch for each process would change the global one.
    """
    is_open = compute.processes_per_node == "auto"
    return is_open and train.strategy == "ddp" and not train.batch_size_per_process


def _with_layout_of(earlier: Topology, compute: Compute, train: Train, node: Node) -> Compute:
    """Keep a resumed run's ranks and threads, if the spec and the node allow it.

    Other ranks or threads would sum in another order, and give batch norm other samples.
    """
    layout = {"processes_per_node": earlier.processes_per_node, "threads": earlier.threads}
    is_open = all(getattr(compute, key) in ("auto", value) for key, value in layout.items())
    fits = earlier.processes_per_node * earlier.threads <= node.cores
    newly_sharded = train.strategy != "ddp" and earlier.ranks == 1
    keeps = is_open and fits and earlier.nodes == compute.nodes and not newly_sharded
    return compute.model_copy(update=layout) if keeps else compute


def _auto_devices(compute: Compute, train: Train, node: Node, samples: int | None) -> int:
    """Choose as many of a node's accelerators as the batch can feed."""
    if samples is None or train.batch_size_per_process:
        return node.devices
    if train.strategy != "ddp":  # It is there for the devices' memory.
        samples = 1

    def is_fed(ranks: int) -> bool:
        try:
            mesh_shape(
                train.strategy, ranks * compute.nodes, ranks, train.shard_size, train.tensor_size
            )
        except BadInput:
            return False
        return train.batch_size >= samples * train.accumulation * _readers(
            train, ranks * compute.nodes
        )

    return max(
        filter(is_fed, range(1, node.devices + 1)),
        default=1 if train.strategy == "ddp" else node.devices,
    )


def _auto_cpu_ranks(compute: Compute, train: Train, node: Node, threads_per_rank: int) -> int:
    """Choose as few CPU ranks as keep the cores busy.

    Each repeats the optimizer's work and sends its gradients.
    """
    by_cores = node.cores // (1 if compute.threads == "auto" else compute.threads)
    most = min(MAX_AUTO_CPU_RANKS, by_cores, node.memory // (4 * BYTES_PER_RANK))
    # Someone who shards, or gives each rank a batch, means several ranks.
    if train.strategy == "ddp" and not train.batch_size_per_process:
        most = min(most, train.batch_size // (MIN_AUTO_SHARE * compute.nodes))
        if compute.threads == "auto":
            most = min(most, math.ceil(node.cores / threads_per_rank))
    return max((n for n in range(1, most + 1) if by_cores % n == 0), default=1)


def _check_fit(topology: Topology, train: Train, node: Node) -> list[str]:
    """Raise `BadInput` if the topology does not fit the node or the batch, and return any warnings."""
    ranks, wanted = topology.processes_per_node, topology.processes_per_node * topology.threads
    asked = f"{ranks} processes of {topology.threads} threads"
    # A little sharing of cores is allowed, since it is how people try out distributed code.
    if wanted > max(4, 2 * node.cores):
        raise BadInput(
            f"{asked} cannot fit on {node.cores} usable cores.",
            "Lower compute.processes_per_node or compute.threads, or set them to auto.",
            code="target.too_few_cores",
        )
    if ranks * BYTES_PER_RANK > node.memory:
        raise BadInput(
            f"{ranks} processes cannot fit in {node.memory / 2**30:.1f} GiB of memory.",
            "Lower compute.processes_per_node.",
            code="target.too_little_memory",
        )
    mesh_shape(train.strategy, topology.ranks, ranks, train.shard_size, train.tensor_size)
    batch_size, _ = global_batch(train, topology.ranks)
    if batch_size < _readers(train, topology.ranks) * train.accumulation:
        raise BadInput(
            f"A batch of {batch_size} cannot be shared by {topology.ranks} ranks "
            f"with train.accumulation={train.accumulation}.",
            "Raise train.batch_size, which counts all ranks together.",
            code="distributed.batch_too_small",
        )
    return [f"{asked} share {node.cores} cores, which is slow."] if wanted > node.cores else []


def _readers(train: Train, ranks: int) -> int:
    """Count the shares that a batch is divided into. Ranks that split a layer read the same one."""
    return max(1, ranks // (train.tensor_size or 2)) if train.strategy == "fsdp-tp" else ranks


def global_batch(train: Train, ranks: int) -> tuple[int, float]:
    """Return the samples per optimizer step, and the peak learning rate."""
    if train.batch_size_per_process is None:
        return train.batch_size, train.lr
    ranks = _readers(train, ranks)
    return train.batch_size_per_process * ranks, train.lr * ranks**train.lr_scaling
