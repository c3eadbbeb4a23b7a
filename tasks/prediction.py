"""The stages of batch prediction, as Prefect tasks."""

from prefect import task

from tasks.base import STAGE, log_to_prefect, show_progress
from trainway.production.predict import stages
from trainway.runs.results import Compute, Predictions
from trainway.runs.run import Run


@task(name="gather-inputs", **STAGE)
def gather_inputs(run: Run) -> Predictions:
    with log_to_prefect(run):
        return stages.gather_inputs(run)


@task(name="predict", **STAGE)
def predict_on_inputs(run: Run, gathered: Predictions, compute: Compute) -> Predictions:
    with log_to_prefect(run), show_progress(run, "Predicting"):
        return stages.predict(run, gathered, compute)
