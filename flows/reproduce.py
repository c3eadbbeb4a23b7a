"""The flow that repeats a run, and compares the weights."""

from typing import Any

from flows.hosted_flow import flow
from flows.lifecycle import drive_in_this_flow, result_of, this_run_id
from tasks.stages import (
    build_environment,
    compare_with_original,
    evaluate_model,
    provision_compute,
    register_dataset,
    train_model,
)
from trainway.core.home import Home
from trainway.pipeline.reproduce import open_reproduction


@flow
def reproduce(run: str, run_id: str | None = None) -> Any:
    """Train again from a run's stored spec, data, code and environment. No model is registered.

    Args:
        run: The id of the run to repeat.
        run_id: The run to take up again, or the id for a new one.
    """
    again = open_reproduction(Home.open(), run, run_id or this_run_id())
    with drive_in_this_flow(again):
        dataset = register_dataset(again)
        environment = build_environment(again)
        compute = provision_compute(again, dataset, environment)
        training = train_model(again, compute)
        evaluation = evaluate_model(again, dataset, training)
        compare_with_original(again, evaluation)
    return result_of(again)
