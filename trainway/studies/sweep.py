"""The stages of a sweep: its trials, and then the best one's evaluation and registration."""

import shutil
import time
from pathlib import Path

import yaml

from trainway.core.errors import TrainwayError
from trainway.core.files import write_atomically
from trainway.core.formatting import settings_text, value_text
from trainway.core.tables import to_csv
from trainway.pipeline import sweep_space
from trainway.pipeline.fingerprint import fingerprint_of
from trainway.pipeline.stages import stage
from trainway.pipeline.stages.evaluation import evaluate_model, stored_evaluation
from trainway.pipeline.stages.registration import register_model
from trainway.recipes.common.objectives import Objective
from trainway.recipes.registry import recipe_defaults, recipe_of
from trainway.recipes.settings import recipe_issues
from trainway.runs.record import Trial
from trainway.runs.results import (
    BestTrial,
    Dataset,
    Environment,
    Evaluation,
    RegisteredModel,
    Sweep,
    headline,
)
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.fields import seconds_in
from trainway.spec.load import shortest_tree
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.studies import arrays, on_dask, slots, trial_runs
from trainway.studies.pool import Pool
from trainway.studies.search import Search
from trainway.studies.trial_runs import TrialRunner
from trainway.tracking.tag_names import BEST_TRIAL_TAG


@stage("trials", stored=lambda record: record.sweep)
def run_trials(
    run: Run,
    dataset: Dataset | None,
    environment: Environment,
    run_trial: TrialRunner = trial_runs.train_child,
) -> Sweep:
    """Run trials until their number, time or cost is spent, and choose the best."""
    spec, recipe = run.spec, recipe_of(run.spec)
    assert spec.sweep
    objective = recipe.objective.of(run)
    search = Search(spec.sweep, objective.lower)
    trial_runs.begin_trials(run, dataset)
    total = sweep_space.trial_count(spec.sweep)
    if search.is_known_in_advance:
        total = len(run.store.add_trials(search.planned()[len(run.read().trials) :]))
    ranking = Sweep(
        metric=objective.metric, better="lower" if objective.lower else "higher", best=None
    )
    run.store.save(ranking)
    with on_dask.start_dask_if_suitable(run, slots.for_sweep(run, environment.python)) as (
        scheduler,
        shares,
    ):

        def spec_for(params: Tree) -> Spec:
            return sweep_space.trial_spec(
                spec, shares.settings | params, lambda trial: recipe_issues(trial, run.home)
            )

        best = "lowest" if objective.lower else "highest"
        run.log.info(
            f"Up to {total} trials, {shares.count} at a time, for the {best} {objective.metric}."
        )
        if search.is_known_in_advance and run.target.arrays:
            arrays.submit_waiting(run, run.target.arrays, spec_for, shares.count)
        Pool(
            run,
            shares,
            spec_for,
            objective,
            total,
            run_trial,
            propose=search.next,
            is_weak=search.is_weak,
            seconds=seconds_in(spec.sweep.time_limit) if spec.sweep.time_limit else None,
            scheduler=scheduler,
        ).run_all()
    trials = run.read().trials
    return ranking.model_copy(
        update={
            "best": _choose(run, trials, objective),
            "spec": str(run.folder / "sweep" / "best.yaml"),
            "importance": search.importance(trials),
        }
    )


def _choose(run: Run, trials: list[Trial], objective: Objective) -> BestTrial:
    """Choose the best trial, and write its spec and the table of trials."""
    scores = [
        trial.score for trial in trials if trial.state == "succeeded" and trial.score is not None
    ]
    if not scores:
        raise _without_a_winner(run, trials)
    score = objective.best(scores)
    best = next(trial for trial in trials if trial.state == "succeeded" and trial.score == score)
    if caveat := objective.caveat(run.spec, best):
        run.log.warning(caveat)
    if len(trials) > 1:
        for doubt in objective.doubts(run.spec, best):
            run.log.doubt(doubt)
    folder = run.folder / "sweep"
    folder.mkdir(exist_ok=True)
    rows = [
        trial.model_dump(include={"number", "run_id", "state", "score", "steps", "seconds"})
        | {key: value_text(value) for key, value in trial.params.items()}
        for trial in trials
    ]
    (folder / "trials.csv").write_text(to_csv(rows), encoding="utf-8", newline="")
    _write_spec(run, best, folder / "best.yaml")
    Tracking(run).artifacts(folder, "sweep")
    Tracking(run).tags({BEST_TRIAL_TAG: best.run_id})
    equals = sum(trial.score == score for trial in trials)
    tie = f" It is one of {equals} with that score." if equals > 1 else ""
    run.log.info(f"The best is trial {best.number}: {settings_text(best.params)}.{tie}")
    return BestTrial(number=best.number, run_id=best.run_id, params=best.params, score=score)


def _without_a_winner(run: Run, trials: list[Trial]) -> TrainwayError:
    if any(not trial.is_over for trial in trials):
        advice = (
            f"Run `trainway resume {run.id}` with a larger sweep.time_limit or compute.max_cost."
        )
        return TrainwayError(
            "No trial finished within the budget.", advice, code="sweep.budget_spent"
        )
    failed = next((trial for trial in trials if trial.cause), None)
    cause = f" Trial {failed.number}: {failed.cause}" if failed else ""
    return TrainwayError(
        f"No trial succeeded.{cause}",
        f"`trainway status {run.id}` lists them.",
        code="sweep.no_successful_trial",
    )


def _write_spec(run: Run, best: Trial, path: Path) -> None:
    """Write the best trial's spec.

    The ranks are the trial's, since batch norm depends on them. It may have all threads.
    """
    ranks = Run(run.home, best.run_id).spec.compute.processes_per_node
    spec = sweep_space.trial_spec(run.spec, {"compute.processes_per_node": ranks} | best.params)
    tree = shortest_tree(spec, recipe_defaults)
    heading = f"# Trial {best.number}, the best of the sweep {run.id}.\n"
    write_atomically(path, heading + yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


@stage("evaluation", stored_evaluation)
def evaluate_best(run: Run, sweep: Sweep) -> Evaluation:
    """Evaluate the best trial in its own run, and show the result as the sweep's."""
    assert sweep.best
    best = Run(run.home, sweep.best.run_id)
    record = best.read()
    assert record.environment
    run.progress("Evaluating")
    best.store.set_fingerprint(fingerprint_of(best, record.dataset, record.environment))
    with trial_runs.drive_for_parent(run, best):
        evaluation = evaluate_model(best, record.dataset, record.training)
    shutil.copytree(best.folder / "report", run.folder / "report", dirs_exist_ok=True)
    Tracking(run).metrics("evaluation", headline(evaluation.metrics), 0, time.time())
    return evaluation


@stage("registration", stored=lambda record: record.model)
def register_best(run: Run, sweep: Sweep, evaluation: Evaluation) -> RegisteredModel | None:
    """Register the best trial's model in its own run, and show the result as the sweep's."""
    assert sweep.best
    best = Run(run.home, sweep.best.run_id)
    run.progress("Registering")
    for doubt in run.read().doubts:
        best.log.doubt(doubt)
    with trial_runs.drive_for_parent(run, best):
        model = register_model(best, evaluation)
    run.store.save(stored_evaluation(best.read()))  # it is repeated if the champion has changed
    run.store.add_warnings(*best.read().warnings)
    return model
