"""How far a run's training has come, from its job's files."""

from __future__ import annotations

from trainway.runs import cost, step_time
from trainway.runs.job_files import Event, JobFiles
from trainway.runs.jobs import JobFailed, waiting_for
from trainway.runs.record import ACTIVE, Activity, Attempt, Record
from trainway.runs.run import Run
from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus

CATCH_UP_SECONDS = 20


class Tally:
    def __init__(self) -> None:
        self.step, self.total = 0, None
        self.counted = 0  # by the checkpoint; a script may log by epochs
        self.resumed_from: dict[int, int] = {}
        self.seconds: dict[int, float] = {}
        self.blocked: dict[int, float] = {}
        self.step_times: Event | None = None

    def take(self, event: Event) -> None:
        if event["kind"] == "usage":
            return
        if event["kind"] in ("start", "saving"):
            self.counted = event["step"]
        attempt, self.step = event["attempt"], max(event.get("step", self.step), self.counted)
        for key, by_attempt in (("seconds", self.seconds), ("blocked", self.blocked)):
            if key in event:
                by_attempt[attempt] = event[key]
        if event["kind"] == "step_times":
            self.step_times = event
        if event["kind"] == "start":
            self.resumed_from[attempt], self.total = event["step"], event.get("total")

    def fill(self, record: Record, files: JobFiles, status: JobStatus) -> None:
        seconds = self.seconds
        if record.spec["script"]:  # which does not say when its loop starts
            whole = {n: ended["time"] - files.starts[n]["time"] for n, ended in files.exits.items()}
            seconds = seconds | whole
        record.attempts = [self._attempt(files, number, status) for number in sorted(files.starts)]
        record.step, record.planned_steps = self.step, self.total
        record.step_time = self.step_times and step_time.split(self.step_times)
        record.seconds["training"] = round(sum(seconds.values()), 2)
        record.seconds["checkpoints"] = round(sum(self.blocked.values()), 3)

    def _attempt(self, files: JobFiles, number: int, status: JobStatus) -> Attempt:
        live = number == max(files.starts) and status.state in (JobState.RUNNING, JobState.UNKNOWN)
        start = files.starts[number]
        cancelled = number == max(files.starts) and status.state is JobState.CANCELLED
        unrecorded = JobState.RUNNING if live else status.state if cancelled else JobState.LOST
        ended = files.exits.get(number, {"state": unrecorded.value, "error": None})
        return Attempt(
            job_id=start["job_id"],
            state=ended["state"],
            resumed_from_step=self.resumed_from.get(number, int(start["step"])),
            cause=ended["error"] and JobFailed(ended["error"]).headline,
        )


def catch_up(run: Run) -> None:
    """Take in what a stopped job has done since it was last followed."""
    from trainway.runs.mirror import Mirror
    from trainway.runs.tracking import Tracking

    record = run.read()
    if (entry := record.jobs.get("train")) and record.stages["training"].state == "running":
        files, tally, mirror = JobFiles(run.target, entry.folder), Tally(), Mirror(Tracking(run))
        mirror.add(events := files.poll())
        for event in events:
            tally.take(event)
        with run.editing() as record:
            tally.fill(record, files, JobStatus(JobState.CANCELLED))
            cost.charge(record, "train", files, False)
        mirror.close(CATCH_UP_SECONDS)


def truth_about(run: Run) -> Record:
    """The record. If nothing is driving the run, what its job has done since is filled in."""
    record = run.current()
    entry = record.jobs.get("train")
    if record.status != "interrupted" or not entry or record.stages["training"].state != "running":
        return record
    status = run.target.status(entry.folder, entry.id or "")
    files, tally = JobFiles(run.target, entry.folder), Tally()
    for event in files.poll():
        tally.take(event)
    tally.fill(record, files, status)
    cost.charge(record, "train", files, status.state is JobState.RUNNING)
    label = f"Its job is {status.state.value}"
    label = waiting_for(status) or label
    record.activity = Activity(label=label, done=tally.step, total=tally.total)
    return record


def goes_on(run: Run) -> bool:
    """Whether it is being driven, or a job of it is still at work without a driver."""
    record = run.current()
    if record.status != "interrupted":
        return record.status in ACTIVE
    states = (run.target.status(job.folder, job.id or "").state for job in record.jobs.values())
    return not all(state.is_final for state in states)
