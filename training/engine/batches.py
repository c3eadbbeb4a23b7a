"""Dividing a global batch between ranks and steps of gradient accumulation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from training.engine.task import MicroBatch


def micro_batches(
    batch: np.ndarray,
    epoch: int,
    step: int,
    rank: int,
    ranks: int,
    accumulation: int,
    progress: float = 0,
) -> Iterator[MicroBatch]:
    """Yield this rank's share of a batch, as one micro-batch for each step of gradient accumulation.

    Every rank must run each forward pass, and batch norm needs two samples, so a smaller one
    is padded with samples of weight 0.
    """
    share = np.array_split(np.arange(len(batch)), ranks)[rank]
    for positions in np.array_split(share, accumulation):
        after = positions[-1] + 1 if len(positions) else 0
        padding = (after + np.arange(max(0, 2 - len(positions)))) % len(batch)
        counts = np.concatenate([np.ones(len(positions)), np.zeros(len(padding))]).astype(
            np.float32
        )
        yield MicroBatch(epoch, step, batch, np.concatenate([positions, padding]), counts, progress)
