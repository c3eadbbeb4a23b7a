"""Fitting the times measured at several sizes, to advise on how many ranks or nodes to ask for."""

# ruff: noqa: PLC0415 (SciPy is slow to import)

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trainway.core.errors import BadInput
from trainway.runs.results import ProjectionCheck, Scaling, SizeResult

TIE = 0.03  # sizes this close are equally fast, or equally cheap
DOUBLINGS = 2


def _terms(size: float, count: int) -> list[float]:
    """Return the model's terms: work that divides, communication that grows with the size, and a constant."""
    return [1 / size, size - 1, 1][:count]


def fit(seconds: Mapping[int, float]) -> list[float]:
    """Fit a weight for each term by non-negative least squares, with no more terms than there are times."""
    from scipy.optimize import nnls

    relative = [np.divide(_terms(size, len(seconds)), took) for size, took in seconds.items()]
    return nnls(np.array(relative), np.ones(len(seconds)))[0].tolist()


def predict(weights: list[float], size: int) -> float:
    """Predict the seconds at a size, from the weights that `fit` gives."""
    return float(np.dot(weights, _terms(size, len(weights))))


def report(sizes: list[SizeResult], **about: Any) -> Scaling:
    """Advise on the sizes that were timed. `about` holds the report's other fields.

    Of sizes that tie, the smaller is the fastest, and the faster is the cheapest.
    """
    seconds = {row.size: row.seconds for row in sizes if row.seconds}
    spent = {size: size * took for size, took in seconds.items()}
    fast = (size for size in seconds if seconds[size] <= min(seconds.values()) * (1 + TIE))
    cheap = (size for size in seconds if spent[size] <= min(spent.values()) * (1 + TIE))
    *smaller, largest = sorted(seconds)
    check, projections = None, []
    if smaller:
        guess = predict(fit({size: seconds[size] for size in smaller}), largest)
        check = ProjectionCheck(
            size=largest,
            fitted_to=smaller,
            predicted_seconds=guess,
            measured_seconds=seconds[largest],
            error=guess / seconds[largest] - 1,
        )
        weights, larger = fit(seconds), (largest * 2**n for n in range(1, DOUBLINGS + 1))
        projections = [SizeResult(size=size, seconds=predict(weights, size)) for size in larger]
    return Scaling(
        sizes=sizes,
        fastest=min(fast),
        cheapest=min(cheap, key=seconds.__getitem__),
        projections=projections,
        check=check,
        **about,
    )


def of_times(seconds: Mapping[int, float], unit: str) -> Scaling:
    """Build a study's report for times that were measured elsewhere."""
    if unit not in ("nodes", "ranks"):
        raise BadInput(
            f"Sizes cannot be counted in {unit}.",
            "Choices: nodes, ranks.",
            code="scale.unknown_unit",
        )
    if len(seconds) < 2 or not all(1e-6 < n < 1e9 for n in (*seconds, *seconds.values())):
        raise BadInput(
            "--seconds needs one time above zero for each of two or more different sizes.",
            "For example: trainway scale --nodes 2,4,8 --seconds 71,53,53",
            code="scale.bad_times",
        )
    first = min(seconds)
    rows = [
        {
            "size": size,
            "seconds": took,
            "efficiency": first * seconds[first] / (size * took),
            f"{unit[:-1]}_hours": size * took / 3600,
        }
        for size, took in sorted(seconds.items())
    ]
    return report([SizeResult.model_validate(row) for row in rows], unit=unit, timed="as given")
