"""The flow that searches a spec's `sweep.space`."""

from typing import Any

from flows.hosting import flow
from flows.lifecycle import (
    current_overrides,
    driven_by_this_flow,
    refusal_as_event,
    result_of,
    this_run_id,
)
from flows.trial import trials_as_subflows
from tasks.stages import build_environment, register_dataset
from tasks.trials import evaluate_best, register_best, run_trials
from trainway.core.home import Home
from trainway.pipeline.start import open_run


@flow
def sweep(
    spec: str,
    target: str | None = None,
    overrides: list[str] = [],  # noqa: B006 (Prefect's form shows the default)
    run_id: str | None = None,
) -> Any:
    """Run trials, then evaluate and register the best. Return the run as `--json` prints it.

    Args:
        spec: A spec file, or a preset's name.
        target: A target profile's name or file. Default: the spec's.
        overrides: Settings as KEY=VALUE, such as sweep.trials=12.
        run_id: The run to take up again, or the id for a new one.
    """
    overrides = current_overrides(overrides)
    with refusal_as_event(spec):
        run = open_run(Home.open(), spec, target, overrides, run_id or this_run_id(), "sweep")
    with trials_as_subflows() as run_trial, driven_by_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        best = run_trials(run, dataset, environment, run_trial)
        evaluation = evaluate_best(run, best)
        register_best(run, best, evaluation)
    return result_of(run)
