"""Stage 4: the training job, followed into the record and MLflow."""

import time
from collections import defaultdict
from dataclasses import asdict, replace

from trainway.core.formatting import counted
from trainway.pipeline.lifecycle import begin_tracking
from trainway.pipeline.stages import stage
from trainway.recipes.registry import recipe_of
from trainway.runs.attempts import TrainingTally
from trainway.runs.job_files import JobFiles
from trainway.runs.jobs import JobFailed, submit_and_wait, submit_early
from trainway.runs.mirror import Mirror
from trainway.runs.results import Compute, Training
from trainway.runs.run import Run
from trainway.runs.script_images import publish_images, try_publishing_images
from trainway.runs.script_settings import ScriptSettings
from trainway.runs.tracking import Tracking
from trainway.runtime.events import Event
from trainway.runtime.job import JobState
from trainway.runtime.records import AttemptExit
from trainway.targets.base import JobStatus


@stage("training", stored=lambda record: record.training)
def train_model(run: Run, compute: Compute) -> Training:
    """Submit the recipe's job, or join the one that is running, and follow it to its end."""
    recipe = recipe_of(run.spec)
    job = recipe.training_job(run)
    if not run.read().mlflow:
        with submit_early(run, job):
            begin_tracking(run)
    tracking = Tracking(run)
    mirror = Mirror(tracking)
    try:
        submit_and_wait(run, job, _Follower(run, compute, mirror))
        mirror.drain()
    except JobFailed as failure:
        run.log.info("\n".join([f"Training failed. {failure}", *failure.diagnosis["log"]]))
        try_publishing_images(tracking, job)
        raise
    finally:
        mirror.close()
    publish_images(tracking, job)
    if recipe.has_training_loop:
        storage, shown = run.target.storage, f"{job.folder}/output/report"
        (run.folder / "report").mkdir(exist_ok=True)
        for name in storage.sizes(shown):
            storage.fetch(f"{shown}/{name}", run.folder / "report" / name)
    training = run.read().training
    tracking.metrics("system/total", _usage(run, training), training.step, time.time())
    steps = f" {counted(training.step, 'step')}" if training.step else ""
    run.log.info(f"Trained{steps} in {training.seconds:.1f} s.")
    if training.step_time:
        tracking.metrics("system/step_time", training.step_time.shares, training.step, time.time())
        run.log.info(f"A step took {training.step_time}")
    return training


def _usage(run: Run, training: Training) -> dict[str, float]:
    """Add up the scheduler's accounting over all of the run's jobs."""
    totals: dict[str, float] = defaultdict(float)
    for job_id in {attempt.job_id for attempt in training.attempts}:
        for name, value in run.target.scheduler.usage(job_id).items():
            totals[name] = (
                max(totals[name], value) if name.startswith("peak") else totals[name] + value
            )
    return totals


class _Follower:
    """Passes what each poll of the job finds on to MLflow, the log and the record."""

    def __init__(self, run: Run, compute: Compute, mirror: Mirror) -> None:
        self.run, self.mirror, self.tally = run, mirror, TrainingTally(run.read())
        self.planned: Compute | None = compute  # until the job has begun
        self.saved_at: object = None
        self.settings = ScriptSettings(run)
        # After a new driver has joined, the log has the earlier news already.
        self.logged = set(run.log.path.read_text("utf-8", "replace").splitlines())

    def __call__(self, files: JobFiles, events: list[Event], status: JobStatus) -> None:
        if self.planned and self.run.read().jobs["train"].first_attempt in files.starts:
            self._record_size(self.planned, files.reserved_gpus)
            self.planned = None
        self.mirror.add(events)
        if params := self.settings.add(events):
            self.mirror.add_params(params)
        self.tally.add(events)
        self._log_news(files, events)
        state = len(files.starts), len(files.exits), status.state
        if events or state != self.saved_at:
            self.run.store.save(self.tally.result(files, status.state))
            self.saved_at = state
        if status.state is JobState.RUNNING:
            has_begun = max(files.starts, default=0) in self.tally.seconds
            is_training = has_begun or recipe_of(self.run.spec).runs_users_program
            self.run.progress(
                "Training" if is_training else "Starting ranks", self.tally.step, self.tally.total
            )

    def _record_size(self, compute: Compute, gpus: int) -> None:
        """Store the size that the job has got, which is below the planned one if fewer GPUs were free."""
        run, shape = self.run, compute.topology
        if 0 < gpus < shape.processes_per_node:
            run.log.info(
                f"The job has {counted(gpus, 'GPU')} on each node, since no more were free."
            )
            shape = replace(shape, processes_per_node=gpus)
            run.store.save(Compute(topology=shape, batch=compute.batch, inputs=run.read().inputs))
        used = asdict(shape)
        if recipe_of(run.spec).uses("train.batch_size"):
            used |= compute.batch.model_dump()
        self.mirror.add_params({f"used.{key}": value for key, value in used.items() if value})

    def _log_news(self, files: JobFiles, events: list[Event]) -> None:
        news = [
            (ended["time"], _restart(ended)) for ended in files.exits.values() if ended["restarts"]
        ]
        for event in events:
            if event["kind"] == "message" and event["text"].startswith("Warning: "):
                self.run.log.warning(event["text"].removeprefix("Warning: "))
            elif event["kind"] == "message":
                news.append((event["time"], event["text"]))
            elif event["kind"] == "warning":
                self.run.log.warning(event["text"])
        for _, text in sorted(news):
            if text not in self.logged:
                self.logged.add(text)
                self.run.log.info(text)


def _restart(ended: AttemptExit) -> str:
    assert ended["error"]
    at = time.strftime("%H:%M:%S", time.localtime(ended["time"]))
    return f"{at} {JobFailed(ended['error']).headline} Starting the ranks again."
