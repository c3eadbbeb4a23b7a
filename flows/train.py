"""The flow that takes a spec from data to registry."""

from typing import Any

from flows.hosted_flow import flow
from flows.lifecycle import drive_in_this_flow, open_spec_run, result_of
from tasks.stages import (
    build_environment,
    evaluate_model,
    provision_compute,
    register_dataset,
    register_model,
    register_output,
    train_model,
)
from trainway.pipeline.stages.output import makes_dataset


@flow
def train(
    spec: str,
    target: str | None = None,
    overrides: list[str] = [],  # noqa: B006 (Prefect's form shows the default)
    run_id: str | None = None,
) -> Any:
    """Train, evaluate and register a model, and return the run as `--json` prints it.

    Args:
        spec: A spec file, or a preset's name.
        target: A target profile's name or file. Default: the spec's.
        overrides: Settings as KEY=VALUE, such as train.epochs=3.
        run_id: The run to take up again, or the id for a new one.
    """
    run = open_spec_run("train", spec, target, overrides, run_id)
    with drive_in_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        compute = provision_compute(run, dataset, environment)
        training = train_model(run, compute)
        if makes_dataset(run):
            register_output(run, training)
        else:
            evaluation = evaluate_model(run, dataset, training)
            register_model(run, evaluation)
    return result_of(run)
