"""The flow that finds how many ranks or nodes are worth asking for."""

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
from tasks.trials import measure_sizes
from trainway.core.home import Home
from trainway.pipeline.start import open_run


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
    overrides = current_overrides(overrides)
    with refusal_as_event(spec):
        run = open_run(Home.open(), spec, target, overrides, run_id or this_run_id(), "scale")
    with trials_as_subflows() as run_trial, driven_by_this_flow(run):
        dataset = register_dataset(run)
        environment = build_environment(run)
        measure_sizes(run, dataset, environment, run_trial)
    return result_of(run)
