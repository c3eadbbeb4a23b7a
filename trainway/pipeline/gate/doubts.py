"""The reasons not to believe a model's own scores. Each ends in the line that settles it for good."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from trainway.data.splits import seen
from trainway.data.store.versions import Store, Version
from trainway.evaluation import baselines
from trainway.evaluation.metric_names import is_loss
from trainway.evaluation.metrics import Row, lead
from trainway.evaluation.problems import MISSED_THRESHOLD
from trainway.pipeline.gate.unseen import are_too_few
from trainway.recipes.base import HeldOut
from trainway.recipes.registry import recipe_of
from trainway.recipes.tabular import leaks
from trainway.recipes.tabular.tables import EARLY_ROWS
from trainway.runs.results import Baseline, Scores, headline
from trainway.runs.run import Run
from trainway.spec.gate import Gate

MAX_COPIED_SHARE = 0.01  # of the held-out files that a user's own code reads


def data_doubts(run: Run, dataset: Version) -> Iterator[str]:
    """Yield the doubts that follow from a dataset alone, and that the spec has not settled."""
    gate, data, report = run.spec.gate, run.spec.data, dataset.report
    assert data
    for leak in leaks.unsettled(report.get("leaking_columns", []), data.columns):
        yield leaks.warning_of(leak, report.get("label") or data.label or "the label")
    if early := report.get("early_rows"):
        yield from gate.doubt("time_order", EARLY_ROWS.format(early))
    if recipe_of(run.spec).data_kind_for(run) == "files":
        copied, count = seen.count_copied_files(Store(run.home).manifest(dataset.digest))
        if copied > MAX_COPIED_SHARE * count:
            cause = f"{copied:,} of the {count:,} held-out files are copies of training files."
            yield from gate.doubt("copied_files", f"{cause} Remove them from one split.")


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
    for warning in run.read().warnings if goal and (goal.precision or goal.recall) else []:
        if warning.startswith(MISSED_THRESHOLD):
            yield from gate.doubt("threshold", f"In training, {warning.partition('. ')[0]}.")


def compare_with_baseline(
    gate: Gate, scores: Scores, rows: Sequence[Row], groups: Mapping[str, str]
) -> Baseline | None:
    """Compare a model with the best constant. With a rare class, accuracy gives way to balanced accuracy."""
    trivial = scores.get("baseline")
    if not (isinstance(trivial, dict) and "predicts" in trivial):  # A script may use that name.
        return None
    shared = headline(trivial).keys() & headline(scores).keys()
    ranking = "roc_auc" if gate.metric == "average_precision" else gate.metric
    choices = (ranking, "accuracy", "r2", "mean_average_precision")
    if not (metric := next((name for name in choices if name in shared), None)):
        return None
    own, theirs = scores[metric], trivial[metric]
    if metric == "accuracy" and baselines.has_rare_class(rows):
        metric, (own, theirs) = "balanced_accuracy", baselines.balanced_accuracy(rows)
    is_beaten = lead(metric, own, theirs) > 1e-9
    if is_beaten and gate.confidence and rows and "tokens" not in rows[0]:
        is_beaten = not baselines.may_be_luck(rows, metric, gate.confidence, groups)
    return Baseline(
        predicts=trivial["predicts"], metric=metric, score=theirs, beaten=is_beaten, own_score=own
    )
