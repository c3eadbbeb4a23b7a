"""Stage 4: the training job, followed into the record and MLflow."""

from __future__ import annotations

from trainway.recipes.kinds import RECIPES
from trainway.runs.driver import stage
from trainway.runs.jobs import Event, JobFailed, JobFiles, carry_out
from trainway.runs.mirror import Mirror
from trainway.runs.record import Attempt
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus


@stage("training")
def train(run: Run) -> None:
    record, tracking = run.read(), Tracking(run)
    used = {**(record.compute or {}), **({} if run.spec.script else record.batch or {})}
    tracking.params({f"used.{key}": value for key, value in used.items() if value})
    job = RECIPES[run.spec.recipe].training_job(run.home, record, run.target)
    mirror = Mirror(tracking)
    try:
        carry_out(run, job, _Follower(run, mirror))
        mirror.drain()
    except JobFailed as failure:
        run.say("\n".join([f"Training failed. {failure}", *failure.diagnosis.get("log", [])]))
        raise
    finally:
        mirror.close()
    record = run.read()
    steps = f" {record.step:,} steps" if record.step else ""
    run.say(f"Trained{steps} in {record.seconds['training']:.1f} s.")


class _Follower:
    def __init__(self, run: Run, mirror: Mirror) -> None:
        self.run, self.mirror = run, mirror
        self.step, self.total = 0, None
        self.resumed_from: dict[int, int] = {}
        self.seconds: dict[int, float] = {}
        self.written: object = None

    def __call__(self, files: JobFiles, events: list[Event], status: JobStatus) -> None:
        self.mirror.add(events)
        for event in events:
            self._take(event)
        for number, ended in files.exits.items():
            if number not in self.resumed_from:  # a script does not say when its loop starts
                self.seconds[number] = ended["time"] - files.starts[number]["time"]
        attempts = [self._attempt(files, number, status) for number in sorted(files.starts)]
        if (state := (attempts, self.step, sum(self.seconds.values()))) != self.written:
            with self.run.editing() as record:
                record.attempts, record.step, seconds = self.written = state
                record.seconds["training"] = round(seconds, 2)
        if not status.state.is_final:
            self.run.progress(
                "Training" if self.seconds or self.run.spec.script else "Starting ranks",
                self.step,
                self.total,
            )

    def _take(self, event: Event) -> None:
        self.seconds[event["attempt"]] = event["seconds"]
        self.step = event.get("step", self.step)
        if event["kind"] == "start":
            self.resumed_from[event["attempt"]], self.total = event["step"], event["total"]
        elif event["kind"] == "message":
            self.run.say(event["text"])

    def _attempt(self, files: JobFiles, number: int, status: JobStatus) -> Attempt:
        live = number == max(files.starts) and not status.state.is_final
        unrecorded = {"state": (JobState.RUNNING if live else JobState.LOST).value}
        return Attempt(
            job_id=files.starts[number]["job_id"],
            state=files.exits.get(number, unrecorded)["state"],
            resumed_from_step=self.resumed_from.get(number, 0),
        )
