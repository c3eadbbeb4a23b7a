"""The flow that searches a spec's `sweep.space`."""

from typing import Any

from flows.hosted_flow import flow
from flows.lifecycle import drive_in_this_flow, open_spec_run, result_of
from flows.trial import trials_as_subflows
from tasks.stages import build_environment, register_dataset
from tasks.trials import evaluate_best, register_best, run_trials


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
    run = open_spec_run("sweep", spec, target, overrides, run_id)
    with trials_as_subflows() as run_trial, drive_in_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        best = run_trials(run, dataset, environment, run_trial)
        evaluation = evaluate_best(run, best)
        register_best(run, best, evaluation)
    return result_of(run)
