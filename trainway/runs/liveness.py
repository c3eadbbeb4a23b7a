"""Judging from a job's files whether its scheduler is right that it runs, or that it has ended."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from trainway.runs.job_files import JobFiles
from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus

# A longer gap between two polls is this machine's own: it slept, or could not reach the storage.
MAX_POLL_SECONDS = 10
STARTING_TIMEOUTS = 3  # that an elastic job gets for its site's setup
REQUEUED_SECONDS = 10  # for which a status may be stale
NEVER_BEGAN_SECONDS = 5  # to wait for the first file of a job that has failed at its start


class SilenceTimer:
    """Times how long a job's runner has given no heartbeat, by this machine's clock.

    A scheduler notices a lost node by itself, except Slurm where the job may outlive one. So only
    such an `elastic` job is timed before its first heartbeat.
    """

    def __init__(
        self,
        timeout: float,
        first_attempt: int,
        elastic: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.timeout, self.first_attempt, self.elastic = timeout, first_attempt, elastic
        self.clock, self.polled_at = clock, clock()
        self.seconds = 0.0
        self.last: object = None
        self.is_starting = False  # It has waited in the queue since its last heartbeat.

    def has_run_out(self, files: JobFiles, status: JobStatus) -> bool:
        """Count one poll, and tell whether the job should be given up."""
        newest = max([self.first_attempt, *files.starts])
        outcome = files.outcome(self.first_attempt)
        is_queued = status.state is JobState.PENDING
        is_at_work = status.state is JobState.RUNNING and status.expects_heartbeat
        has_succeeded = bool(outcome and outcome["state"] == JobState.SUCCEEDED)
        now, before = self.clock(), self.polled_at
        self.polled_at = now
        self.seconds += min(now - before, MAX_POLL_SECONDS)
        signs = newest, files.heartbeats.get(newest), has_succeeded
        if signs != self.last:
            self.last, self.seconds, self.is_starting = signs, 0, False
        self.is_starting |= is_queued
        if is_queued and has_succeeded:  # The scheduler has requeued it, and need not have.
            return self.seconds > REQUEUED_SECONDS
        if not is_at_work:
            self.seconds = 0
        return self.seconds > self._limit(files, newest, has_succeeded)

    def _limit(self, files: JobFiles, newest: int, has_succeeded: bool) -> float:
        if has_succeeded:
            return self.timeout
        if self.is_starting or newest not in files.starts or newest in files.exits:
            return STARTING_TIMEOUTS * self.timeout if self.elastic else math.inf
        # The runner of an earlier release has no heartbeat.
        return self.timeout if newest in files.heartbeats else math.inf


def seconds_for_late_files(files: JobFiles, first_attempt: int, state: JobState) -> float:
    """Return how long after its end a job's last files are still worth waiting for."""
    late, newest = files.storage.late_seconds, max([first_attempt, *files.starts])
    if files.outcome(first_attempt):
        return 0 if files.has_all_events(first_attempt) else late
    if state is JobState.SUCCEEDED:
        return late
    # Otherwise the scheduler has ended the job, or its runner has handed it on.
    if state not in (JobState.FAILED, JobState.LOST) or newest in files.exits:
        return 0
    never_began = state is JobState.FAILED and newest not in files.starts
    return min(late, NEVER_BEGAN_SECONDS) if never_began else late
