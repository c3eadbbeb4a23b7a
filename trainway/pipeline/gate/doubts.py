"""The reasons not to believe a model's own scores. Each ends in the line that settles it for good."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trainway.data.store.versions import Store, Version
from trainway.evaluation.metric_names import is_loss
from trainway.evaluation.metrics import lead
from trainway.evaluation.problems import MISSED_THRESHOLD, Problem
from trainway.evaluation.rows import Row, Scores
from trainway.pipeline.gate.unseen import are_too_few
from trainway.recipes.base import HeldOut
from trainway.recipes.data_kinds import kind_named
from trainway.recipes.registry import recipe_of
from trainway.runs.results import Baseline, headline
from trainway.runs.run import Run
from trainway.spec.gate import Gate


def data_doubts(run: Run, dataset: Version) -> Iterable[str]:
    """List the doubts that follow from a dataset alone, and that the spec has not settled."""
    # A script that reads a registered table as files is doubted as either would be.
    kinds = dict.fromkeys([kind_named(dataset.kind), recipe_of(run.spec).data_kind_for(run)])
    return [doubt for kind in kinds for doubt in kind.doubts(Store(run.home), dataset, run.spec)]


def few_samples(held_out: HeldOut) -> str:
    """Say how many samples are left once those that training gave away are left out."""
    whole = held_out.count + len(held_out.without)
    text = (
        f"{len(held_out.without):,} of the {whole:,} held-out samples are in train too, such as "
        f"{held_out.without[0]}, which leaves {held_out.count:,} to score. Remove them from train."
    )
    if group := held_out.dataset.report.get("group"):
        text += f" Samples count as the same if they share {group}; if not, set data.group=none."
    return text


def score_doubts(
    run: Run, scores: Scores, baseline: Baseline | None, held_out: HeldOut | None
) -> Iterator[str]:
    """Yield the doubts about a model that any recipe may give rise to."""
    gate, goal = run.spec.gate, run.spec.train.threshold
    if held_out and held_out.without and not held_out.count:
        yield few_samples(held_out)
    elif held_out and held_out.without and are_too_few(held_out):
        yield from gate.doubt("few_samples", few_samples(held_out))
    if baseline and not baseline.beaten:
        assert baseline.own_score is not None
        is_ahead = lead(baseline.metric, baseline.own_score, baseline.score) > 1e-9
        how = " by more than chance" if is_ahead else ""
        cause = (
            f"With {baseline.own_score:.4f}, the model does not beat the baseline{how}: {baseline}."
        )
        if held_out and (group := held_out.dataset.report.get("group")):
            cause += (
                f" No held-out sample shares {group} with a training one. If the model will meet "
                "only the ones that it knows, set data.group=none."
            )
        yield from gate.doubt("baseline", cause)
    for name, value in headline(scores).items():
        if is_loss(name) and not math.isfinite(value):
            yield from gate.doubt("non_finite_loss", f"The model's {name} is non-finite.")
    if goal and (goal.precision or goal.recall):
        for warning in run.read().warnings:
            if warning.startswith(MISSED_THRESHOLD):
                yield from gate.doubt("threshold", f"In training, {warning.partition('. ')[0]}.")


def compare_with_baseline(
    gate: Gate, problem: Problem, scores: Scores, rows: Sequence[Row], groups: Mapping[str, str]
) -> Baseline | None:
    """Compare a model with the best constant. With a rare class, accuracy gives way to balanced accuracy."""
    trivial = scores.get("baseline")
    if not (isinstance(trivial, dict) and "predicts" in trivial):  # A script may use that name.
        return None
    shared = headline(trivial).keys() & headline(scores).keys()
    ranking = "roc_auc" if gate.metric == "average_precision" else gate.metric
    choices = (ranking, "accuracy", "r2", "mean_average_precision", problem.metrics[0])
    if not (metric := next((name for name in choices if name in shared), None)):
        return None
    model_score, baseline_score = scores[metric], trivial[metric]
    if metric == "accuracy" and rows and (balanced := problem.balanced_accuracy(rows)):
        metric, (model_score, baseline_score) = "balanced_accuracy", balanced
    is_beaten = lead(metric, model_score, baseline_score) > 1e-9
    if is_beaten and gate.confidence and rows:
        is_beaten = not problem.may_be_luck(rows, metric, gate.confidence, groups)
    return Baseline(
        predicts=trivial["predicts"],
        metric=metric,
        score=baseline_score,
        beaten=is_beaten,
        own_score=model_score,
    )
