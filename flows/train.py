"""The flow that takes a spec from data to registry."""

from typing import Any

from flows.hosting import flow
from flows.lifecycle import (
    current_overrides,
    driven_by_this_flow,
    refusal_as_event,
    result_of,
    this_run_id,
)
from tasks.stages import (
    build_environment,
    evaluate_model,
    provision_compute,
    register_dataset,
    register_model,
    train_model,
)
from trainway.core.home import Home
from trainway.pipeline.start import open_run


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
    overrides = current_overrides(overrides)
    with refusal_as_event(spec):
        run = open_run(Home.open(), spec, target, overrides, run_id or this_run_id())
    with driven_by_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        compute = provision_compute(run, dataset, environment)
        training = train_model(run, compute)
        evaluation = evaluate_model(run, dataset, training)
        register_model(run, evaluation)
    return result_of(run)
