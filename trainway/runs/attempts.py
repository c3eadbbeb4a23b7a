"""How far a run's training has come, from its job's files."""

from collections.abc import Iterable

from trainway.execution.workers import chunks
from trainway.runs import cost, step_time
from trainway.runs.job_files import JobFiles
from trainway.runs.jobs import JobFailed, status_of, waiting_for
from trainway.runs.mirror import BATCH, Mirror
from trainway.runs.record import ACTIVE, Activity, JobEntry, Record
from trainway.runs.results import Attempt, Training
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.runtime.events import Event
from trainway.runtime.job import JobState

CATCH_UP_SECONDS = 20


class TrainingTally:
    """Adds up the events of a training job, which it is given from the first one on."""

    def __init__(self, record: Record) -> None:
        # A user's command does not say when its loop starts, so its whole attempts count.
        self.counts_whole_attempts = bool(record.spec.get("script"))
        self.step = 0
        self.total: int | None = None
        self.checkpoint_step = 0  # a script may log by epochs, and save by steps
        self.resumed_from: dict[int, int] = {}  # these three go by attempt
        self.seconds: dict[int, float] = {}
        self.blocked: dict[int, float] = {}
        self.step_times: Event | None = None

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            kind, attempt = event["kind"], event["attempt"]
            if kind == "usage":
                continue
            if "source" in event or kind == "gate_only":  # Some count epochs, and others steps.
                self.step = max(self.step, event["step"])
                continue
            if kind in ("start", "saving"):
                self.checkpoint_step = event["step"]
            self.step = max(event.get("step", self.step), self.checkpoint_step)
            if "seconds" in event:
                self.seconds[attempt] = event["seconds"]
            if "blocked" in event:
                self.blocked[attempt] = event["blocked"]
            if kind == "step_times":
                self.step_times = event
            if kind == "start":
                self.resumed_from[attempt], self.total = event["step"], event.get("total")

    def result(self, files: JobFiles, state: JobState) -> Training:
        """Return the training so far, given the state of its job."""
        seconds = dict(self.seconds)
        if self.counts_whole_attempts:
            for number, ended in files.exits.items():
                seconds[number] = max(0, ended["time"] - files.starts.get(number, ended)["time"])
        return Training(
            step=self.step,
            planned_steps=self.total,
            attempts=[self._attempt(files, number, state) for number in sorted(files.starts)],
            step_time=step_time.split(self.step_times) if self.step_times else None,
            seconds=round(sum(seconds.values()), 2),
            checkpoint_seconds=round(sum(self.blocked.values()), 3),
        )

    def _attempt(self, files: JobFiles, number: int, job_state: JobState) -> Attempt:
        state, cause = JobState.LOST, None
        if ended := files.exits.get(number):
            state = JobState(ended["state"])
            cause = JobFailed(ended["error"]).headline if ended["error"] else None
            is_last = number == max(files.starts)
            if is_last and (state, job_state) == (JobState.PREEMPTED, JobState.CANCELLED):
                state, cause = JobState.CANCELLED, None  # To a job, scancel is just a signal.
        elif number == max(files.starts) and job_state is JobState.CANCELLED:
            state = JobState.CANCELLED
        elif number == max(files.starts) and job_state in (JobState.RUNNING, JobState.UNKNOWN):
            state = JobState.RUNNING
        start = files.starts[number]
        return Attempt(
            job_id=start["job_id"],
            state=state.value,
            resumed_from_step=self.resumed_from.get(
                number, int(start["step"] or start.get("own_step", 0))
            ),
            cause=cause,
        )


def _unfinished_training(record: Record) -> JobEntry | None:
    entry = record.jobs.get("train")
    return entry if entry and record.stages["training"].state == "running" else None


def catch_up(run: Run) -> None:
    """Record what a stopped job has done since it was last followed."""
    if entry := _unfinished_training(run.read()):
        files, tally = JobFiles(run.target.storage, entry.folder), TrainingTally(run.read())
        mirror = Mirror(Tracking(run))
        for events in chunks(files.events(), BATCH):
            mirror.add(events)
            tally.add(events)
        run.store.save(tally.result(files, JobState.CANCELLED))
        if run.target.profile.price:
            run.store.charge(*cost.spent(run.read(), "train", files, is_running=False))
        mirror.close(CATCH_UP_SECONDS)


def with_job_progress(run: Run, record: Record) -> Record:
    """Return an interrupted run's record, with what its job has done since. Nothing is stored."""
    if entry := _unfinished_training(record):
        status = status_of(run, entry)
        files, tally = JobFiles(run.target.storage, entry.folder), TrainingTally(record)
        tally.add(files.events())
        record.take(tally.result(files, status.state))
        if run.target.profile.price:
            is_running = status.state is JobState.RUNNING
            record.node_hours, record.cost = cost.spent(record, "train", files, is_running)
        label = waiting_for(status) or f"Its job is {status.state.value}"
        record.activity = Activity(label=label, done=tally.step, total=tally.total)
    return record


def is_going_on(run: Run) -> bool:
    """Tell whether a run is being driven, or a job of it is still at work without a driver."""
    record = run.current()
    if record.status != "interrupted":
        return record.status in ACTIVE
    return not all(status_of(run, entry).state.is_final for entry in record.jobs.values())
