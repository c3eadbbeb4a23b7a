"""Joining the other ranks, and talking to them."""

from __future__ import annotations

import atexit
import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trainway.core.errors import BadInput, suggest
from trainway.distributed import devices
from trainway.runtime import events, heartbeat, placement, rank_files
from trainway.runtime.hooks import loopback
from trainway.runtime.job import Job
from trainway.runtime.launch import mpi, network, rendezvous
from trainway.runtime.placement import Placement

Value = TypeVar("Value")
# gloo's threads free the last collective's tensors a moment after it returns. If Python has begun
# to shut down by then, the process aborts with "terminate called without an active exception".
SETTLE_SECONDS = 0.5
OPERATIONS = {"sum": "SUM", "mean": "SUM", "min": "MIN", "max": "MAX"}


@dataclass
class World:
    """This process's place among the ranks, and the collectives. `setup` returns it.

    Attributes:
        rank: From 0 to `size` - 1.
        local_rank: Its number on its node, from 0 to `local_size` - 1.
        size: The number of ranks on all nodes.
        device: The device that this rank computes on.
        local_size: The number of ranks on this node.
        backend: `gloo`, `nccl`, `xccl` or `mpi`.
    """

    rank: int
    local_rank: int
    size: int
    device: torch.device
    local_size: int = 1
    backend: str = "gloo"
    tensor_size: int = 1  # set by `wrap`: this many neighbouring ranks compute each batch together
    at_cleanup: list[Callable[[], object]] = field(default_factory=list, repr=False)

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    @property
    def data_rank(self) -> int:
        """The index of the share of the data that this rank reads."""
        return self.rank // self.tensor_size

    @property
    def data_size(self) -> int:
        """The number of shares that the data is divided into."""
        return self.size // self.tensor_size

    def barrier(self) -> None:
        """Wait until every rank has called it."""
        self.all_reduce(0)

    def broadcast(self, value: Value, source: int = 0) -> Value:
        """Return the source's value, on every rank.

        A tensor must have one shape on all, and is filled.
        """
        if self.size == 1:
            return value
        if isinstance(value, torch.Tensor):
            staged = value.detach().contiguous()
            dist.broadcast(staged, source)
            if self.rank != source:
                value.detach().copy_(staged)
            return value
        box = [value]
        dist.broadcast_object_list(box, source)
        return box[0]

    def all_reduce(self, value: Any, op: str = "sum") -> Any:
        """Compute the `sum`, `mean`, `min` or `max` over all ranks, as a new tensor or a number."""
        if op not in OPERATIONS:
            raise BadInput(
                f"{op} is not a reduction.",
                suggest(op, OPERATIONS),
                code="distributed.unknown_reduction",
            )
        if isinstance(value, torch.Tensor):
            result = value.detach().clone(memory_format=torch.contiguous_format)
        else:
            result = torch.tensor(value, dtype=torch.float64)  # one type, whatever each rank has
        if self.size > 1:
            dist.all_reduce(result, getattr(dist.ReduceOp, OPERATIONS[op]))
        result = result / self.size if op == "mean" else result
        if isinstance(value, int) and op != "mean" and result == result.round():
            return int(result)
        return result if isinstance(value, torch.Tensor) else result.tolist()

    def all_gather(self, value: Value) -> list[Value]:
        """Return every rank's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


_world: World | None = None


def setup(
    seed: int | None = None,
    device: str | None = None,
    backend: str | None = None,
    timeout: float = 1800,
) -> World:
    """Join the other ranks, if there are any. A process group that already exists is adopted.

    It works alone and under any launcher. A repeated call only seeds again.

    Args:
        seed: Python, NumPy and torch are seeded with this plus the rank. Default: no seeding.
        device: Like `cuda` or `cpu`. Default: `TORCH_DEVICE`, or else the best that there is.
        backend: `gloo`, `nccl`, `xccl` or `mpi`. Default: `TORCH_BACKEND`, or else the device's.
        timeout: The limit for each collective, in seconds.

    Returns:
        This process's `World`.

    Raises:
        BadInput: If the device or the backend is unknown or not available.
        TrainwayError: If the ranks cannot find each other.
    """
    global _world
    if _world is None:
        place = placement.detect()
        chosen = devices.choose_device(place, device)
        if chosen.index is not None:
            getattr(torch, chosen.type).set_device(chosen)
        backend = devices.choose_backend(chosen, backend)
        if not dist.is_initialized():
            _join(place, chosen, backend, timedelta(seconds=timeout))
        if place.size > 1 and dist.get_world_size() == 1:
            raise placement.alone_error(place.size, "its process group has one member")
        if place.launcher != "none":
            os.environ.update(place.variables())  # for the libraries that only know torchrun
        rank, size = dist.get_rank(), dist.get_world_size()
        _world = World(rank, place.local_rank, size, chosen, place.local_size, backend)
        if size > 1:
            atexit.register(time.sleep, SETTLE_SECONDS)
        attempt = events.attempt_folder()
        if attempt and (limit := Job.read(attempt.parents[1]).hang_seconds):
            heartbeat.start(rank_files.rank_folder(attempt), rank, limit, _collectives)
    if seed is not None:
        seed_all(seed + _world.rank)
    return _world


def _join(place: Placement, device: torch.device, backend: str, timeout: timedelta) -> None:
    """Initialize the default process group."""
    init = partial(dist.init_process_group, rank=place.rank, world_size=place.size, timeout=timeout)
    # With gloo beside the device's own backend, collectives on plain values never wait for a device.
    names = backend if backend in ("gloo", "mpi") else f"cpu:gloo,{device.type}:{backend}"
    if place.local_size == place.size and (
        loopback.VARIABLE in os.environ or "MASTER_ADDR" not in os.environ
    ):
        loopback.adapt(dist)
    elif place.local_size < place.size:
        os.environ.update(network.variables_for_node(os.environ))
    if backend == "mpi" and dist.is_mpi_available():
        dist.init_process_group("mpi", timeout=timeout)
    elif backend == "mpi":
        if mpi.communicator("The backend mpi").size != place.size:
            raise placement.alone_error(place.size, "MPI's world has another size")
        from trainway.distributed.mpi_group import NAME  # noqa: PLC0415 (optional package)

        init(NAME, store=dist.HashStore())
    elif place.size == 1:
        init(names, store=dist.HashStore())
    elif "MASTER_ADDR" in os.environ and "MASTER_PORT" in os.environ:
        init(names)
    else:
        init(names, store=_rendezvous_store(place, timeout))


def _rendezvous_store(place: Placement, timeout: timedelta) -> dist.Store:
    """Connect all ranks to one `TCPStore`.

    Rank 0 listens on a port that the system chooses, and tells the others.
    """
    comm = None
    if place.launcher == "mpi":
        with suppress(BadInput):
            comm = mpi.communicator("The rendezvous")
    if comm is not None and comm.size != place.size:
        raise placement.alone_error(place.size, f"MPI's world has {comm.size}")
    if comm is None and "AZ_BATCH_MASTER_NODE" in os.environ:
        host, _, port = os.environ["AZ_BATCH_MASTER_NODE"].rpartition(":")
        return dist.TCPStore(host, int(port), place.size, place.rank == 0, timeout)
    served_at = None
    if place.rank == 0:
        store = dist.TCPStore(rendezvous.advertised_host(place), 0, None, True, timeout, False)
        served_at = store.host, store.port
    file = None if comm is not None else rendezvous.file_for_this_launch(place)
    try:
        address = rendezvous.exchange_address(file, served_at) if file else comm.bcast(served_at)  # type: ignore[union-attr]
        if not served_at:
            store = dist.TCPStore(address[0], address[1], None, False, timeout)
        store.set(f"met/{place.rank}", "")
        store.wait([f"met/{rank}" for rank in range(place.size)])
    finally:
        if file and served_at:
            file.unlink(missing_ok=True)
    return store


def _collectives() -> int:
    """Count the collectives that this rank has entered, or return 0 where the backend does not count them."""
    try:
        return dist.group.WORLD._get_sequence_number_for_group()  # type: ignore[union-attr]
    except (RuntimeError, AttributeError):
        return 0


def seed_all(seed: int) -> None:
    """Seed the generators of Python, torch and NumPy."""
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):  # torch has imported it, if it is installed
        numpy.random.seed(seed % 2**32)


def current() -> World:
    """Return this process's world, and set it up first if there is none."""
    return _world or setup()


def barrier() -> None:
    """Wait until every rank has called this."""
    current().barrier()


def broadcast(value: Value, source: int = 0) -> Value:
    """Send one rank's value to all. Every rank must call it.

    Args:
        value: Anything that can be pickled. A tensor must have the same shape on every rank, and
            is filled in place.
        source: The rank whose value counts.

    Returns:
        The source's value.
    """
    return current().broadcast(value, source)


def all_reduce(value: Any, op: str = "sum") -> Any:
    """Combine a value over all ranks. Every rank must call it.

    Args:
        value: A tensor, a number or a list of numbers. It is not changed.
        op: `sum`, `mean`, `min` or `max`.

    Returns:
        The result, of the same kind as `value`.

    Raises:
        BadInput: If `op` is none of those.
    """
    return current().all_reduce(value, op)


def cleanup() -> None:
    """Finish any open `History` and `Checkpoint`, and destroy the process group.

    Every rank calls it at its end. It is safe to repeat.

    Raises:
        TrainwayError: If the last checkpoint could not be written.
    """
    global _world
    world, _world = _world, None
    if world:
        for finish in world.at_cleanup:
            finish()
    heartbeat.stop()
    if dist.is_initialized():
        dist.destroy_process_group()
