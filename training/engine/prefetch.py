"""Prefetching each step's batches to the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeVar

import torch

from training.engine import hardware
from training.engine.moving import map_tensors, to_device
from training.engine.task import Batch, MicroBatch
from trainway.core.parallel import in_threads

Step = list[tuple[MicroBatch, Batch]]
Load = Callable[[MicroBatch], Batch]
Item = TypeVar("Item")
MAX_THREADS = 8  # each keeps two steps' batches in the device's memory


def load_step(load: Load, micro_batches: list[MicroBatch]) -> Step:
    return [(micro_batch, load(micro_batch)) for micro_batch in micro_batches]


def prefetch_steps(
    load: Load, steps: Iterator[list[MicroBatch]], device: torch.device, threads: int
) -> Iterator[Step]:
    """Yield each step's micro-batches with their loaded tensors.

    Threads load ahead of an accelerator. On CPUs they would fight the step for cores.
    """
    if device.type == "cpu":
        return map(partial(load_step, load), steps)
    return _ahead(partial(load_step, load), steps, device, min(threads, MAX_THREADS))


def copy_steps(loaded: Iterator[Step], device: torch.device) -> Iterator[Step]:
    """Yield steps that are loaded elsewhere, copied to an accelerator ahead of their turn."""
    return loaded if device.type == "cpu" else _ahead(lambda step: step, loaded, device, 1)


@cache
def _copy_stream(device: torch.device) -> Any:
    """Make a device's one stream for copies. Each further one would cache memory of its own."""
    return torch.get_device_module(device).Stream(device)


def _ahead(
    load: Callable[[Item], Step], items: Iterator[Item], device: torch.device, threads: int
) -> Iterator[Step]:
    """Load steps on threads, and copy them from pinned memory on a side stream, beside earlier steps."""
    if hardware.is_mps(device):
        yield from in_threads(load, items, threads, ahead=2)
        return
    backend = torch.get_device_module(device)
    copying, computing = _copy_stream(device), backend.current_stream(device)

    def load_and_copy(item: Item) -> tuple[Step, Any]:
        step = load(item)
        with backend.device(device), backend.stream(copying):  # a new thread begins on device 0
            for _, batch in step:
                batch |= to_device(
                    map_tensors(lambda one: one.pin_memory() if one.is_cpu else one, batch), device
                )
            return step, copying.record_event()

    for step, copied in in_threads(load_and_copy, items, threads, ahead=2):
        computing.wait_event(copied)
        for _, batch in step:
            # Or a tensor's memory could be reused while it is read.
            map_tensors(lambda tensor: tensor.record_stream(computing), batch)
        yield step
