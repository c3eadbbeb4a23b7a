"""Driving a run together with its MLflow run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainway.core.errors import TrainwayError
from trainway.execution import preloading
from trainway.pipeline.stages.compute import restore_inputs
from trainway.recipes.common.builtin import libraries_to_preload
from trainway.recipes.registry import recipe_of
from trainway.recipes.settings import settings_in_use
from trainway.runs import driver
from trainway.runs.record import DONE
from trainway.runs.run import Run
from trainway.runs.shared.heartbeat import send_heartbeats
from trainway.runs.tracking import Tracking
from trainway.spec.model import flatten
from trainway.spec.secrets import for_sharing
from trainway.tracking import mlflow_store


@contextmanager
def drive_with_tracking(run: Run) -> Iterator[None]:
    """Be the run's one driver for the block, in which its stages are called.

    The run has its MLflow run by the time it trains, or ends.
    """
    with driver.drive_run(run):
        if run.read().status in DONE:
            yield
            return
        preload(run)
        if not _can_track_late(run):
            begin_tracking(run)
        try:
            with send_heartbeats(run):
                if run.read().inputs:
                    restore_inputs(run)
                yield
        finally:
            if not run.read().mlflow:
                with suppress(TrainwayError):  # the block's own error matters more
                    begin_tracking(run)


def preload(run: Run) -> None:
    """Begin to import the libraries of the run's jobs, while its first stages go on."""
    if libraries := libraries_to_preload(run):
        preloading.start(libraries, run.target.profile.env | run.spec.env)


def _can_track_late(run: Run) -> bool:
    """Tell whether MLflow may be imported while the ranks start.

    That needs a target without a queue, and the home's own store, which cannot be down.
    """
    record = run.read()
    is_fresh = record.flow == "train" and not (record.mlflow or record.jobs)
    is_home_store = mlflow_store.tracking_uri(run.home) == mlflow_store.home_store_uri(run.home)
    return (
        "mlflow" not in sys.modules
        and is_fresh
        and is_home_store
        and run.target.is_this_machine
        and not recipe_of(run.spec).runs_users_program
    )


def begin_tracking(run: Run) -> None:
    """Open the run's MLflow run, with the settings that have an effect as its parameters."""
    record, recipe = run.read(), recipe_of(run.spec)
    prefix = "spec." if recipe.runs_users_program else ""  # it may log a `name` of its own
    unused = {"sweep", "scale"} - {record.flow}
    in_use = for_sharing(settings_in_use(run.spec, trains=not record.uses))
    settings = {key: value for key, value in in_use.items() if key not in unused}
    Tracking(run).begin(flatten(settings, prefix))
