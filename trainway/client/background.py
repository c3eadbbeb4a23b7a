"""Driving a run in a process of its own, which outlives the caller and shares none of its modules."""

# ruff: noqa: PLC0415 (only a caller inside a flow has imported Prefect)

import os
import subprocess
import sys
import threading

from trainway.runs.run import Run
from trainway.runtime import own_packages

DRIVER_LOG = "driver.log"


def drive_in_background(run: Run) -> subprocess.Popen[bytes]:
    """Start `flows/drive.py`. Called inside a Prefect flow, the run becomes a subflow of it."""
    # Variables like PREFECT__FLOW_RUN_ID tell a worker's process which flow run it is.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    parent, settings = _calling_flow_run()
    with (run.folder / DRIVER_LOG).open("ab") as log:
        process = subprocess.Popen(
            [*own_packages.command("flows.drive"), run.id, *parent],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=run.folder,
            env=env | settings | {"TRAINWAY_HOME": str(run.home.root)},
            start_new_session=True,
        )
    run.store.expect_driver(process.pid)
    threading.Thread(target=process.wait, daemon=True).start()  # reaps it
    return process


def _calling_flow_run() -> tuple[list[str], dict[str, str]]:
    """Return the id of any flow run that is calling, and the variables that reach its Prefect server."""
    if "prefect" not in sys.modules:
        return [], {}
    from prefect import get_client, runtime, settings

    if not runtime.flow_run.id:
        return [], {}
    variables = settings.get_current_settings().to_environment_variables(exclude_unset=True)
    wanted = {
        name: value
        for name, value in variables.items()
        if name.startswith(("PREFECT_API_", "PREFECT_CLIENT_"))
    }
    return [runtime.flow_run.id], wanted | {
        "PREFECT_API_URL": str(get_client(sync_client=True).api_url).rstrip("/")
    }
