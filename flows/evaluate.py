"""The flow that scores a registered model on a dataset."""

from typing import Any

from flows.hosted_flow import flow
from flows.lifecycle import drive_in_this_flow, result_of, this_run_id
from tasks.stages import build_environment, evaluate_model, provision_compute, register_dataset
from trainway.core.home import Home
from trainway.production.model_runs import open_evaluation


@flow
def evaluate(
    model: str,
    source: str,
    target: str | None = None,
    overrides: list[str] = [],  # noqa: B006 (Prefect's form shows the default)
    run_id: str | None = None,
) -> Any:
    """Score a model, and return the run as `--json` prints it.

    Args:
        model: NAME@champion or NAME/3.
        source: Labelled data, as a spec's data.source.
        target: A target profile's name or file. Default: this machine.
        overrides: Settings as KEY=VALUE, such as gate.min=0.9.
        run_id: The run to take up again, or the id for a new one.
    """
    run = open_evaluation(Home.open(), model, source, target, overrides, run_id or this_run_id())
    with drive_in_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        compute = provision_compute(run, dataset, environment)
        evaluate_model(run, dataset, compute)
    return result_of(run)
