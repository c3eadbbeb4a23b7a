"""What all of Trainway's tasks have in common: their retries, and how they report to Prefect."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import artifacts, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from trainway.core.errors import TransientError
from trainway.runs.run import Run

PROGRESS_SECONDS = 5

# This process's task runs, whose end a temporary server must record before it stops.
unconfirmed: set[UUID] = set()


def is_transient(task: object, run: object, state: Any) -> bool:
    """Tell Prefect whether a task's failure is worth a retry."""
    return isinstance(state.data, TransientError)


# A stage is safe to repeat. Prefect's cache stays off: the run record already knows what is done.
STAGE: dict[str, Any] = {
    "retries": 3,
    "retry_delay_seconds": [2, 10, 30],
    "retry_condition_fn": is_transient,
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


@contextmanager
def log_to_prefect(run: Run) -> Iterator[None]:
    """Send the run's log to the current task run's."""
    unconfirmed.add(UUID(task_run.get_id()))
    if (attempt := task_run.get_run_count()) > 1:
        run.log.info(
            f"A server did not answer. This is attempt {attempt} of {task_run.get_task_name()}."
        )
    earlier, logger = run.log.listener, get_run_logger()
    run.log.listener = lambda text: logger.info("%s", text)
    try:
        yield
    finally:
        run.log.listener = earlier


@contextmanager
def show_progress(run: Run, description: str) -> Iterator[None]:
    """Show the run's progress as a bar on the current task run's page."""
    bar: Any = None
    shown = time.monotonic()
    with suppress(httpx.HTTPError):  # the record has it all, should Prefect be down
        bar = artifacts.create_progress_artifact(0, description=description)

    def show(label: str, done: int, total: int | None, at_once: bool = False) -> None:
        nonlocal shown
        if bar and total and (at_once or time.monotonic() - shown > PROGRESS_SECONDS):
            try:
                artifacts.update_progress_artifact(bar, min(100, 100 * done / total))
                shown = time.monotonic()
            except httpx.HTTPError:
                shown = time.monotonic() + 20 * PROGRESS_SECONDS  # each try takes seconds

    earlier, run.progress.listener = run.progress.listener, show
    try:
        yield
        show(description, 1, 1, at_once=True)
    finally:
        run.progress.listener = earlier


def publish_table(
    run: Run, what: str, columns: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    """Publish a table in Prefect.

    Its key holds the run's name, so that Prefect shows that model's history.
    """
    key = re.sub(r"[^a-z0-9]+", "-", f"{run.spec.name} {what}".lower())
    table = [dict(zip(columns, row, strict=True)) for row in rows]
    with suppress(httpx.HTTPError):
        artifacts.create_table_artifact(table, key, f"The {what} of the run {run.id}")
