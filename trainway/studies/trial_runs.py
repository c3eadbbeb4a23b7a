"""A trial's own run: an ordinary one, which starts from its parent's dataset and environment."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trainway.pipeline.lifecycle import drive_with_tracking
from trainway.pipeline.stages.compute import prepare_inputs, provision_compute
from trainway.pipeline.stages.dataset import register_dataset
from trainway.pipeline.stages.environment import build_environment, definition_for
from trainway.pipeline.stages.training import train_model
from trainway.recipes.registry import recipe_of
from trainway.recipes.settings import settings_in_use
from trainway.runs.control import identity_of
from trainway.runs.git import state as git_state
from trainway.runs.record import STAGES, Record, Stage, Trial
from trainway.runs.results import Compute, Dataset
from trainway.runs.run import Run
from trainway.spec.model import Spec

# Drives a trial's run through training. The flows give one that shows it in Prefect.
TrialRunner = Callable[[Run], None]
# What the first trial packs or fetches, the others find in the cache.
preparation_lock = threading.Lock()


def begin_trials(run: Run, dataset: Dataset | None) -> None:
    """Pack the inputs that all trials share, and reopen the trials if all have failed."""
    if recipe_of(run.spec).shares_inputs(run.spec, run.spec) and not run.read().inputs:
        run.store.add_inputs(prepare_inputs(run, dataset))
    run.store.retry_trials_if_all_failed()


def open_child(run: Run, trial: Trial, spec: Spec) -> Run:
    """Return a trial's run. A new one inherits the parent's dataset and environment where they fit."""
    child, parent = Run(run.home, trial.run_id), run.read()
    if child.exists():
        return child
    stages = {name: Stage() for name in STAGES}
    inherited: dict[str, Any] = {}
    if spec.data == run.spec.data:
        inherited["dataset"], stages["dataset"] = parent.dataset, Stage(state="succeeded")
        if recipe_of(spec).shares_inputs(run.spec, spec):
            inherited["inputs"] = parent.inputs
    if definition_for(spec, run.target) == definition_for(run.spec, run.target):
        inherited["environment"], stages["environment"] = (
            parent.environment,
            Stage(state="succeeded"),
        )
        child.folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(run.folder / "packages.txt", child.folder)
    record = Record(
        run_id=child.id,
        created=time.time(),
        flow="trial",
        parent=run.id,
        spec=settings_in_use(spec),
        profile=parent.profile,
        library=parent.library,
        git=parent.git,
        owner=identity_of(),
        stages=stages,
        **inherited,
    )
    git_state.copy_patch(run.folder, child.folder)
    child.store.create(record)
    return child


def was_cancelled(trial: Trial, child: Run) -> bool:
    """Tell whether a trial was cancelled on its own, and not together with its parent."""
    return trial.state != "stopped" and child.read().status == "cancelled"


def prepare(child: Run) -> Compute:
    """Take a trial through the stages before training, one trial at a time."""
    with preparation_lock:
        return provision_compute(child, register_dataset(child), build_environment(child))


def train_child(child: Run) -> None:
    """Drive a trial through training. This is the `TrialRunner` that needs no Prefect."""
    with drive_with_tracking(child):
        train_model(child, prepare(child))


@contextmanager
def drive_for_parent(run: Run, child: Run) -> Iterator[None]:
    """Drive a trial that has trained through a later stage, as a part of its parent."""
    child.cancellation.withdraw()
    child.store.expect_driver(status="running")
    done = threading.Event()

    def pass_cancellation_on() -> None:
        while not done.wait(0.2):
            if run.cancellation.is_requested:
                child.cancellation.request()

    threading.Thread(target=pass_cancellation_on, daemon=True).start()
    try:
        with drive_with_tracking(child):
            child.log.listener = run.log.info
            yield
    finally:
        done.set()
        child.log.listener = None
