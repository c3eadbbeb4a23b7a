"""Stage 5: the new model and the champion, scored on held-out samples that they have not seen."""

import time
from collections.abc import Iterator
from pathlib import Path

from trainway.core.errors import BadInput, suggest
from trainway.core.files import write_json
from trainway.core.tables import to_csv
from trainway.data.store.versions import Store
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.metrics import lead
from trainway.evaluation.rows import Scores
from trainway.models.registry import Registry
from trainway.pipeline.card_evaluations import add_to_card
from trainway.pipeline.gate import doubts, projects
from trainway.pipeline.gate.challenger import ChallengerEvaluation
from trainway.pipeline.gate.evidence import score_in
from trainway.pipeline.gate.unseen import UnseenSamples
from trainway.pipeline.stages import stage
from trainway.recipes.base import HeldOut, Scored
from trainway.recipes.common.data_access import groups_in
from trainway.runs.record import Record
from trainway.runs.results import (
    Compute,
    Dataset,
    Evaluation,
    GateResult,
    Training,
    headline,
    scored_on,
)
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.gate import Bound, Gate
from trainway.spec.model import Spec


def stored_evaluation(record: Record) -> Evaluation:
    """Rebuild the evaluation stage's result from the record."""
    assert record.metrics is not None and record.gate
    return Evaluation(
        metrics=record.metrics, champion=record.champion, gate=record.gate, slices=record.slices
    )


@stage("evaluation", stored_evaluation)
def evaluate_model(run: Run, dataset: Dataset | None, model: Training | Compute) -> Evaluation:
    """Score the `model` that training has left, or the registered one among the compute's inputs."""
    if isinstance(model, Training):
        return score_against_champion(run, dataset, model.step)
    evaluation = score_against_champion(run, dataset, 0)
    add_to_card(run)
    return evaluation


def score_against_champion(run: Run, dataset: Dataset | None, step: int) -> Evaluation:
    """Score the run's model and any champion, into the report and into MLflow at `step`."""
    tracking, report = Tracking(run), run.folder / "report"
    report.mkdir(exist_ok=True)
    unseen = UnseenSamples(run, Registry(run.home, tracking.uri))
    held_out = tracking.with_retries(lambda: _unseen_samples(run, unseen, dataset))
    contest = ChallengerEvaluation(run, unseen, held_out)
    scored = contest.score(report)
    gate = _resolved_gate(run.spec, scored)
    slices = contest.score_slices(gate, scored)
    comparison, champion_doubts = contest.compare(gate, slices)

    scores = {
        key: value
        for key, value in scored.challenger.items()
        if key not in ("per_sample", "paired_test")
    }
    rows = scored.challenger.get("per_sample") or []
    if rows and (trivial := scored.problem.baseline(rows)):
        scores["baseline"] = {key: trivial[key] for key in trivial if key in {*scores, "predicts"}}
    if held_out and held_out.without:
        scores["left_out"] = len(held_out.without)
    baseline = doubts.compare_with_baseline(
        gate, scored.problem, scores, rows, groups_in(run, held_out)
    )
    clash = projects.find_clash(run)  # The name may have been taken since the run began.
    missed = list(_missed_bounds(run, gate, scores))
    result = GateResult(
        metric=gate.metric,
        min=gate.min,
        score=score_in(scores, gate.metric),
        passed=not missed,
        better="lower" if gate.better == "lower" else "higher",
        baseline=baseline,
        missed=missed,
        doubts=[
            *([" ".join(clash)] if clash else []),
            *scored.doubts,
            *doubts.score_doubts(run, scores, baseline, held_out),
            *champion_doubts,
        ],
        best_case=scored.best_case,
        datasets=[contest.score_further(gate, held_out.dataset, name) for name in gate.datasets]
        if held_out
        else [],
    )
    evaluation = Evaluation(metrics=scores, champion=comparison, gate=result, slices=slices)
    _publish(run, evaluation, report, step)
    return evaluation


def _unseen_samples(run: Run, unseen: UnseenSamples, dataset: Dataset | None) -> HeldOut | None:
    """Choose the held-out samples that the run's model has not trained on."""
    if not dataset:
        return None
    version = Store(run.home).find(str(dataset))
    held_out, is_known = unseen.by_run_model(HeldOut(version, (version.reported_split,)))
    if not is_known:
        run.log.doubt(
            "The model may have trained on some of these samples, since nothing here says which it did."
        )
    if (uses := run.read().uses) and held_out.without and not held_out.count:
        advice = "Give data that it has not seen."
        if any(groups_in(run, held_out)):
            advice += (
                " To score new samples of the groups that it knows, add --set data.group=none."
            )
        raise BadInput(
            f"{uses.model} trained on all {len(held_out.without):,} of these samples.",
            advice,
            code="gate.no_unseen_samples",
        )
    return held_out


def _resolved_gate(spec: Spec, scored: Scored) -> Gate:
    """Return the gate with its metric and its direction in place of `auto`."""
    metric = spec.gate.metric
    if metric == "auto":
        metric = scored.metric or scored.problem.metrics[0]
    direction = spec.direction_of(metric) if spec.gate.better == "auto" else spec.gate.better
    better = "lower" if lower_is_better(metric, direction) else "higher"
    return spec.gate.model_copy(update={"metric": metric, "better": better})


def _missed_bounds(run: Run, gate: Gate, scores: Scores) -> Iterator[str]:
    """Yield, in words, each bound of `gate.min` and `gate.require` that the scores miss."""
    score = score_in(scores, gate.metric)
    if score is None and gate.metric in scores:
        yield f"its {gate.metric} is not finite"
    elif score is None:
        if headline(scores) or (gate.min is not None and scores.get("samples") != 0):
            advice = suggest(gate.metric, headline(scores), most=30)
            run.log.warning(
                f"The run reported no {gate.metric}, which is gate.metric. {advice}".strip()
            )
        if gate.min is not None:
            yield f"it reported no {gate.metric} for gate.min"
    elif gate.min is not None and lead(gate.metric, score, gate.min, gate.better) < 0:
        yield f"its {gate.metric} is {score:.4f}, which misses gate.min of {gate.min:g}"
    for metric, bound in gate.require.items():
        if not isinstance(bound, Bound):
            is_lower = lower_is_better(metric, run.spec.direction_of(metric))
            bound = Bound(max=bound) if is_lower else Bound(min=bound)
        if (score := score_in(scores, metric)) is None:
            yield f"it reported no finite {metric}, which gate.require names"
        elif bound.min is not None and score < bound.min:
            yield f"its {metric} is {score:.4f}, which misses gate.require of {bound.min:g}"
        elif bound.max is not None and score > bound.max:
            yield f"its {metric} is {score:.4f}, which misses gate.require of {bound.max:g}"


def _publish(run: Run, evaluation: Evaluation, report: Path, step: int) -> None:
    scores, result, tracking = evaluation.metrics, evaluation.gate, Tracking(run)
    write_json(report / "metrics.json", scores)
    (report / "slices.csv").unlink(missing_ok=True)
    if evaluation.slices:
        table = to_csv([one.model_dump() for one in evaluation.slices])
        (report / "slices.csv").write_text(table, "utf-8", newline="")
    run.store.save(evaluation)  # which an outage of MLflow must not hide
    # At the same time again, so that a repeated stage adds no second point.
    at = run.read().stages["evaluation"].started or time.time()
    tracking.metrics("evaluation", headline(scores), step, at)
    tracking.artifacts(report, "evaluation")
    listed = ", ".join(f"{name} {value:.4f}" for name, value in headline(scores).items())
    run.log.info(f"Scores{scored_on(scores)}: {listed or 'none'}.")
    if result.baseline:
        run.log.info(f"Baseline: {result.baseline}.")
    for one in result.datasets:
        if one.score is not None:
            run.log.info(f"On {one.dataset}: {result.metric} {one.score:.4f}.")
    for doubt in result.doubts:
        run.log.warning(doubt)
