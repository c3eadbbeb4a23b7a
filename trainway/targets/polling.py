"""Asking a scheduler about a job less often, the longer its status has stayed the same."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from trainway.targets.base import JobStatus


def seconds_between_queries(unchanged_seconds: float, most: float) -> float:
    """Return a tenth of the time for which nothing has changed, up to `most`."""
    return min(unchanged_seconds / 10, most)


@dataclass(frozen=True)
class _Answer:
    status: JobStatus
    asked_at: float
    changed_at: float


class RecentStatuses:
    """Each job's last status, for a scheduler that is asked about one job at a time."""

    def __init__(self, most_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._most_seconds, self._clock = most_seconds, clock
        self._answers: dict[str, _Answer] = {}

    def last(self, job: str) -> JobStatus | None:
        return answer.status if (answer := self._answers.get(job)) else None

    def fresh(self, job: str) -> JobStatus | None:
        """Return the last status, unless it is time to ask again."""
        if not (answer := self._answers.get(job)):
            return None
        now = self._clock()
        pause = seconds_between_queries(now - answer.changed_at, self._most_seconds)
        return answer.status if now - answer.asked_at < pause else None

    def remember(self, job: str, status: JobStatus) -> None:
        now, before = self._clock(), self._answers.get(job)
        changed_at = before.changed_at if before and before.status == status else now
        self._answers[job] = _Answer(status, now, changed_at)
