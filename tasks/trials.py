"""The stages of sweeps and scaling studies, as Prefect tasks."""

from prefect import task

from tasks.base import STAGE, log_to_prefect, publish_table, show_progress
from tasks.stages import show_scores
from trainway.runs.result_tables import size_table, trial_table
from trainway.runs.results import Dataset, Environment, Evaluation, RegisteredModel, Scaling, Sweep
from trainway.runs.run import Run
from trainway.studies import scale
from trainway.studies import sweep as sweeping
from trainway.studies.trial_runs import TrialRunner


@task(name="run-trials", **STAGE)
def run_trials(
    run: Run, dataset: Dataset | None, environment: Environment, run_trial: TrialRunner
) -> Sweep:
    with log_to_prefect(run), show_progress(run, "Trials"):
        sweep = sweeping.run_trials(run, dataset, environment, run_trial)
    publish_table(run, "trials", *trial_table(run.read()))
    return sweep


@task(name="evaluate-best", **STAGE)
def evaluate_best(run: Run, sweep: Sweep) -> Evaluation:
    with log_to_prefect(run):
        evaluation = sweeping.evaluate_best(run, sweep)
    show_scores(run, evaluation)
    return evaluation


@task(name="register-best", **STAGE)
def register_best(run: Run, sweep: Sweep, evaluation: Evaluation) -> RegisteredModel | None:
    with log_to_prefect(run):
        return sweeping.register_best(run, sweep, evaluation)


@task(name="measure-sizes", **STAGE)
def measure_sizes(
    run: Run, dataset: Dataset | None, environment: Environment, run_trial: TrialRunner
) -> Scaling:
    with log_to_prefect(run), show_progress(run, "Trials"):
        report = scale.measure_sizes(run, dataset, environment, run_trial)
    publish_table(run, "sizes", *size_table(report))
    return report
