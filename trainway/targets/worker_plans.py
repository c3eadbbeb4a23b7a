"""From the settings `data.dask` and `data.workers` to a plan for Dask."""

# ruff: noqa: PLC0415 (`data register` starts faster without the targets)

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.environments import snapshots
from trainway.execution.workers import Plan

HERE = ("auto", "process", "local")


def plan_for(home: Home, dask: str, count: int | None, on_login_node: bool = False) -> Plan:
    """Build the plan for a value of `data.dask`.

    Batch jobs are queued from the machine that reads the data.
    """
    if dask in HERE:
        return Plan(dask, count)
    if "://" in dask:
        return Plan(
            dask, count, library=str(snapshots.take_snapshot(home, snapshots.library_files()))
        )
    from trainway.targets import kinds

    try:
        profile = kinds.load_profile(dask, home)
    except BadInput as error:
        advice = f"Give {', '.join(HERE)}, tcp://HOST:PORT or a cluster's profile. {error.advice}"
        raise BadInput(error.cause, advice, code=error.code) from error
    return kinds.open_target(profile, home, offline=True).dask_plan(count, on_login_node)
