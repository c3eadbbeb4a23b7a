"""Prefetching each step's batches to the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from training.engine.task import Batch, MicroBatch
from trainway.core.parallel import in_threads

Step = list[tuple[MicroBatch, Batch]]
MAX_THREADS = 8  # each keeps two steps' batches in the device's memory


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Apply `change` to each tensor in a nest of dictionaries and lists, and return the new nest."""
    if isinstance(value, Mapping):
        return {name: map_tensors(change, part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [map_tensors(change, part) for part in value]
    return change(value) if torch.is_tensor(value) else value


def prefetch_steps(
    load: Callable[[MicroBatch], Batch],
    steps: Iterator[list[MicroBatch]],
    device: torch.device,
    threads: int,
) -> Iterator[Step]:
    """Yield each step's micro-batches with their loaded tensors.

    Threads load ahead of an accelerator. On CPUs they would fight the step for cores.
    """

    def load_step(micro_batches: list[MicroBatch]) -> Step:
        return [(micro_batch, load(micro_batch)) for micro_batch in micro_batches]

    if device.type == "cpu":
        return map(load_step, steps)
    threads = min(threads, MAX_THREADS)
    if device.type == "mps":  # which shares its memory, and has no streams
        return in_threads(load_step, steps, threads, ahead=2)
    return _copy_ahead(load_step, steps, device, threads)


def _copy_ahead(
    load_step: Callable[[list[MicroBatch]], Step],
    steps: Iterator[list[MicroBatch]],
    device: torch.device,
    threads: int,
) -> Iterator[Step]:
    """Copy steps from pinned memory on a side stream, so that copying overlaps earlier steps."""
    backend = getattr(torch, device.type)
    copying, computing = backend.Stream(device), backend.current_stream(device)

    def load_and_copy(micro_batches: list[MicroBatch]) -> tuple[Step, Any]:
        step = load_step(micro_batches)
        with backend.device(device), backend.stream(copying):  # a new thread begins on device 0
            for _, batch in step:
                batch |= map_tensors(
                    lambda one: one.pin_memory().to(device, non_blocking=True), batch
                )
            return step, copying.record_event()

    for step, copied in in_threads(load_and_copy, steps, threads, ahead=2):
        computing.wait_event(copied)
        for _, batch in step:
            # Or a tensor's memory could be reused while it is read.
            map_tensors(lambda tensor: tensor.record_stream(computing), batch)
        yield step
