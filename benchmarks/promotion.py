"""How often a simulated challenger is promoted: `python -m benchmarks.promotion`.

Both models are drawn afresh for each trial. They find the same samples hard, as real ones do.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from trainway.evaluation import paired
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.problems import MultiClass, Regression

CONFIDENCE = 0.95
CASES = [
    ("accuracy", 50, 2000),
    ("accuracy", 1000, 2000),
    ("macro_f1", 200, 400),
    ("loss", 30, 400),
    ("rmse", 200, 400),
]


def results(
    random: np.random.Generator, metric: str, count: int, edge: float
) -> list[list[dict[str, Any]]]:
    """The rows of a challenger, whose noise is less by the share `edge`, and of a champion."""
    labels, shared, both = random.integers(0, 3, count), random.normal(size=count), []
    for scale in (1 - edge, 1):
        errors = (shared + random.normal(size=count)) * scale
        said = (labels + (np.abs(errors) > 1.5) * random.integers(1, 3, count)) % 3
        pairs = (
            zip(labels * 1.0, labels + errors, strict=True)
            if metric == "rmse"
            else zip(map(str, labels), map(str, said), strict=True)
        )
        both.append(
            [
                {
                    "id": number,
                    "label": label,
                    "prediction": prediction,
                    "loss": errors[number] ** 2,
                }
                for number, (label, prediction) in enumerate(pairs)
            ]
        )
    return both


def share_promoted(metric: str, count: int, trials: int, edge: float = 0) -> float:
    random = np.random.default_rng(0)
    problem = Regression() if metric == "rmse" else MultiClass()
    tests = (
        paired.compare(
            problem,
            *results(random, metric, count, edge),
            metric,
            lower_is_better(metric),
            CONFIDENCE,
        )
        for _ in range(trials)
    )
    return sum(bool(test and test["shown"]) for test in tests) / trials


if __name__ == "__main__":
    for metric, count, trials in CASES:
        equal, better = (
            share_promoted(metric, count, trials),
            share_promoted(metric, count, 100, 0.25),
        )
        print(
            f"{metric} on {count} samples: {equal:.1%} of {trials} equal, {better:.0%} of 100 better",
            flush=True,
        )
