"""Times a few training steps with each way of dividing this machine's cores into ranks and threads."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from training.engine.loop import Trainer
from training.engine.task import load_task
from training.programs.entry import keep_freed_memory
from trainway.distributed.world import cleanup, setup
from trainway.runtime.hooks import loopback
from trainway.runtime.launch import network, rendezvous
from trainway.runtime.placement import Placement
from trainway.runtime.replies import LayoutTime, reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec

WARM_UP_STEPS, MIN_STEPS, SECONDS = 3, 5, 0.7  # for each layout


def time_layouts(spec: Tree, inputs: dict[str, str], layouts: list[list[int]]) -> list[LayoutTime]:
    """Time the spec's steps with each pair of ranks and threads. Nothing is saved."""
    times = []
    for ranks, threads in layouts:
        os.environ.update(MASTER_ADDR=network.LOOPBACK, MASTER_PORT=str(rendezvous.unused_port()))
        os.environ[loopback.VARIABLE] = "1"
        with ProcessPoolExecutor(ranks, multiprocessing.get_context("fork")) as pool:
            places = (Placement("torch", rank, ranks, rank, ranks) for rank in range(ranks))
            futures = [pool.submit(_time_rank, spec, inputs, place, threads) for place in places]
            times.append(max((one.result() for one in futures), key=lambda one: one["waiting"]))
    return times


def _time_rank(tree: Tree, inputs: dict[str, str], place: Placement, threads: int) -> LayoutTime:
    os.environ.update(place.variables())
    keep_freed_memory()
    torch.set_num_threads(threads)
    spec = Spec.model_validate(tree)
    world = setup(spec.train.seed, "cpu", "gloo", timeout=60)
    task = load_task(spec, {name: Path(path) for name, path in inputs.items()})
    steps = Trainer(task, spec.train, world, threads).repeat_first_epoch()
    *_, warm = itertools.islice(steps, WARM_UP_STEPS)
    count = world.broadcast(max(MIN_STEPS, int(SECONDS / warm)))
    waited = _seconds_without_a_core()
    began, seconds = time.perf_counter(), list(itertools.islice(steps, count))
    waiting = (_seconds_without_a_core() - waited) / (time.perf_counter() - began)
    cleanup()
    return {"seconds": statistics.median(seconds), "waiting": waiting}


def _seconds_without_a_core() -> float:
    """Return how long this thread has been ready to run while others had the cores, where Linux says."""
    file = Path("/proc/thread-self/schedstat")
    return int(file.read_text().split()[1]) / 1e9 if file.exists() else 0


if __name__ == "__main__":
    reply_to_call(time_layouts)
