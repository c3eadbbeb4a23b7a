"""What makes a stage a Prefect task."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar
from uuid import UUID

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from trainway.runs.run import Run

Result = TypeVar("Result")

# This process's task runs, whose end a temporary server must record before it stops.
unconfirmed: set[UUID] = set()


def stage_task(name: str, stage: Callable[[Run], Result]) -> Task[[Run], Result]:
    """Prefect's cache stays off: the run record already knows what is done."""

    def logged(run: Run) -> Result:
        unconfirmed.add(UUID(task_run.get_id()))
        earlier, logger = run.listener, get_run_logger()
        run.listener = lambda text: logger.info("%s", text)
        try:
            return stage(run)
        finally:
            run.listener = earlier

    return Task(logged, name=name, cache_policy=NO_CACHE, persist_result=False)
