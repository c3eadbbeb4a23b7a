"""Which samples each step takes, and which rank computes them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from training.recipe import Piece


def steps_per_epoch(samples: int, batch_size: int) -> int:
    return -(-samples // batch_size)


def epoch_batches(samples: np.ndarray, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """Every sample once, in an order that depends only on the seed and the epoch."""
    return in_batches(np.random.default_rng([seed, epoch]).permutation(samples), batch_size)


def in_batches(order: np.ndarray, batch_size: int) -> list[np.ndarray]:
    batches = np.split(order, range(batch_size, len(order), batch_size))
    if len(batches) > 1 and len(batches[-1]) < batch_size // 2:
        # A step on a handful of samples is noise, so the last two share theirs.
        batches[-2:] = np.array_split(np.concatenate(batches[-2:]), 2)
    return batches


def pieces(
    batch: np.ndarray, epoch: int, step: int, rank: int, ranks: int, accumulation: int
) -> Iterator[Piece]:
    """This rank's share of a batch.

    Every rank must run each forward pass, and batch norm needs two samples, so a smaller piece
    is padded with samples that count for nothing.
    """
    share = np.array_split(np.arange(len(batch)), ranks)[rank]
    for own in np.array_split(share, accumulation):
        after = own[-1] + 1 if len(own) else 0
        padding = (after + np.arange(max(0, 2 - len(own)))) % len(batch)
        counts = np.concatenate([np.ones(len(own)), np.zeros(len(padding))]).astype(np.float32)
        yield Piece(epoch, step, batch, np.concatenate([own, padding]), counts)
