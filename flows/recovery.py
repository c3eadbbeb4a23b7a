"""Giving the worker back the deployed runs that have lost their flow."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Scheduled

from flows.hosting import connected
from flows.lifecycle import is_cancelled
from trainway.home import Home
from trainway.runs import driver
from trainway.runs.run import Run

LOOK_SECONDS = 5
PATIENCE_SECONDS = 30  # in which someone may resume or retry a run themselves
MOST_PICKUPS = 3  # of one run at one step


class Recovery:
    """Call it often. The runs that are interrupted at the first call are picked up at once."""

    def __init__(self, home: Home) -> None:
        self.home, self.looked = home, 0.0
        self.due: dict[str, float] = {}
        self.pickups: Counter[tuple[str, int]] = Counter()
        self.ended: dict[str, int] = {}  # with the time of the record, which spares reading it

    def __call__(self, api: str) -> list[str]:
        """The runs that were picked up."""
        now = time.monotonic()
        if now - self.looked < LOOK_SECONDS:
            return []
        due = now + PATIENCE_SECONDS if self.looked else now
        self.looked, interrupted = now, [run for run in Run.all(self.home) if self._is_left(run)]
        self.due = {run.id: self.due.get(run.id, due) for run in interrupted}
        picked = []
        for run in interrupted:
            with connected(api), suppress(httpx.HTTPError, ObjectNotFound):
                picked += [run.id] if self._attend(run, now) else []
        return picked

    def _is_left(self, run: Run) -> bool:
        with suppress(FileNotFoundError):
            written = (run.folder / "run.json").stat().st_mtime_ns
            if self.ended.get(run.id) != written:
                record = run.current()
                if record.exit_status is not None:
                    self.ended[run.id] = written
                return record.status == "interrupted" and bool(record.prefect)
        return False

    def _attend(self, run: Run, now: float) -> bool:
        record = run.read()
        assert record.prefect
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(record.prefect["flow_run_id"])
            state: Any = Scheduled(message="Its process had gone.")
            if is_cancelled(flow_run):
                driver.cancel(run)
                state = Cancelled(message=f"The run {run.id} was cancelled.")
            elif (
                not flow_run.deployment_id
                or flow_run.state_type is StateType.SCHEDULED
                or now < self.due[run.id]
                or self.pickups[run.id, record.step] >= MOST_PICKUPS
            ):
                return False
            client.set_flow_run_state(flow_run.id, state, force=True)
        self.pickups[run.id, record.step] += 1
        self.due[run.id] = now + PATIENCE_SECONDS
        return not is_cancelled(flow_run)
