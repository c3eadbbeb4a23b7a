"""Paired tests of whether one model is better than another on the same samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row

MIN_RESAMPLES = 1000


class _Gain(TypedDict):
    """The observed gain."""

    gain: float
    confidence: float
    samples: int


class _Significance(TypedDict):
    """The gain's bounds, and whether the `test` has `shown` it."""

    test: str
    low: float
    high: float
    p: float
    shown: bool


class PairedResult(_Gain, _Significance):
    """The result of a paired test, which a run's record keeps as a `PairedTest`."""


def compare(
    problem: Problem,
    challenger: Sequence[Row],
    champion: Sequence[Row],
    metric: str,
    lower_is_better: bool,
    confidence: float,
    groups: Mapping[str, str] | None = None,
) -> PairedResult | None:
    """Test whether a challenger beats the champion, and bound its gain at this one-sided confidence.

    Return None if the rows are not of the same samples, or the metric does not follow from them.
    Samples of one group are not independent, so they are resampled together.
    """
    rows = [*challenger, *champion]
    count = len(challenger)
    sign = -1 if lower_is_better else 1
    if list(map(problem.pairing_key, challenger)) != list(map(problem.pairing_key, champion)):
        return None
    try:
        score = problem.scorer(rows, metric)
    except KeyError:
        return None

    def gain(first: np.ndarray, second: np.ndarray) -> float:
        return sign * (score(first) - score(second))

    ones, none = np.ones(count), np.zeros(count)
    observed = gain(np.concatenate([ones, none]), np.concatenate([none, ones]))
    about: _Gain = {"gain": observed, "confidence": confidence, "samples": count}
    if not groups and (hits := problem.hits(rows, metric)) is not None:
        right = sign * hits
        return {**about, **_mcnemar(right[:count] - right[count:], confidence)}
    names = [(groups or {}).get(row["id"]) or f" {n}" for n, row in enumerate(challenger)]
    unit = np.unique(names, return_inverse=True)[1]
    units = int(unit.max()) + 1
    random = np.random.default_rng(0)
    resampled, permuted = [], []
    for _ in range(max(MIN_RESAMPLES, round(20 / (1 - confidence)))):
        times = np.bincount(random.integers(0, units, units), minlength=units)[unit]
        resampled.append(gain(np.concatenate([times, none]), np.concatenate([none, times])))
        swap = random.integers(0, 2, units)[unit]
        permuted.append(gain(np.concatenate([swap, 1 - swap]), np.concatenate([1 - swap, swap])))
    low, high = np.nanquantile(resampled, [1 - confidence, confidence])
    # On few samples the bootstrap is overconfident, so a paired permutation test must agree.
    p = (1 + np.sum(np.array(permuted) >= observed - 1e-12 * abs(observed))) / (1 + len(permuted))
    shown = bool(low > 0 and p <= 1 - confidence)
    return {
        **about,
        "test": "bootstrap",
        "low": float(low),
        "high": float(high),
        "p": float(p),
        "shown": shown,
    }


def _mcnemar(differences: np.ndarray, confidence: float) -> _Significance:
    """Run McNemar's exact test on the samples that only one model gets right, with Bonett-Price bounds."""
    from scipy.special import betainc, ndtri  # noqa: PLC0415 (start-up time)

    wins, losses = int(np.sum(differences > 0)), int(np.sum(differences < 0))
    p = float(betainc(wins, losses + 1, 0.5)) if wins else 1.0
    shown = p <= 1 - confidence
    gain = float(differences.mean())
    count = len(differences) + 2
    centre = (wins - losses) / count
    margin = float(ndtri(confidence)) * (((wins + losses + 2) / count - centre**2) / count) ** 0.5
    # The bounds are approximate, and must not claim a gain that the exact test denies.
    low = max(-1.0, min(centre - margin, gain, 1.0 if shown else 0.0))
    high = min(1.0, max(centre + margin, gain))
    return {"test": "McNemar", "low": low, "high": high, "p": p, "shown": shown}
