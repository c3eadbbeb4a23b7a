"""Scores within each value of a column, and the slices in which a model has become worse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row

MIN_SHOWN = 10  # samples
MIN_FALL_OF_SHARE = 0.05  # A smaller fall in accuracy or F1 does not matter,
MIN_RISE_OF_ERROR = 0.2  # nor does a smaller relative rise of an error.

Members = Mapping[tuple[str, str], np.ndarray]  # by column and value, the indices of the rows


@dataclass(frozen=True)
class SliceScore:
    """A model's score on the samples that have one value in one column."""

    column: str
    value: str
    samples: int
    metric: str
    score: float
    champion: float | None = None
    is_worse: bool = False


def score_slices(problem: Problem, rows: Sequence[Row], members: Members) -> list[SliceScore]:
    """Score each slice that is large enough to show."""
    metric, values = problem.per_sample(rows)
    return [
        SliceScore(*name, len(some), metric, float(values[some].mean()))
        for name, some in members.items()
        if len(some) >= MIN_SHOWN
    ]


def compare_slices(
    problem: Problem,
    challenger: Sequence[Row],
    champion: Sequence[Row],
    members: Members,
    confidence: float,
    groups: Mapping[str, str],
) -> list[SliceScore]:
    """Score two models in each slice, and mark where the first is worse by an amount that matters.

    That takes a one-sided exact sign test over the samples, or over their groups, which for accuracy
    is McNemar's. Bonferroni's correction counts the slices that could reach significance (Tarone).
    """
    from scipy.special import betainc  # noqa: PLC0415 (start-up time)

    (metric, after), (_, before) = problem.per_sample(challenger), problem.per_sample(champion)
    is_error = lower_is_better(metric)
    falls = after - before if is_error else before - after
    names = [groups.get(row["id"]) or f" {number}" for number, row in enumerate(challenger)]
    units = np.unique(names, return_inverse=True)[1]
    tested = []
    for name, some in members.items():
        by_unit = np.bincount(units[some], falls[some])
        losses, wins = int(np.sum(by_unit > 0)), int(np.sum(by_unit < 0))
        scores = float(after[some].mean()), float(before[some].mean())
        margin = MIN_RISE_OF_ERROR * abs(scores[1]) if is_error else MIN_FALL_OF_SHARE
        p = float(betainc(losses, wins + 1, 0.5)) if falls[some].mean() > margin and losses else 1.0
        tested.append((SliceScore(*name, len(some), metric, *scores), p, 0.5 ** (losses + wins)))
    alpha, count = 1 - confidence, 1
    while sum(least <= alpha / count for _, _, least in tested) > count:
        count += 1
    marked = (replace(score, is_worse=p <= alpha / count) for score, p, _ in tested)
    return [score for score in marked if score.is_worse or score.samples >= MIN_SHOWN]
