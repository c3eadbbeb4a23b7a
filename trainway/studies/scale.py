"""The stage of a scaling study: a short trial at each size, and the report on them."""

# ruff: noqa: PLC0415 (matplotlib is slow to import)

import math
import time

from trainway.core.errors import TrainwayError
from trainway.core.files import write_json
from trainway.pipeline import scale_sizes
from trainway.pipeline.stages import stage
from trainway.recipes.common.data_access import dataset_of
from trainway.recipes.common.objectives import Objective
from trainway.recipes.registry import recipe_of
from trainway.runs.results import Dataset, Environment, Goal, Scaling, SizeResult
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.studies import scaling_advice, slots, trial_runs
from trainway.studies.pool import Pool
from trainway.studies.trial_runs import TrialRunner


@stage("trials", stored=lambda record: record.scale)
def measure_sizes(
    run: Run,
    dataset: Dataset | None,
    environment: Environment,
    run_trial: TrialRunner = trial_runs.train_child,
) -> Scaling:
    """Run a trial at each size, one at a time so that none slows another."""
    spec, points = run.spec, scale_sizes.params_of(run.spec)
    objective = recipe_of(spec).objective.of(run)
    trial_runs.begin_trials(run, dataset)
    run.store.add_trials(points[len(run.read().trials) :])
    threads = _same_threads(run, environment)

    def spec_for(params: Tree) -> Spec:
        return scale_sizes.trial_spec(spec, threads | params)

    Pool(
        run, slots.Slots(), spec_for, objective, len(points), run_trial, needs_score=False
    ).run_all()
    report = _report(run, objective)
    _publish(run, report)
    return report


def _same_threads(run: Run, environment: Environment) -> dict[str, int]:
    """Give every size the threads per rank that fit the largest.

    Ranks of different strength would not show what more of them bring.
    """
    spec = run.spec
    assert spec.scale
    if not spec.scale.ranks or spec.compute.threads != "auto":
        return {}
    largest = spec.scale.ranks[-1]
    compute = spec.compute.model_copy(update={"nodes": 1, "processes_per_node": largest})
    cores = run.target.describe_node(compute, environment.python).cores
    return {"compute.threads": max(1, cores // largest)}


def _report(run: Run, objective: Objective) -> Scaling:
    spec, done = run.spec, _succeeded_trials(run)
    assert spec.scale
    scores = {size: objective.timed_scores(child) for size, child in done.items()}
    goal = spec.scale.goal
    if goal is None and all(scores.values()):  # the best score that all of them reach
        bests = [
            objective.best([score for _, score in timed_scores]) for timed_scores in scores.values()
        ]
        goal = max(bests) if objective.lower else min(bests)
    to_goal = {
        size: _seconds_to(goal, timed_scores, objective) for size, timed_scores in scores.items()
    }
    by_goal = spec.scale.goal is not None and any(to_goal.values())
    rows = []
    for size, child in done.items():
        if spec.scale.goal is not None and not to_goal[size]:
            run.log.warning(f"At size {size}, {objective.metric} did not reach {goal:g}.")
        seconds = to_goal[size] if by_goal else _seconds_of_whole_run(run, child)
        rows.append(_row(run, size, child, seconds, to_goal[size]))
    timed = "for the whole run"
    if by_goal:
        timed = f"to {objective.metric} {goal:g}"
    elif recipe_of(spec).has_training_loop:
        timed += ", at the measured pace"
    report = scaling_advice.report(
        _with_efficiency(rows),
        unit=scale_sizes.unit_of(spec),
        timed=timed,
        goal=None if goal is None else Goal(metric=objective.metric, score=goal),
        plot=str(run.folder / "scale" / "scaling.png"),
    )
    _warn_of_small_batches(run, report)
    return report


def _succeeded_trials(run: Run) -> dict[int, Run]:
    scale, trials = run.spec.scale, run.read().trials
    assert scale
    done = {
        size: Run(run.home, trial.run_id)
        for size, trial in zip(scale.ranks or scale.nodes, trials, strict=True)
        if trial.state == "succeeded"
    }
    for trial in trials:
        if trial.state != "succeeded":
            cause = f"Trial {trial.number} is {trial.state}. {trial.cause or ''}".strip()
            if not done:
                raise TrainwayError(
                    f"No size could be measured. {cause}", code="scale.no_successful_trial"
                )
            run.log.warning(cause)
    return done


def _seconds_to(
    goal: float | None, scores: list[tuple[float, float]], objective: Objective
) -> float | None:
    if goal is None:
        return None
    return next((at for at, score in scores if objective.best([score, goal]) == score), None)


def _seconds_of_whole_run(run: Run, child: Run) -> float:
    """Estimate how long the whole run would take at a trial's pace."""
    training, train = child.read().training, run.spec.train
    if not training.step_time:
        return training.seconds
    steps, rule = train.epochs * training.step_time.steps_per_epoch, child.spec.train.early_stopping
    if rule and not train.early_stopping and not {"val", "test"} <= set(dataset_of(run).splits):
        steps /= 1 - rule.fraction  # which only the trial has set aside
    return training.step_time.seconds * min(steps, train.max_steps or steps)


def _row(
    run: Run, size: int, child: Run, seconds: float | None, to_goal: float | None
) -> SizeResult:
    record, price = child.read(), run.target.profile.price
    shape, pace = record.compute, record.step_time
    assert shape and record.batch
    if len(record.attempts) > 1:
        run.log.warning(f"The trial at size {size} was restarted, which adds to its time.")
    hours = seconds / 3600 if seconds else None
    return SizeResult(
        size=size,
        run_id=child.id,
        nodes=shape.nodes,
        ranks=shape.ranks,
        threads=shape.threads,
        batch_size=record.batch.batch_size if recipe_of(run.spec).has_training_loop else None,
        samples_per_second=pace.samples_per_second if pace else None,
        data=pace.data if pace else None,
        compute=pace.compute if pace else None,
        communication=pace.communication if pace else None,
        seconds=seconds,
        seconds_to_goal=to_goal,
        node_hours=hours * shape.nodes if hours else None,
        rank_hours=hours * shape.ranks if hours else None,
        cost=price * hours * shape.nodes if price and hours else None,
    )


def _with_efficiency(rows: list[SizeResult]) -> list[SizeResult]:
    """Add each size's efficiency: its speed for each rank or node, against the smallest size's."""
    speeds = [(row.samples_per_second or 0) / row.size for row in rows]
    if not all(speeds):
        speeds = [1 / (row.seconds or math.inf) / row.size for row in rows]
    return [
        row.model_copy(update={"efficiency": speed / speeds[0] if speed and speeds[0] else None})
        for row, speed in zip(rows, speeds, strict=True)
    ]


def _warn_of_small_batches(run: Run, report: Scaling) -> None:
    last = report.sizes[-1]
    if not last.batch_size or run.spec.train.batch_size_per_process:
        return
    for row in (*report.sizes, *report.projections):
        share = last.batch_size / (last.ranks * row.size / last.size)
        if share < recipe_of(run.spec).min_batch_per_rank:
            run.log.warning(
                f"From {row.size} {report.unit} on, a rank gets too few samples: {share:.3g} of each batch of "
                f"{last.batch_size}. Raise train.batch_size, or set train.batch_size_per_process."
            )
            return


def _publish(run: Run, report: Scaling) -> None:
    from trainway.evaluation import figures

    folder, tracking = run.folder / "scale", Tracking(run)
    write_json(folder / "scaling.json", report.model_dump())
    figures.draw_scaling(report.model_dump(), folder / "scaling.png")
    for row in report.sizes:
        values = row.model_dump(
            include={"samples_per_second", "efficiency", "seconds"}, exclude_none=True
        )
        tracking.metrics("scale", values, row.size, time.time())
    tracking.artifacts(folder, "scale")
