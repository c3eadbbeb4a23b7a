"""Loading a user's dataset in worker processes, beside a `DataLoader` with as many."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from benchmarks.speed.augmenting import image_folder
from benchmarks.speed.measuring import BATCH, Bench, Row
from training.engine import batches
from training.engine.loader_workers import Loader
from training.engine.task import Batch, MicroBatch
from trainway.core.parallel import usable_cores
from trainway.distributed.checkpoints.sampler import load_seeded
from trainway.runtime import order

SIZE, IMAGES = 128, 4096


def _through_trainway(dataset: Dataset[object], workers: int) -> Iterable[object]:
    def load(micro_batch: MicroBatch) -> Batch:
        return {
            "pair": default_collate(load_seeded(dataset.__getitem__, micro_batch.samples, 0, 1))
        }

    shuffled = order.epoch_batches(np.arange(IMAGES), BATCH, 0, 1)
    steps = (list(batches.micro_batches(batch, 1, 0, 0, 1, 1)) for batch in shuffled)
    return Loader(workers, workers, False, 1, print).load(load, steps)


def _rate(epoch: Iterable[object]) -> float:
    started = time.perf_counter()
    return sum(BATCH for _ in epoch) / (time.perf_counter() - started)


def workers(bench: Bench) -> Iterator[Row]:
    dataset = torch.utils.data.Subset(image_folder(Path(bench.images), SIZE), range(IMAGES))
    for count in dict.fromkeys([1, usable_cores()]):
        ours, theirs = bench.in_turns(
            trainway=lambda n=count: _rate(_through_trainway(dataset, n)),  # type: ignore[misc]
            loader=lambda n=count: _rate(DataLoader(dataset, BATCH, shuffle=True, num_workers=n)),  # type: ignore[misc]
        ).values()
        yield Row(f"A user's dataset in {count} workers, images/s", ours, theirs, at_least=1)
