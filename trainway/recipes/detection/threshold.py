"""Choosing the least score of the boxes that a detector gives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trainway.recipes.detection.average_precision import ImageResult, rank_by_class
from trainway.recipes.detection.inference import MIN_SCORE

USUAL_THRESHOLD = 0.5  # where validation data is not asked, or has nothing to tell


def choose_threshold(
    results: Sequence[ImageResult], precision: float | None = None, recall: float | None = None
) -> tuple[float, bool]:
    """Choose one threshold for all classes, and tell whether it reaches the goal.

    A box is right at an IoU of 0.5. The threshold has the most recall at the given `precision`, or
    the most precision at the given `recall`. Without a goal, or if none reaches it, it has the best F1.
    """
    rankings = rank_by_class(results, most=None).values()
    if not any(one.hits.any() for one in rankings):
        return USUAL_THRESHOLD, not (precision or recall)
    scores = np.concatenate([one.scores[one.counted[0]] for one in rankings])
    hits = np.concatenate([one.hits[0][one.counted[0]] for one in rankings])
    order, objects = np.argsort(-scores, kind="stable"), sum(one.objects.sum() for one in rankings)
    scores, right, tried = scores[order], np.cumsum(hits[order]), np.arange(1, len(order) + 1)
    below = np.append(scores[1:], min(MIN_SCORE, scores[-1]) - 1e-6)
    can_cut = scores > below
    reaches = can_cut & (right / tried >= (precision or 0)) & (right / objects >= (recall or 0))
    merit = right / (tried + objects)
    if reaches.any() and (precision or recall):
        merit = right if precision else right / tried
    best = np.where(reaches if reaches.any() else can_cut, merit, -1).argmax()
    return float((scores[best] + below[best]) / 2), bool(reaches.any())
