"""Submitting a run's jobs at most once, and following them to their end."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from trainway.core.errors import RunCancelled, TrainwayError
from trainway.core.text import last_lines
from trainway.execution import preloading
from trainway.runs import cost, reservations
from trainway.runs.control import CANCEL_SECONDS
from trainway.runs.job_files import JobFiles
from trainway.runs.liveness import SilenceTimer, seconds_for_late_files
from trainway.runs.record import NO_ANSWER, QUEUED, JobEntry
from trainway.runs.run import Run
from trainway.runtime import checkpoint_files, forks, references
from trainway.runtime.events import Event
from trainway.runtime.job import Job, JobState
from trainway.runtime.records import Diagnosis
from trainway.spec.fields import seconds_in
from trainway.spec.model import Compute
from trainway.targets import launcher_settings
from trainway.targets.base import Failure, JobStatus


class JobFailed(TrainwayError):
    """A job has failed. Its `code` is that of the rank's own error, or `job.KIND` by its diagnosis."""

    code = "job.failed"

    def __init__(self, diagnosis: Diagnosis) -> None:
        kind = re.sub(r"\W+", "_", diagnosis["kind"])
        code = diagnosis.get("error_code") or (self.code if kind == "job" else f"job.{kind}")
        super().__init__(diagnosis["cause"], diagnosis["advice"], code=code)
        self.args = (diagnosis,)
        self.diagnosis = diagnosis

    @property
    def headline(self) -> str:
        """The cause, after the rank and the host if they are known."""
        rank, host = self.diagnosis.get("rank"), self.diagnosis.get("host")
        return ("" if rank is None else f"Rank {rank} on {host}: ") + self.cause

    def __str__(self) -> str:
        stop = "" if self.cause.endswith((".", "?", "!")) else "."
        return f"{self.headline}{stop} {self.advice}"

    def details(self) -> dict[str, object]:
        shown = {key: value for key, value in self.diagnosis.items() if key != "error_code"}
        return {**super().details(), **shown, "code": self.code}


def new_job(run: Run, name: str, program: list[str], **fields: Any) -> Job:
    """Build a job with the run's environment, topology and limits, unless `fields` replace them."""
    record, compute, target = run.read(), run.spec.compute, run.target
    assert record.environment and record.compute
    backend = {} if compute.backend == "auto" else {"TORCH_BACKEND": compute.backend}
    job = Job(
        run_id=run.id,
        created=record.created,
        name=name,
        folder=run.job_folder(name),
        python=record.environment.python,
        image=record.environment.image,
        library=target.storage.put(run.library),
        protocol=run.protocol.version,
        program=program,
        topology=record.compute,
        env=target.profile.env | backend | record.spec["env"],
        seconds=seconds_in(compute.time_limit),
        max_restarts=compute.max_restarts,
        hang_seconds=seconds_in(compute.hang_timeout) if compute.hang_timeout else None,
        **launcher_settings.for_job(compute),
    )
    if compute.is_elastic and name == "train":
        job = replace(job, options=job.options | {"min_nodes": compute.min_nodes})
    elif compute.is_elastic:  # Any other job has a fixed size, and must not wait for more nodes.
        job = job.on_nodes(compute.min_nodes or 1)
    if target.takes_turns:
        asked = reservations.options_for(run, name)
        job = replace(job, options=job.options | {"reservation": asked})
    # torchrun takes seconds to start, and has nothing to do for one rank outside a scheduler.
    if _is_plain_torchrun(compute) and job.topology.ranks == 1 and target.takes_turns:
        job = replace(job, launcher="none")
    job = replace(job, **fields)
    return references.defer_references(job) if run.protocol.fills_references else job


def _is_plain_torchrun(compute: Compute) -> bool:
    return compute.launcher == "torchrun" and not (
        compute.launcher_args or compute.rendezvous_endpoint
    )


def can_fork(run: Run) -> bool:
    """Tell whether a built-in recipe's jobs on CPUs may be forks of a process with its libraries.

    They must run here, in this interpreter, and ask nothing of their launcher.
    """
    spec, target = run.spec, run.target
    is_here = target.is_this_machine and not (target.profile.python or spec.environment.is_custom)
    is_plain = _is_plain_torchrun(spec.compute) and spec.compute.backend != "mpi"
    return is_here and is_plain and run.protocol.forks and preloading.is_available()


def with_forks(run: Run, job: Job, libraries: Sequence[str]) -> Job:
    """Have a job's processes forked from one that has imported the `libraries`, where that is safe."""
    has_late_variables = "later_env" in job.options  # which a library may read as it is imported
    if has_late_variables or not (libraries and job.topology.device == "cpu" and can_fork(run)):
        return job
    return replace(job, launcher=forks.LAUNCHER, options=job.options | {"preload": [*libraries]})


def one_process_per_node(job: Job) -> Job:
    """Reshape a job for a program that needs no launcher, and starts its `workers` itself."""
    shape = job.topology
    count = shape.processes_per_node
    return replace(
        job,
        launcher=job.launcher if job.launcher == forks.LAUNCHER else "none",
        launcher_args=[],
        topology=replace(shape, processes_per_node=1, threads=shape.threads * count),
        options=job.options | {"gpus": 0 if shape.device == "cpu" else count},
        settings={**job.settings, "workers": count},
    )


OnPoll = Callable[[JobFiles, list[Event], JobStatus], None]


def submit_and_wait(run: Run, job: Job, on_poll: OnPoll) -> JobFiles:
    """Submit the job, or join it if it was submitted before, and return its files once it has succeeded.

    A job restarts its own ranks. Only one that has died as a whole is submitted again.

    Raises:
        JobFailed: With the diagnosis of the rank that failed first.
        RunCancelled: If the run or the job is cancelled.
    """
    files, stalled_attempts = JobFiles(run.target.storage, job.folder), 0
    while True:
        files.read_records()
        progress = _progress(run, job, files)
        entry = _submit(run, job, files)
        status = _follow(run, job, entry, files, on_poll)
        run.target.scheduler.release(entry.folder, entry.id or "")
        outcome = files.outcome(entry.first_attempt)
        if outcome and outcome["state"] == JobState.SUCCEEDED:
            return files
        if status.state is JobState.CANCELLED:
            run.cancellation.request()
            raise RunCancelled(f"The job {entry.id} was cancelled.")
        run.store.close_job(job.name)
        if status.failure:
            raise JobFailed(_with_failure(outcome["error"] if outcome else None, status.failure))
        if outcome and outcome["state"] != JobState.PREEMPTED and outcome["error"]:
            raise JobFailed(outcome["error"])
        ending = f"The job {entry.id} has ended as {status.state.value}: {status.reason or 'it was told to stop'}."
        stalled_attempts = 0 if _progress(run, job, files) > progress else stalled_attempts + 1
        # One that has failed before its runner began, as in `module load`, would only do so again.
        never_began = status.state is JobState.FAILED and entry.first_attempt not in files.starts
        if never_began or stalled_attempts > job.max_restarts or not job.max_restarts:
            log = _end_of_runner_log(run, job)
            cause = " ".join([ending, *log[-1:]]) if never_began else ending
            advice = f"{status.page or f'`trainway logs {run.id}`'} shows its output."
            raise JobFailed(
                {"rank": None, "kind": "job", "cause": cause, "advice": advice, "log": log}
            )
        run.log.info(f"{ending} Submitting it again.")


def _with_failure(of_ranks: Diagnosis | None, failure: Failure) -> Diagnosis:
    """Put the scheduler's cause in place of the ranks', and keep their rank, host and log."""
    kind, cause, advice = failure.kind, failure.cause, failure.advice
    if of_ranks:
        return of_ranks | {"kind": kind, "cause": cause, "advice": advice}
    return {"rank": None, "log": [], "kind": kind, "cause": cause, "advice": advice}


@contextmanager
def submit_early(run: Run, job: Job) -> Iterator[None]:
    """Submit the job during the block, ahead of `submit_and_wait`, and stop it if the block is refused."""
    (files := JobFiles(run.target.storage, job.folder)).read_records()
    try:
        with ThreadPoolExecutor(1) as thread:  # It may have to wait for its preloader.
            submitted = thread.submit(_submit, run, job, files)
            yield
        submitted.result()
    except TrainwayError:
        stop_jobs(run)
        raise


def _follow(run: Run, job: Job, entry: JobEntry, files: JobFiles, on_poll: OnPoll) -> JobStatus:
    """Poll a job until it has ended, passing its events to `on_poll`, and return its last status.

    A job whose runner falls silent is ended, and counts as lost.
    """
    timeout = seconds_in(run.target.profile.heartbeat_timeout)
    silence = SilenceTimer(timeout, entry.first_attempt, bool(job.options.get("min_nodes")))
    logged_reason, is_abandoned = "", entry.closed
    if is_abandoned:  # by an earlier driver, which may have died before the scheduler knew
        run.target.scheduler.abandon(entry.folder, entry.id or "")
    ended: tuple[JobStatus, float] | None = None
    while True:
        outcome = files.outcome(entry.first_attempt)
        status = ended[0] if ended else status_of(run, entry, ending=is_abandoned or bool(outcome))
        has_succeeded = outcome and outcome["state"] == JobState.SUCCEEDED
        if has_succeeded and (is_abandoned or status.state is JobState.UNKNOWN):
            status = JobStatus(JobState.SUCCEEDED)
        elif is_abandoned and status.state.is_final:
            status = JobStatus(
                JobState.LOST, f"it gave no sign of life in the heartbeat_timeout of {timeout} s"
            )
        on_poll(files, files.poll(), status)
        while files.is_behind:
            run.cancellation.check()
            on_poll(files, files.poll(), status)
        if run.target.profile.price:
            is_running = status.state is JobState.RUNNING
            run.store.charge(*cost.spent(run.read(), job.name, files, is_running))
        if status.page and status.page != run.read().job_page:
            run.store.set_job_page(status.page)
            run.log.info(f"The job's page: {status.page}")
        if status.state.is_final:
            ended = ended or (status, time.monotonic())
            late = seconds_for_late_files(files, entry.first_attempt, status.state)
            if (
                status.failure
                or status.is_given_up
                or (is_abandoned and not has_succeeded)
                or time.monotonic() >= ended[1] + late
            ):
                return status
            run.progress("Waiting for the job's last files")
        elif not is_abandoned and silence.has_run_out(files, status):
            if not has_succeeded:
                run.log.info(f"Job {entry.id} has been silent for {timeout} seconds. Ending it.")
                run.store.close_job(job.name)
            run.target.scheduler.abandon(entry.folder, entry.id or "")
            is_abandoned = True
        elif waiting := waiting_for(status):
            run.progress(waiting)
            if logged_reason != (reason := waiting.partition(", estimated")[0]):
                logged_reason = reason
                run.log.info(f"Job {entry.id}. {waiting}")
        elif logged_reason:
            logged_reason = ""
            run.log.info(f"Job {entry.id} is {status.state.value}.")
        run.cancellation.check()
        time.sleep(run.target.scheduler.poll_seconds)


def status_of(run: Run, entry: JobEntry, ending: bool = False) -> JobStatus:
    return run.target.scheduler.status(entry.folder, entry.id or "", ending)


def waiting_for(status: JobStatus) -> str | None:
    """Say why a job is not running yet, or return None if it is not waiting."""
    if status.state is JobState.UNKNOWN:
        return f"{NO_ANSWER}{status.reason}"
    if status.state is JobState.PENDING:
        return f"{QUEUED}{status.reason or 'not yet scheduled'}"
    return None


def _end_of_runner_log(run: Run, job: Job) -> list[str]:
    size = run.target.storage.sizes(job.folder, r"/runner\.log$").get("runner.log")
    if not size:
        return []
    end = run.target.storage.read(f"{job.folder}/runner.log", max(0, size - 4000))
    return last_lines(end, 25).splitlines()


def _progress(run: Run, job: Job, files: JobFiles) -> tuple[int, float]:
    """Measure how far a job has saved: its newest checkpoint's step, and when a script last saved its own."""
    markers = run.target.storage.sizes(
        f"{job.folder}/{checkpoint_files.FOLDER}", checkpoint_files.MARKER
    )
    script_saves = (start.get("saved_at", 0) for start in files.starts.values())
    return checkpoint_files.newest_step(markers), max(script_saves, default=0)


def _submit(run: Run, job: Job, files: JobFiles) -> JobEntry:
    """Submit a job unless it was submitted before, recording the intent first."""
    entry = run.read().jobs.get(job.name)
    if entry and not entry.closed and entry.id:
        return entry
    # A driver may have died between submitting a job and recording its id.
    job_id = run.target.scheduler.find(job) if entry else None
    if entry and entry.closed and job_id and job_id == entry.id:
        return entry  # It was given up, and has not yet ended.
    if entry and not entry.closed and entry.first_attempt in files.starts:
        job_id = job_id or files.starts[entry.first_attempt]["job_id"]
    if not (entry and job_id):
        entry = JobEntry(folder=job.folder, first_attempt=max(files.starts, default=0) + 1)
        run.store.put_job(job.name, entry)
        run.cancellation.check()
        # A trained model is always scored, so the cap stops only training.
        budget = cost.seconds_left(run.read(), job.topology.nodes) if job.name == "train" else None
        job = replace(job, budget_seconds=budget, submitted=time.time())
        job_id = run.target.scheduler.submit_when_there_is_room(job, run.progress)
    return run.store.set_job_id(job.name, job_id)


def stop_jobs(run: Run) -> None:
    """Cancel the run's jobs, and wait for them to save and end."""
    deadline = time.monotonic() + CANCEL_SECONDS
    for name, entry in run.read().jobs.items():
        run.target.scheduler.cancel(entry.folder, entry.id)
        while not (state := status_of(run, entry, ending=True).state).is_final:
            if time.monotonic() > deadline:
                run.log.warning(f"The job {entry.id} was told to stop, and has not yet.")
                return
            time.sleep(run.target.scheduler.poll_seconds)
        run.target.scheduler.release(entry.folder, entry.id or "")
        if state is not JobState.SUCCEEDED:
            run.store.close_job(name)
    run.store.cancel_attempts()
