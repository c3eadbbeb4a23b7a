"""The stages of batch prediction, as Prefect tasks."""

from prefect import task

from tasks.base import STAGE, progress_artifact, reporting
from trainway.production.predict import stages
from trainway.runs.results import Compute, Predictions
from trainway.runs.run import Run


@task(name="gather-inputs", **STAGE)
def gather_inputs(run: Run) -> Predictions:
    with reporting(run):
        return stages.gather_inputs(run)


@task(name="predict", **STAGE)
def predict_on_inputs(run: Run, gathered: Predictions, compute: Compute) -> Predictions:
    with reporting(run), progress_artifact(run, "Predicting"):
        return stages.predict(run, gathered, compute)
