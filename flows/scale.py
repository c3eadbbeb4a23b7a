"""The flow that finds how many ranks or nodes are worth asking for."""

from typing import Any

from flows.hosted_flow import flow
from flows.lifecycle import drive_in_this_flow, open_spec_run, result_of
from flows.trial import trials_as_subflows
from tasks.stages import build_environment, register_dataset
from tasks.trials import measure_sizes


@flow
def scale(
    spec: str,
    target: str | None = None,
    overrides: list[str] = [],  # noqa: B006 (Prefect's form shows the default)
    run_id: str | None = None,
) -> Any:
    """Time a short trial at each size, and return the run as `--json` prints it.

    Args:
        spec: A spec file, or a preset's name.
        target: A target profile's name or file. Default: the spec's.
        overrides: Settings as KEY=VALUE, such as scale.nodes=1,2,4.
        run_id: The run to take up again, or the id for a new one.
    """
    run = open_spec_run("scale", spec, target, overrides, run_id)
    with trials_as_subflows() as run_trial, drive_in_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        measure_sizes(run, dataset, environment, run_trial)
    return result_of(run)
