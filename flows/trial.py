"""The trials of a sweep or a scaling study, each as a subflow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from prefect import flow
from prefect.settings import PREFECT_API_URL

from flows.hosted_flow import connect_to_prefect
from flows.lifecycle import drive_in_this_flow, result_of, this_flow_run
from flows.subflows import run_as_subflow
from tasks.stages import build_environment, provision_compute, register_dataset, train_model
from trainway.core.errors import RunCancelled
from trainway.runs.record import ACTIVE
from trainway.runs.run import Run
from trainway.studies import trial_runs

REPORTING_SECONDS = 10


@contextmanager
def trials_as_subflows() -> Iterator[trial_runs.TrialRunner]:
    """Yield a function that runs a trial, on any thread, as a subflow of the current flow run."""
    parent, url = this_flow_run().id, PREFECT_API_URL.value()
    running: set[Run] = set()

    def run_trial(run: Run) -> None:
        @flow(flow_run_name=run.id)
        def trial() -> Any:
            with drive_in_this_flow(run):
                with trial_runs.preparation_lock:
                    dataset = register_dataset(run)
                    environment = build_environment(run)
                    compute = provision_compute(run, dataset, environment)
                train_model(run, compute)
            return result_of(run)

        running.add(run)
        try:
            with connect_to_prefect(url, home=run.home):
                state = run_as_subflow(trial, {}, parent)
            if not state.is_cancelled():
                state.result()  # which raises what the trial has
        except httpx.HTTPError:  # an outage of Prefect must not cost the trial
            if run.read().status != "cancelled" or not run.cancellation.is_requested:
                trial_runs.train_child(run)
        finally:
            running.discard(run)
        if run.read().status == "cancelled":
            raise RunCancelled("The trial was cancelled.")

    try:
        yield run_trial
    finally:
        # The threads are daemons, so those whose trials have ended get a moment to tell Prefect.
        deadline = time.monotonic() + REPORTING_SECONDS
        while time.monotonic() < deadline and any(
            run.read().status not in ACTIVE for run in running.copy()
        ):
            time.sleep(0.05)
