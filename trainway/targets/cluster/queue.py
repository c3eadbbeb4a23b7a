"""Submitting to a scheduler at most once, and asking after jobs without pestering it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from tenacity import (
    Retrying,
    retry_if_exception_type,
    retry_if_not_result,
    stop_after_attempt,
    wait_exponential,
    wait_fixed,
)

from trainway.core.errors import BadInput, TrainwayError
from trainway.runtime.job import JobState
from trainway.runtime.scheduler_commands import UNREACHABLE
from trainway.targets.base import JobStatus, QueueFull
from trainway.targets.cluster.batch_system import (
    HELD_AFTER_FAILURE,
    TOO_MANY_JOBS,
    BatchSystem,
    ListedJob,
    NoAnswer,
)
from trainway.targets.polling import seconds_between_queries
from trainway.targets.remote.connection import ConnectionLost
from trainway.targets.remote.site import Site

MIN_SECONDS, MAX_SECONDS = 1, 60  # between two queries
PATIENCE_SECONDS = 600
MAX_RETRY_SECONDS = 30  # between two tries, while the scheduler does not answer
CANCEL_TRIES = 3
SETTLE_SECONDS = 5  # for a submission that got no answer to show up in the queue


class CancelFailed(TrainwayError):
    """The scheduler's command for cancelling a job has failed."""

    code = "cluster.cancel_failed"


def _matching(jobs: list[ListedJob], name: str, job_id: str | None) -> list[ListedJob]:
    """Select the jobs with this name or id.

    An array's element has the array's name, so it goes by its id.
    """
    return [job for job in jobs if name == job.name or job_id == job.id]


def _judged(job: ListedJob) -> ListedJob:
    """Count a job as ended if the scheduler holds it after a node's failure, since nobody releases it."""
    if job.status.state is JobState.PENDING and HELD_AFTER_FAILURE.search(job.status.reason):
        reason = job.status.reason.partition(", estimated")[0]
        return job._replace(status=JobStatus(JobState.PREEMPTED, reason))
    return job


class Queue:
    """The user's jobs in a scheduler's queue.

    One listing serves all of them. Jobs are found by name, which a successor keeps.
    """

    def __init__(
        self, scheduler: BatchSystem, site: Site, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.scheduler, self.site, self.clock = scheduler, site, clock
        self.followed: set[str] = set()
        self.listing: list[ListedJob] | NoAnswer = []
        self.asked, self.changed = float("-inf"), clock()
        self.lock = threading.Lock()

    def _jobs(self, soon: bool) -> list[ListedJob]:
        """Return the listing, and query the scheduler again if that is due.

        `soon` shortens the interval.
        """
        with self.lock:
            now = self.clock()
            pause = max(seconds_between_queries(now - self.changed, MAX_SECONDS), MIN_SECONDS)
            answers = isinstance(self.listing, list)
            if now - self.asked >= (MIN_SECONDS if soon and answers else pause):
                before = self._states()
                try:
                    self.listing = list(map(_judged, self.scheduler.jobs(self.site, self.followed)))
                except NoAnswer as silence:
                    self.listing = silence
                self.asked = self.clock()
                self.changed = self.changed if self._states() == before else self.asked
            if isinstance(self.listing, NoAnswer):
                raise self.listing.with_traceback(None)
            return self.listing

    def _states(self) -> dict[str, JobState] | None:
        if isinstance(self.listing, NoAnswer):
            return None
        return {job.id: job.status.state for job in self.listing if job.id in self.followed}

    def forget(self) -> None:
        """Mark the last listing as out of date."""
        self.asked = float("-inf")

    def status(self, name: str, job_id: str, soon: bool = False) -> JobStatus:
        """Return the status of the job or of its successor, or `UNKNOWN` if the scheduler does not answer."""
        if job_id and job_id not in self.followed:
            self.followed.add(job_id)
            self.forget()
        try:
            jobs = _matching(self._jobs(soon), name, job_id)
        except NoAnswer as silence:
            return JobStatus(JobState.UNKNOWN, silence.cause)
        live = (job.status for job in jobs if not job.status.state.is_final)
        exact = (job.status for job in jobs if job.id == job_id)
        return next(live, None) or next(
            exact, JobStatus(JobState.LOST, "the scheduler does not know it")
        )

    def unfinished(self, name: str, job_id: str | None = None) -> list[str]:
        """List the ids of the unfinished jobs with this name or id.

        It waits for a scheduler that does not answer, since a guess could submit a job twice.
        """
        if job_id:
            self.followed.add(job_id)
        deadline = self.clock() + PATIENCE_SECONDS

        def list_afresh() -> list[ListedJob]:
            self.forget()
            return self._jobs(True)

        jobs = Retrying(
            retry=retry_if_exception_type(NoAnswer),
            wait=wait_exponential(max=MAX_RETRY_SECONDS),
            stop=lambda _: self.clock() > deadline,
            reraise=True,
        )(list_afresh)
        return [job.id for job in _matching(jobs, name, job_id) if not job.status.state.is_final]

    def submit(self, name: str, folder: str, started: Callable[[], str | None]) -> str:
        """Submit the folder's `job.sh` unless an earlier try has got through, and return the job's id.

        `started` gives the id of a job that has written files since, and may already have left the
        queue.
        """
        script = self.site.call("read", f"{folder}/job.sh").decode()
        command, lock = [*self.scheduler.submit_command(script), "job.sh"], f"{folder}/submit.lock"
        command = ["env", "-u", "SBATCH_CLUSTERS", *command]  # only this cluster is followed
        deadline, was_full = self.clock() + PATIENCE_SECONDS, False

        def try_to_submit() -> str:
            """Return the job's id, or "" if it is unknown whether the scheduler has taken the job."""
            nonlocal was_full
            self.site.call("run", ["true"], "", folder, 300, lock)  # waits for an earlier try
            if found := next(iter(self.unfinished(name)), None) or started():
                return found
            try:
                done = self.site.run_once(command, folder, lock)
                self.forget()
                if not done.code and (job_id := self.scheduler.job_id(done.out)):
                    return job_id
                # With no job in the way, the limit is zero, and waiting would not help.
                if TOO_MANY_JOBS.search(done.err) and self._has_jobs():
                    raise QueueFull(f"{done.error_text}.")
            except ConnectionLost:
                if (
                    self.clock() > deadline
                ):  # A later try finds the job by its name, if there is one.
                    raise
                return ""
            if TOO_MANY_JOBS.search(done.err) and not was_full:  # That job may just have ended.
                was_full = True
                return try_to_submit()
            unsure = not done.code or UNREACHABLE.search(done.err) or "cannot connect" in done.err
            if not unsure or self.clock() > deadline:
                raise BadInput(
                    f"{self.scheduler.submit[0]} refused the job: {done.error_text}.",
                    f"See {folder}/job.sh.",
                    code="cluster.job_refused",
                )
            return ""

        return Retrying(retry=retry_if_not_result(bool), wait=wait_fixed(SETTLE_SECONDS))(
            try_to_submit
        )

    def _has_jobs(self) -> bool:
        return any(not job.status.state.is_final for job in self._jobs(True))

    def remove_held(self, name: str, job_id: str) -> None:
        """Cancel the jobs with this name or id that the last listing has shown as held for good."""
        jobs = _matching(self.listing, name, job_id) if isinstance(self.listing, list) else []
        if held := [job.id for job in jobs if HELD_AFTER_FAILURE.search(job.status.reason)]:
            self.site.run(self.scheduler.cancel, *held)
            self.forget()

    def cancel(self, name: str, job_id: str | None = None) -> None:
        """Cancel the unfinished jobs with this name or id."""

        def try_to_cancel() -> None:
            if not (ids := self.unfinished(name, job_id)):
                return
            done = self.site.run(self.scheduler.cancel, *ids)
            self.forget()
            if done.code:
                cause = f"{self.scheduler.cancel} failed: {done.error_text}."
                raise CancelFailed(cause, "Cancel the run again.")

        Retrying(
            retry=retry_if_exception_type(CancelFailed),
            wait=wait_fixed(SETTLE_SECONDS),
            stop=stop_after_attempt(CANCEL_TRIES),
            reraise=True,
        )(try_to_cancel)
