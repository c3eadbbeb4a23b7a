"""The training job's program."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import torch

from training.engine import adaptive_settings, hardware
from training.engine.adaptive_settings import AdaptedSettings
from training.engine.loop import Trainer
from training.engine.profiling import Profiler
from training.engine.report import Report
from training.engine.task import load_task
from training.programs.entry import run_as_rank
from trainway.distributed.history.history import History
from trainway.distributed.world import cleanup, setup
from trainway.recipes.common.job_settings import training_settings
from trainway.runtime import checkpoint_files, heartbeat, staging
from trainway.runtime.job import Job
from trainway.spec.model import Spec, Train


def _with_direction(spec: Spec) -> Train:
    """Return the spec's `train`, with the direction of early stopping's metric filled in."""
    rule = spec.train.early_stopping
    if not rule:
        return spec.train
    rule = rule.model_copy(update={"better": spec.direction_of(rule.metric)})
    return spec.train.model_copy(update={"early_stopping": rule})


def main(job: Job) -> None:
    """Train the job's task on this rank, and have rank 0 package the model."""
    spec = Spec.model_validate(training_settings(job)["spec"])
    inputs = {name: Path(path) for name, path in training_settings(job)["inputs"].items()}
    inputs["train"] = Path(os.environ.get(staging.VARIABLE, inputs["train"]))
    world = setup(spec.train.seed)
    hardware.choose_kernels(spec.train.deterministic)
    task, adapted = load_task(spec, inputs), AdaptedSettings(Path(job.folder, "output"))
    train = adapted.applied_to(_with_direction(spec))
    trainer = Trainer(task, train, world, job.topology.threads, inputs.get("code"))
    report = Report(History(project=spec.experiment or spec.name, report=False))
    if train.accumulation > spec.train.accumulation:
        report.log(adaptive_settings.accumulation_warning(spec.train, train, world, trainer.module))
    if not checkpoint_files.step_reached(Path(job.folder)):
        adaptive_settings.try_bf16(trainer, adapted, report)
    if world.is_main and not (shown := Path(job.folder, "output", "report")).exists():
        task.show_batch(next(trainer.epoch_micro_batches(1))[0], world.device, shown)
    if world.is_main and train.profile:
        trainer.callbacks.watchers.append(Profiler(shown, world.device, report.log))
    try:
        weights = trainer.fit(report, Path(job.folder, checkpoint_files.FOLDER))
    except torch.OutOfMemoryError as error:
        raise adapted.double_accumulation(train, world, error) from None
    if world.is_main:
        folder = Path(job.folder, "output", "model")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with heartbeat.busy():
            task.package(weights, folder, task.calibration(trainer.best_scores, report.log))
    cleanup()


if __name__ == "__main__":
    run_as_rank(main)
