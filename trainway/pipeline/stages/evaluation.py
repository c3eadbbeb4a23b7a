"""Stage 5: the new model and the champion, scored on the same held-out samples."""

import json
import time

from trainway.core.errors import DamagedFile, suggest
from trainway.core.files import write_json
from trainway.data.store import Store
from trainway.evaluation import baselines
from trainway.evaluation.metrics import lead, lower_is_better
from trainway.models.registry import Registry
from trainway.pipeline.promotion import evidence
from trainway.pipeline.stages import stage
from trainway.recipes.base import Champion
from trainway.recipes.data_access import groups_of
from trainway.recipes.kinds import recipe_of
from trainway.runs.jobs import JobFailed
from trainway.runs.record import Record
from trainway.runs.results import (
    Baseline,
    Comparison,
    Compute,
    Dataset,
    Evaluation,
    GateResult,
    Scores,
    Training,
    headline,
    scored_on,
)
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.model import Gate
from trainway.tracking.mlflow_store import safe_name


def stored_evaluation(record: Record) -> Evaluation:
    assert record.metrics is not None and record.gate
    return Evaluation(metrics=record.metrics, champion=record.champion, gate=record.gate)


@stage("evaluation", stored_evaluation)
def evaluate_model(run: Run, dataset: Dataset | None, model: Training | Compute) -> Evaluation:
    """Score the `model` that training has left, or the registered one among the compute's inputs."""
    return score_against_champion(run, dataset, model.step if isinstance(model, Training) else 0)


def score_against_champion(run: Run, dataset: Dataset | None, step: int) -> Evaluation:
    """The scores go into the report, and to MLflow at `step`."""
    tracking, recipe, record = Tracking(run), recipe_of(run.spec), run.read()
    report = run.folder / "report"
    report.mkdir(exist_ok=True)
    if record.uses:
        _warn_of_overlap(run, dataset, record.uses.dataset_digest, "model")
    number, champion = None, None
    if "registration" in record.stages:
        number, champion = _find_champion(run, dataset, tracking)
    try:
        scores, champion_scores = recipe.evaluate(run, champion, report)
    except JobFailed as failure:
        if not champion:
            raise
        # A champion that no longer loads must not cost the new model its registration.
        scores, champion_scores = recipe.evaluate(run, None, report)
        run.log.warning(f"The champion, version {number}, could not be scored: {failure.cause}")
    gate = run.spec.gate
    if gate.metric == "auto":
        gate = gate.model_copy(update={"metric": "r2" if "r2" in scores else "accuracy"})
    comparison = Comparison(version=number, score=None) if number else None
    if number and champion and champion_scores:
        found = evidence(gate, scores, champion_scores, champion.classes, groups_of(run))
        comparison = Comparison(version=number, score=_score(champion_scores, gate.metric), **found)
    scores.pop("paired_test", None)
    if baseline := baselines.of_rows(scores.pop("per_sample", None) or []):
        scores["baseline"] = {
            key: baseline[key] for key in baseline if key in {*scores, "predicts"}
        }
    evaluation = Evaluation(
        metrics=scores, champion=comparison, gate=_check_gate(run, gate, scores)
    )
    write_json(report / "metrics.json", scores)
    run.store.save(evaluation)  # which an outage of MLflow must not hide
    # At the same time again, so that a repeated stage adds no second point.
    at = record.stages["evaluation"].started or time.time()
    tracking.metrics("evaluation", headline(scores), step, at)
    tracking.artifacts(report, "evaluation")
    listed = ", ".join(f"{name} {value:.4f}" for name, value in headline(scores).items())
    run.log.info(f"Scores{scored_on(scores)}: {listed or 'none'}.")
    if evaluation.gate.baseline:
        run.log.info(f"Baseline: {evaluation.gate.baseline}.")
    for doubt in evaluation.gate.doubts:
        run.log.warning(doubt)
    return evaluation


def _find_champion(
    run: Run, dataset: Dataset | None, tracking: Tracking
) -> tuple[int | None, Champion | None]:
    """The champion's version, and its files if this run's recipe can score them."""
    registry, name = Registry(run.home, tracking.uri), run.spec.registered_name
    number = tracking.with_retries(lambda: registry.champion(name))
    if not number:
        return None, None
    version = tracking.with_retries(lambda: registry.find(f"{name}/{number}"))
    trained_on = version.tags.get("trainway.dataset_digest")
    _warn_of_overlap(run, dataset, trained_on, "champion")
    if version.tags.get("trainway.recipe") != run.spec.recipe:
        return number, None
    try:
        folder = tracking.with_retries(lambda: registry.download(version))
    except DamagedFile as damage:
        run.log.warning(f"The champion could not be scored. {damage.cause}")
        return number, None
    return number, Champion(
        folder, json.loads(version.tags.get("trainway.metrics", "{}")), trained_on
    )


def _check_gate(run: Run, gate: Gate, scores: Scores) -> GateResult:
    score = _score(scores, gate.metric)
    if score is None and gate.metric not in scores and (gate.min is not None or headline(scores)):
        advice = suggest(gate.metric, headline(scores), most=30)
        run.log.warning(
            f"The run reported no {gate.metric}, which is gate.metric. {advice}".strip()
        )
    held_out = (f"{split}{gate.metric}" for split in ("val_", "val/", "valid/", "validation/"))
    is_self_reported = scores.get("samples") is None
    if (
        score is not None
        and is_self_reported
        and (other := next(filter(scores.get, held_out), None))
    ):
        run.log.doubt(
            f"The gate reads {gate.metric}, which beside {other} is usually that of the training "
            f"data. Set gate.metric={other}."
        )
    if gate.min is None:
        passed = scores.get(gate.metric, 0) is not None  # None was reported, and is not finite
    else:
        passed = score is not None and lead(gate.metric, score, gate.min, gate.better) >= 0
    is_lower = lower_is_better(gate.metric, gate.better)
    return GateResult(
        metric=gate.metric,
        min=gate.min,
        score=score,
        passed=passed,
        better="lower" if is_lower else "higher",
        baseline=_compared_with_baseline(gate, scores),
    )


def _compared_with_baseline(gate: Gate, scores: Scores) -> Baseline | None:
    trivial = scores.get("baseline")
    if not isinstance(trivial, dict):  # A script may report a number of that name.
        return None
    shared = headline(trivial).keys() & headline(scores).keys()
    metric = next(
        (
            name
            for name in (gate.metric, "accuracy", "r2", "mean_average_precision")
            if name in shared
        ),
        None,
    )
    if not (metric and "predicts" in trivial):
        return None
    is_beaten = lead(metric, scores[metric], trivial[metric]) > 1e-9
    return Baseline(
        predicts=trivial["predicts"], metric=metric, score=trivial[metric], beaten=is_beaten
    )


def _score(scores: Scores, metric: str) -> float | None:
    """A script's metric may have come through MLflow, under the name that MLflow takes."""
    return headline(scores).get(metric, headline(scores).get(safe_name(metric)))


def _warn_of_overlap(run: Run, dataset: Dataset | None, trained_on: str | None, whose: str) -> None:
    if not (dataset and trained_on):
        return
    store = Store(run.home)
    count = store.trained_on(trained_on, store.find(str(dataset)))
    if count:
        run.log.doubt(
            f"The {whose} trained on {count:,} of the held-out samples, which flatters it."
        )
    elif count is None:
        run.log.warning(
            f"The {whose}'s data was registered elsewhere, so it may have trained on "
            "some of the held-out samples."
        )
