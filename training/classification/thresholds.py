"""Choosing decision thresholds, on samples that are neither learnt from nor reported on."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trainway.evaluation.problems import MISSED_THRESHOLD, Supervised
from trainway.evaluation.problems import choose_thresholds as choose_by_class
from trainway.models.config import ModelConfig
from trainway.spec.model import Threshold

MAX_LISTED = 10


def choose_thresholds(
    problem: Supervised,
    goal: Threshold,
    labels: np.ndarray,
    probabilities: np.ndarray,
    log: Callable[[str], None],
) -> ModelConfig:
    """Choose and log the thresholds that reach `goal`, and return their entry for `model.json`."""
    chosen, missed = choose_by_class(problem, labels, probabilities, goal.precision, goal.recall)
    listed = ", ".join(f"{name} {value:.3f}" for name, value in list(chosen.items())[:MAX_LISTED])
    log(f"Thresholds, from {len(labels):,} validation samples: {listed}.")
    if missed:
        log(
            f"Warning: {MISSED_THRESHOLD} for {', '.join(missed[:MAX_LISTED])}. "
            "Each has its most precise one, or 0.5 if no validation sample has that label."
        )
    return {"thresholds": chosen}
