"""The stages of a training run, as Prefect tasks."""

from contextlib import suppress

import httpx
from prefect import task
from prefect.artifacts import create_markdown_artifact

from tasks.base import STAGE, log_to_prefect, publish_table, show_progress
from trainway.pipeline.stages import comparison, output, registration
from trainway.pipeline.stages import compute as compute_stage
from trainway.pipeline.stages import dataset as dataset_stage
from trainway.pipeline.stages import environment as environment_stage
from trainway.pipeline.stages import evaluation as evaluation_stage
from trainway.pipeline.stages import training as training_stage
from trainway.runs.results import (
    Compute,
    Dataset,
    Environment,
    Evaluation,
    OutputDataset,
    RegisteredModel,
    Reproduction,
    Training,
    headline,
)
from trainway.runs.run import Run


@task(name="register-dataset", **STAGE)
def register_dataset(run: Run) -> Dataset | None:
    with log_to_prefect(run):
        dataset = dataset_stage.register_dataset(run)
    if (report := dataset_stage.report_of(run)).exists():
        with suppress(httpx.HTTPError):
            create_markdown_artifact(
                report.read_text("utf-8", "replace"), description="Data report"
            )
    return dataset


@task(name="build-environment", **STAGE)
def build_environment(run: Run) -> Environment:
    with log_to_prefect(run):
        return environment_stage.build_environment(run)


@task(name="provision-compute", **STAGE)
def provision_compute(run: Run, dataset: Dataset | None, environment: Environment) -> Compute:
    with log_to_prefect(run):
        return compute_stage.provision_compute(run, dataset, environment)


@task(name="train-model", **STAGE)
def train_model(run: Run, compute: Compute) -> Training:
    with log_to_prefect(run), show_progress(run, "Training"):
        return training_stage.train_model(run, compute)


@task(name="evaluate-model", **STAGE)
def evaluate_model(run: Run, dataset: Dataset | None, model: Training | Compute) -> Evaluation:
    with log_to_prefect(run):
        evaluation = evaluation_stage.evaluate_model(run, dataset, model)
    show_scores(run, evaluation)
    return evaluation


@task(name="register-model", **STAGE)
def register_model(run: Run, evaluation: Evaluation) -> RegisteredModel | None:
    with log_to_prefect(run):
        return registration.register_model(run, evaluation)


@task(name="register-output", **STAGE)
def register_output(run: Run, training: Training) -> OutputDataset:
    with log_to_prefect(run):
        return output.register_output(run, training)


@task(name="compare-with-original", **STAGE)
def compare_with_original(run: Run, evaluation: Evaluation) -> Reproduction:
    with log_to_prefect(run):
        return comparison.compare_with_original(run, evaluation)


def show_scores(run: Run, evaluation: Evaluation) -> None:
    if scores := headline(evaluation.metrics):
        publish_table(run, "scores", ["Metric", "Score"], list(scores.items()))
