"""Submitting a run's jobs at most once, and following them to their end."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from typing import Any

from trainway import launcher_settings
from trainway.errors import RunCancelled, TrainwayError
from trainway.home import Home
from trainway.runs.record import JobEntry, Record
from trainway.runs.run import Run
from trainway.runtime.job import Job, JobState, Topology
from trainway.spec.fields import seconds_in
from trainway.spec.model import Compute
from trainway.targets.base import JobStatus, Target

Event = dict[str, Any]


class JobFailed(TrainwayError):
    def __init__(self, diagnosis: dict[str, Any]) -> None:
        super().__init__(diagnosis["cause"], diagnosis["advice"])
        self.args = (diagnosis,)
        self.diagnosis = diagnosis

    def __str__(self) -> str:
        rank, host = self.diagnosis.get("rank"), self.diagnosis.get("host")
        return ("" if rank is None else f"Rank {rank} on {host}: ") + super().__str__()

    def details(self) -> dict[str, object]:
        return super().details() | self.diagnosis


def folder_of(target: Target, run_id: str, name: str) -> str:
    return target.path(f"runs/{run_id}/{name}")


def new_job(home: Home, record: Record, target: Target, name: str, **fields: Any) -> Job:
    """A job with the run's environment, topology and limits."""
    assert record.environment and record.compute
    compute = Compute.model_validate(record.spec["compute"])
    backend = {} if compute.backend == "auto" else {"TORCH_BACKEND": compute.backend}
    defaults = {
        "run_id": record.run_id,
        "name": name,
        "folder": folder_of(target, record.run_id, name),
        "python": record.environment["python"],
        "library": target.put(home / "code" / record.library),
        "topology": Topology(**record.compute),
        **launcher_settings.for_job(compute),
        "env": record.profile["env"] | backend | record.spec["env"],
        "seconds": seconds_in(compute.time_limit),
    }
    return Job(**defaults | fields)


class JobFiles:
    """What a job has written so far, read only through its target."""

    def __init__(self, target: Target, folder: str) -> None:
        self.target, self.folder = target, f"{folder}/attempts"
        self.starts: dict[int, Event] = {}
        self.exits: dict[int, Event] = {}
        self._offsets: dict[str, int] = {}

    def poll(self) -> list[Event]:
        """The new events in order, each with its attempt's number."""
        events = []
        for name, size in sorted(self.target.sizes(self.folder).items()):
            match = re.fullmatch(r"(\d+)/(start\.json|exit\.json|events-\d+\.jsonl)", name)
            offset = self._offsets.get(name, 0)
            if not match or size <= offset:
                continue
            attempt, content = int(match[1]), self.target.read(f"{self.folder}/{name}", offset)
            if match[2].endswith(".json"):
                (self.starts if match[2] == "start.json" else self.exits)[attempt] = json.loads(
                    content
                )
            else:
                content = content[: content.rfind(b"\n") + 1]  # a line may be half written
                events += [json.loads(line) | {"attempt": attempt} for line in content.splitlines()]
            self._offsets[name] = offset + len(content)
        return events

    @property
    def outcome(self) -> Event | None:
        return self.exits.get(max(self.starts, default=0))


Watcher = Callable[[JobFiles, list[Event], JobStatus], None]


def carry_out(run: Run, job: Job, watch: Watcher) -> None:
    """Return once the job has succeeded. A job that is already running is joined."""
    files = JobFiles(run.target, job.folder)
    events = files.poll()
    job_id = _submit(run, job, files)
    while True:
        status = run.target.status(job.folder, job_id)
        watch(files, events + files.poll(), status)
        if status.state.is_final:
            break
        events = []
        run.stop_if_cancelled()
        time.sleep(run.target.poll_seconds)
    outcome = files.outcome
    if outcome and outcome["state"] == JobState.SUCCEEDED:
        return
    if status.state is JobState.CANCELLED:
        run.request_cancel()
        raise RunCancelled(f"The job {job_id} was cancelled.")
    if outcome and outcome["error"]:
        raise JobFailed(outcome["error"])
    raise TrainwayError(
        f"The job {job_id} is {status.state.value}: {status.reason or 'it was told to stop'}.",
        f"`trainway logs {run.id}` shows its last output.",
    )


def _submit(run: Run, job: Job, files: JobFiles) -> str:
    entry = run.read().jobs.get(job.name)
    job_id = run.target.find(job) if entry else None
    if entry and not job_id and files.outcome and files.outcome["state"] == JobState.SUCCEEDED:
        job_id = files.starts[max(files.starts)]["job_id"]
    if not job_id:
        with run.editing() as record:
            record.jobs[job.name] = JobEntry(folder=job.folder)
        run.stop_if_cancelled()
        job_id = run.target.submit(job)
    with run.editing() as record:
        record.jobs[job.name].id = job_id
    return job_id


def stop_jobs(run: Run, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for entry in run.read().jobs.values():
        run.target.cancel(entry.folder, entry.id)
        while not run.target.status(entry.folder, entry.id or "").state.is_final:
            if time.monotonic() > deadline:
                run.warn(f"The job {entry.id} was told to stop, and has not yet.")
                return
            time.sleep(run.target.poll_seconds)
    with run.editing() as record:
        for attempt in record.attempts:
            if not JobState(attempt.state).is_final:
                attempt.state = JobState.CANCELLED.value
