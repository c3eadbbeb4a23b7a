"""Replaying a whole training step as one CUDA graph, which spares launching its kernels one by one.

A graph repeats the kernels that it has captured, on the same memory, and runs no Python. So each
shape of batch gets a graph of its own, and whatever changes between steps is copied into its inputs.
"""

from __future__ import annotations

import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from training.engine.moving import map_tensors
from trainway.distributed.world import World
from trainway.spec.model import Train

WARM_UP_STEPS = 3  # of each shape, which tune kernels and allocate. They are real steps.
MAX_GRAPHS = 16  # Further shapes run without one.

Totals = dict[str, torch.Tensor]
Compute = Callable[[Any], Totals]


class Cuda:
    """The calls to CUDA that warming up and capturing a graph need."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        # Graphs never run at once, so they share memory.
        self.pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def warming_up(self) -> Iterator[list[str]]:
        """Run the block on the stream that will capture.

        Afterwards, the yielded list holds the source lines that synchronised with the device.
        """
        usual = torch.cuda.current_stream()
        waits: list[str] = []
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "called a synchronizing")
            before = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield waits
            finally:
                torch.cuda.set_sync_debug_mode(before)
        usual.wait_stream(self.stream)
        waits += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchr" in str(w.message)]

    def capture(self, run: Callable[[], Totals]) -> tuple[Callable[[], None], Totals]:
        """Capture `run` as a graph, and return its replay function and its output tensors.

        Nothing is computed until the first replay, which fills those.
        """
        graph = torch.cuda.CUDAGraph()
        # The loader's threads and a checkpoint's go on copying meanwhile. The outer block brings
        # the usual stream back, should the capture fail.
        with (
            torch.cuda.stream(self.stream),
            torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"),
        ):
            totals = run()
        return graph.replay, totals


BACKENDS: dict[str, Callable[[torch.device], Any]] = {"cuda": Cuda}


def why_no_graphs(train: Train, world: World) -> str | None:
    """Return why this run cannot use CUDA graphs, or None if it can."""
    if world.device.type not in BACKENDS:
        return f"the device is {world.device.type}"
    if world.size > 1:
        return "several ranks exchange gradients in each step"
    if train.callbacks:
        return "a callback may change the model between steps"
    return None


class GraphedStep:
    """A step function that runs as a CUDA graph once its inputs' shapes have warmed up.

    If a step cannot be captured, `give_up` gets the reason, and `compute` runs eagerly from then
    on.
    """

    def __init__(
        self,
        compute: Compute,
        device: torch.device,
        optimizer: torch.optim.Optimizer,
        give_up: Callable[[str], None],
    ) -> None:
        self.compute, self.device, self.optimizer, self.give_up = (
            compute,
            device,
            optimizer,
            give_up,
        )
        self.backend = BACKENDS[device.type](device)
        self.graphs: dict[str, tuple[list[torch.Tensor], Callable[[], None], Totals]] = {}
        self.seen: Counter[str] = Counter()
        self.has_given_up = False
        self.replays = 0

    def __call__(self, inputs: Any) -> Totals:
        # Whatever is not a tensor is fixed in the graph, so it is a part of the key.
        key = repr(map_tensors(lambda tensor: (*tensor.shape, tensor.dtype), inputs))
        if key not in self.graphs and not self.has_given_up and len(self.graphs) < MAX_GRAPHS:
            self.seen[key] += 1
            if self.seen[key] <= WARM_UP_STEPS:
                return self._warm_up(inputs, is_last=self.seen[key] == WARM_UP_STEPS)
            self._capture(key, inputs)
        if key not in self.graphs:
            return self.compute(inputs)
        static, replay, totals = self.graphs[key]
        for place, tensor in zip(static, _tensors_in(inputs), strict=True):
            place.copy_(tensor, non_blocking=True)
        replay()
        self.replays += 1
        return {name: value.clone() for name, value in totals.items()}

    def _warm_up(self, inputs: Any, is_last: bool) -> Totals:
        before = _host_random_state()
        with self.backend.warming_up() as waits:
            totals = self.compute(inputs)
        if is_last and waits:
            self._give_up(f"the step waits for the device, at {waits[0]}")
        elif _host_random_state() != before:
            self._give_up("the step draws random numbers on the host")
        return totals

    def _capture(self, key: str, inputs: Any) -> None:
        static = map_tensors(lambda tensor: tensor.to(self.device, copy=True), inputs)
        try:
            replay, totals = self.backend.capture(lambda: self.compute(static))
        except RuntimeError as error:
            self.optimizer.zero_grad()
            self._give_up(f"capturing failed with {str(error).splitlines()[0].rstrip('.')}")
        else:
            self.graphs[key] = _tensors_in(static), replay, totals

    def _give_up(self, reason: str) -> None:
        self.has_given_up = True
        self.graphs.clear()
        self.give_up(reason)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


def _host_random_state() -> tuple[object, ...]:
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), bytes(keys), position, torch.get_rng_state().numpy().tobytes()  # type: ignore[arg-type]
