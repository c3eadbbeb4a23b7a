"""Which samples each step takes. It depends on the seed and the epoch, and never on the ranks."""

from __future__ import annotations

import numpy as np

BATCHES_PER_GROUP = 16  # More would pad less, and mix the samples less.


def steps_per_epoch(samples: int, batch_size: int) -> int:
    return -(-samples // batch_size)


def epoch_batches(samples: np.ndarray, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """Shuffle the samples for an epoch, and split them into batches that hold each sample once."""
    return in_batches(np.random.default_rng([seed, epoch]).permutation(samples), batch_size)


def grouped_by_length(
    batches: list[np.ndarray], lengths: np.ndarray, seed: int, epoch: int
) -> list[np.ndarray]:
    """Regroup the samples into batches of the same sizes, each with samples of similar length."""
    random, grouped = np.random.default_rng([seed, epoch, 1]), []
    for first in range(0, len(batches), BATCHES_PER_GROUP):
        group = batches[first : first + BATCHES_PER_GROUP]
        samples = np.concatenate(group)
        by_length = samples[np.argsort(lengths[samples], kind="stable")]
        parts = np.split(by_length, np.cumsum([len(batch) for batch in group[:-1]], dtype=int))
        grouped += [parts[number] for number in random.permutation(len(parts))]
    return grouped


def in_batches(order: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Split samples into batches. A very short last batch is evened out with the one before it."""
    batches = np.split(order, range(batch_size, len(order), batch_size))
    if len(batches) > 1 and len(batches[-1]) < batch_size // 2:
        # A step on a handful of samples is noise, so the last two share theirs.
        batches[-2:] = np.array_split(np.concatenate(batches[-2:]), 2)
    return batches
