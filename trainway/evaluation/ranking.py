"""Precision-recall and ROC curves, and the choice of a decision threshold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

USUAL_THRESHOLD = 0.5
POSITIVE_NAMES = ("1", "true", "yes", "y", "positive", "pos")


def positive_class(counts: Mapping[str, int], given: str | None = None) -> str:
    """Choose the positive class of two: the `given` one, one called like `yes`, or else the rarer."""
    wanted = (given.casefold(),) if given else POSITIVE_NAMES
    named = [name for name in counts if name.casefold() in wanted]
    return named[0] if named else min(sorted(counts, reverse=True), key=counts.__getitem__)


def average_precision(
    probability: np.ndarray, is_positive: np.ndarray
) -> Callable[[np.ndarray], float]:
    """Build a function from the samples' weights to the average precision."""
    ranks = np.unique(-probability, return_inverse=True)[1]

    def score(weights: np.ndarray) -> float:
        positives, chosen = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights)
        precision = positives.cumsum() / chosen.cumsum().clip(1e-12)
        return float(positives @ precision / positives.sum()) if positives.any() else 0.0

    return score


class Curve(NamedTuple):
    """The precision, recall and false positive rate with each distinct probability as the threshold."""

    probability: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    false_positive_rate: np.ndarray


def curve(probability: np.ndarray, is_positive: np.ndarray) -> Curve:
    values, ranks = np.unique(-probability, return_inverse=True)
    hits, chosen = np.bincount(ranks, is_positive).cumsum(), np.bincount(ranks).cumsum()
    misses = chosen - hits
    return Curve(-values, hits / chosen, hits / max(hits[-1], 1), misses / max(misses[-1], 1))


def choose_threshold(
    probability: np.ndarray, is_positive: np.ndarray, precision: float | None, recall: float | None
) -> tuple[float, bool]:
    """Choose the threshold for a `precision` or a `recall`, or else for the best F1.

    Return it, and whether it reaches that goal.

    It lies halfway to the next lower probability. Without a positive sample, it is the usual
    one.
    """
    if not is_positive.any():
        return USUAL_THRESHOLD, False
    found = curve(probability.astype(float), is_positive)
    is_reached = not precision or bool((found.precision >= precision).any())
    if recall:
        merit = found.precision * (found.recall >= recall)
    elif precision:
        merit = found.recall * (found.precision >= precision) if is_reached else found.precision
    else:
        merit = found.precision * found.recall / (found.precision + found.recall).clip(1e-12)
    best = int(merit.argmax())
    return float(np.append(found.probability, 0)[best : best + 2].mean()), is_reached
