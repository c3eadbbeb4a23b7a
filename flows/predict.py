"""The flow that predicts with a registered model, on any target."""

from typing import Any

from flows.hosted_flow import flow
from flows.lifecycle import drive_in_this_flow, result_of, this_run_id
from tasks.prediction import gather_inputs, predict_on_inputs
from tasks.stages import build_environment, provision_compute
from trainway.core.home import Home
from trainway.models.predictions import PredictOptions
from trainway.production.model_runs import open_prediction
from trainway.production.predict.request import PredictRequest


@flow
def predict(
    model: str,
    inputs: list[str],
    output: str | None = None,
    target: str | None = None,
    overrides: list[str] = [],  # noqa: B006 (Prefect's form shows the default)
    embeddings: bool = False,
    new_tokens: int | None = None,
    run_id: str | None = None,
    probabilities: bool = False,
    threshold: float | None = None,
    output_format: str | None = None,
) -> Any:
    """Write a row for each input, in order, and return the run as `--json` prints it.

    Args:
        model: NAME@champion or NAME/3.
        inputs: Folders, files, tables, URLs or dataset versions.
        output: A .parquet, .csv, .json or .jsonl file. Default: in the run's folder.
        target: A target profile's name or file. Default: this machine.
        overrides: Settings as KEY=VALUE, such as compute.nodes=2.
        embeddings: Write the model's features, and not its answers.
        new_tokens: How many a language model generates.
        run_id: The run to take up again, or the id for a new one.
        probabilities: Add each class's probability.
        threshold: The least score of a detector's boxes. Default: the model's own.
        output_format: For detectors and segmenters, coco, masks or overlays.
    """
    options = PredictOptions(
        embeddings=embeddings,
        new_tokens=new_tokens,
        probabilities=probabilities,
        threshold=threshold,
    )
    request = PredictRequest(model, inputs, options, output, overrides, output_format)
    run = open_prediction(Home.open(), request, target, run_id or this_run_id())
    with drive_in_this_flow(run):
        gathered = gather_inputs(run)
        environment = build_environment(run)
        compute = provision_compute(run, None, environment)
        predict_on_inputs(run, gathered, compute)
    return result_of(run)
