"""Letting a flow be called like a function, with no Prefect server started beforehand."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trainway.servers import prefect_api

prefect_api.prepare_environment()

from prefect import Flow, get_client  # noqa: E402
from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId  # noqa: E402
from prefect.events.worker import EventsWorker  # noqa: E402
from prefect.logging.handlers import APILogWorker  # noqa: E402
from prefect.settings import PREFECT_API_URL  # noqa: E402

from flows.lifecycle import cancel_run, this_run_id  # noqa: E402
from tasks.base import unconfirmed  # noqa: E402
from trainway.core.home import Home  # noqa: E402

SETTLE_SECONDS = 10


class HostedFlow(Flow[..., Any]):
    """A Prefect flow that finds or starts a server when it is called."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if url := PREFECT_API_URL.value():
            with connect_to_prefect(url):
                prefect_api.require_answer(url)
                return super().__call__(*args, **kwargs)
        with prefect_api.find_or_start_server(Home.open()) as server, connect_to_prefect(*server):
            return super().__call__(*args, **kwargs)


def flow(function: Callable[..., Any]) -> HostedFlow:
    """Make a Prefect flow whose flow runs are named after their Trainway run, and cancel it with them."""
    return HostedFlow(
        function, name=function.__name__, flow_run_name=this_run_id, on_cancellation=[cancel_run]
    )


@contextmanager
def connect_to_prefect(
    url: str, temporary: bool = False, home: Home | None = None
) -> Iterator[None]:
    """Point Prefect's clients at `url` for the block, and then let a `temporary` server catch up."""
    with prefect_api.point_at(url, home):
        try:
            yield
        finally:
            if temporary:
                _settle()


def _settle() -> None:
    """Wait until a server that is about to stop has the task states and logs, which go in the background."""
    EventsWorker.drain_all()
    APILogWorker.drain_all()
    deadline = time.monotonic() + SETTLE_SECONDS
    with get_client(sync_client=True) as client:
        while unconfirmed and time.monotonic() < deadline:
            wanted = TaskRunFilter(id=TaskRunFilterId(any_=list(unconfirmed)))
            for task in client.read_task_runs(task_run_filter=wanted):
                if task.state and task.state.is_final():
                    unconfirmed.discard(task.id)
            time.sleep(0.05)
    unconfirmed.clear()
