"""The decisions of `retrain`, as Prefect tasks."""

from prefect import task

from tasks.base import STAGE, log_to_prefect
from trainway.production import retraining
from trainway.runs.results import Dataset, Environment
from trainway.runs.run import Run


@task(name="check-for-overlap", **STAGE)
def is_alone(run: Run) -> bool:
    """Tell whether no earlier retraining of the model is unfinished, and skip the run if one is."""
    with log_to_prefect(run):
        return retraining.is_alone(run)


@task(name="check-for-changes", **STAGE)
def has_changed(run: Run, dataset: Dataset | None, environment: Environment) -> bool:
    """Tell whether anything has changed since the last successful run, and skip the run if not."""
    with log_to_prefect(run):
        return retraining.has_changed(run, dataset, environment)
