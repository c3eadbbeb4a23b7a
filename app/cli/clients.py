"""The clients that commands use. A command owns its process, which a script or notebook does not."""

from functools import partial

from app.cli.output import Output
from app.cli.runs import IN_THE_SUMMARY, show_run
from flows.drive import drive
from trainway.client.api import Client
from trainway.client.progress_bars import show_progress
from trainway.client.runs import RunHandle
from trainway.runs.record import GATE_MISSED
from trainway.runs.run import Run
from trainway.servers import prefect_api


def client_with_home_prefect() -> Client:
    """Make a client that no Prefect profile of the user's redirects."""
    client = Client()
    prefect_api.use_home_settings(client.home)
    return client


def client_for_runs(out: Output, detach: bool) -> Client:
    """Make a client that drives its runs to their end in this process, unless it is to `detach`."""
    return Client() if detach else Client(driver=partial(_drive_here, out))


def _drive_here(out: Output, run: Run) -> None:
    out.news(f"Run {run.id}")
    with show_progress(run, out.err, () if out.as_json else IN_THE_SUMMARY):
        drive(run)


def show_started(run: RunHandle, out: Output, detach: bool) -> int:
    """Print a run that such a client has started, and return the command's exit status."""
    if detach:
        out.result(run.to_dict(), lambda: out.line(run.id))
        return 0
    exit_status = show_run(run, out).exit_status
    return 1 if exit_status is None else exit_status


def show_all_started(runs: list[RunHandle], out: Output, detach: bool) -> int:
    """Print several such runs, and return the exit status of a failed one, or else the highest."""

    def show() -> None:
        for run in runs:
            show_started(run, out, detach)
            if not (detach or run is runs[-1]):
                out.line("")

    out.result([run.to_dict() for run in runs], show)
    if detach:
        return 0
    statuses = [1 if (status := run.record.exit_status) is None else status for run in runs]
    return next((status for status in statuses if status not in (0, GATE_MISSED)), max(statuses))
