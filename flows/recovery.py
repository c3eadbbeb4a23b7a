"""Giving the worker back the deployed runs that have lost their flow."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Scheduled

from flows.hosted_flow import connect_to_prefect
from flows.lifecycle import is_cancelled
from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home
from trainway.runs import driver
from trainway.runs.run import Run
from trainway.runs.run_index import all_runs

POLL_SECONDS = 5
PATIENCE_SECONDS = 30  # in which someone may resume or retry a run themselves
MAX_PICKUPS = 3  # of one run at one step


class Recovery:
    """Reschedules the deployed runs that are interrupted. Call it often.

    Those that are interrupted at the first call are picked up at once.
    """

    def __init__(self, home: Home) -> None:
        self.home, self.polled = home, 0.0
        self.due: dict[str, float] = {}
        self.pickups: Counter[tuple[str, int]] = Counter()
        self.ended: dict[str, int] = {}  # with the time of the record, which spares reading it

    def __call__(self, api: str) -> list[str]:
        """Look for interrupted runs, and return the ids of those that were picked up."""
        now = time.monotonic()
        if now - self.polled < POLL_SECONDS:
            return []
        due = now + PATIENCE_SECONDS if self.polled else now
        self.polled = now
        interrupted = [run for run in all_runs(self.home) if self._needs_attention(run)]
        self.due = {run.id: self.due.get(run.id, due) for run in interrupted}
        picked = []
        for run in interrupted:
            with connect_to_prefect(api), suppress(httpx.HTTPError, ObjectNotFound, TrainwayError):
                if self._attend(run, now):
                    picked.append(run.id)
        return picked

    def _needs_attention(self, run: Run) -> bool:
        with suppress(FileNotFoundError, BadInput):  # one damaged record must not stop the servers
            written = run.store.path.stat().st_mtime_ns
            if self.ended.get(run.id) != written:
                record = run.current()
                if record.exit_status is not None:
                    self.ended[run.id] = written
                if record.queued and record.exit_status is None:
                    return bool(record.queued_as)
                return record.status == "interrupted" and bool(record.prefect) and not record.parent
        return False

    def _attend(self, run: Run, now: float) -> bool:
        """Reschedule or cancel one run's flow run, and tell whether it was rescheduled."""
        record = run.read()
        assert record.prefect
        with get_client(sync_client=True) as client:
            if record.queued and record.queued_as:
                _end_if_dropped(run, client.read_flow_run(UUID(record.queued_as)))
                return False
            flow_run = client.read_flow_run(UUID(record.prefect.flow_run_id))
            state: Any = Scheduled(message="Its process had gone.")
            if is_cancelled(flow_run):
                driver.cancel(run)
                state = Cancelled(message=f"The run {run.id} was cancelled.")
            elif (
                not flow_run.deployment_id
                or flow_run.state_type is StateType.SCHEDULED
                or now < self.due[run.id]
                or self.pickups[run.id, record.step] >= MAX_PICKUPS
            ):
                return False
            client.set_flow_run_state(flow_run.id, state, force=True)
        self.pickups[run.id, record.step] += 1
        self.due[run.id] = now + PATIENCE_SECONDS
        return not is_cancelled(flow_run)


def _end_if_dropped(run: Run, flow_run: FlowRun) -> None:
    """End a queued run whose flow run has ended without taking it up."""
    if not (flow_run.state and flow_run.state.is_final() and run.read().queued):
        return
    with suppress(TrainwayError):  # another process drives it after all
        if is_cancelled(flow_run):
            driver.cancel(run)
        else:
            cause = f"Its flow could not start: {flow_run.state.message}"
            driver.abandon(
                run,
                TrainwayError(
                    cause, "See worker.log in the home's logs folder.", code="run.flow_not_started"
                ),
            )
