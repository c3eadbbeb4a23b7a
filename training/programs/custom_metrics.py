"""A subprocess call that computes custom metrics, and tests the gate's metric against the champion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from training.engine import plugins
from trainway.core.errors import BadInput
from trainway.distributed.user_code import blaming
from trainway.evaluation import paired
from trainway.evaluation.listed_scores import ScoresRow, arrays_of
from trainway.evaluation.metrics import Scorer
from trainway.evaluation.problems import Problem, problem_of
from trainway.evaluation.rows import Row
from trainway.recipes.common.replies import MetricsReply, MetricsSource, PairedArguments
from trainway.runtime.replies import reply_to_call

# From rows, and perhaps the one metric that is wanted, to a function of the numbers of some rows.
Measure = Callable[[Sequence[Row], str | None], Callable[[np.ndarray], dict[str, float]]]


def compute_custom_metrics(
    rows: dict[str, list[Row]],
    source: MetricsSource,
    code: str | None,
    test: PairedArguments | None,
) -> MetricsReply:
    """Return the `scores` of each role, and the `paired_test` that `test` has the arguments of.

    `source` has a `recipe` and its `args`; or the `metrics` of a spec, the `classes`, and `multi_label`.
    """
    folder = Path(code) if code else None
    measure = _of_recipe(source, folder) if "recipe" in source else _of_functions(source, folder)
    scores = {"challenger": measure(rows["challenger"], None)(np.arange(len(rows["challenger"])))}

    class CustomProblem(Problem):
        """Scores weighted resamples with the custom metric, for the paired test."""

        def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
            score, numbers = measure(rows, metric), np.arange(len(rows))
            return lambda weights: score(np.repeat(numbers, weights.astype(int)))[metric]

    found: MetricsReply = {"scores": scores, "paired_test": None, "trouble": None}
    try:
        for role in rows.keys() - scores.keys():
            scores[role] = measure(rows[role], None)(np.arange(len(rows[role])))
        if test and "champion" in rows and test["metric"] in scores["challenger"]:
            found["paired_test"] = paired.compare(
                CustomProblem(), rows["challenger"], rows["champion"], **test
            )
    except BadInput as error:  # The new model has its scores, and must not lose them to this.
        found["trouble"] = error.cause
    return found


def _of_functions(source: MetricsSource, code: Path | None) -> Measure:
    functions = plugins.load_metrics(source["metrics"], code)
    problem = problem_of(dict.fromkeys(source["classes"], 1), source["multi_label"], None)

    def measure(rows: Sequence[Row], only: str | None) -> Callable[[np.ndarray], dict[str, float]]:
        labels, probabilities = problem.arrays(list(rows))
        names = [only] if only else functions
        return lambda some: {
            name: functions[name](labels[some], probabilities[some]) for name in names
        }

    return measure


def _of_recipe(source: MetricsSource, code: Path | None) -> Measure:
    recipe = plugins.load_plugin("recipe", source["recipe"], code)(**source["args"])

    def measure(rows: Sequence[Row], only: str | None) -> Callable[[np.ndarray], dict[str, float]]:
        with blaming("recipe", source["recipe"], code):
            arrays = arrays_of(cast("Sequence[ScoresRow]", rows))

        def score(some: np.ndarray) -> dict[str, float]:
            with blaming("recipe", source["recipe"], code):
                found = (
                    recipe.metrics({name: one[some] for name, one in arrays.items()})
                    if arrays
                    else {}
                )
                return {name: float(value) for name, value in found.items()}

        return score

    return measure


if __name__ == "__main__":
    reply_to_call(compute_custom_metrics)
