"""A table's training job as a Dask task, which writes the attempt's records in place of a runner."""

from __future__ import annotations

import fcntl
import socket
import time
import traceback
from pathlib import Path
from typing import Any, cast

from training.tabular.rows import Rows
from training.tabular.train import Fitter, train
from trainway.core.errors import RunCancelled, TrainwayError
from trainway.core.files import write_json
from trainway.core.text import last_lines
from trainway.recipes.common.job_settings import training_settings
from trainway.runtime import checkpoint_files
from trainway.runtime.events import EventLog
from trainway.runtime.job import (
    CANCEL_FILE,
    FORMAT,
    LOCK_FILE,
    Job,
    JobState,
    attempt_name,
    attempts_in,
)
from trainway.runtime.records import Diagnosis
from trainway.spec.model import Spec


class _Events(EventLog):
    """An event log that obeys a cancellation between two fits, since a fit cannot be interrupted."""

    def write(self, kind: str, **fields: Any) -> None:
        super().write(kind, **fields)
        if kind != "end" and (self.folder.parents[1] / CANCEL_FILE).exists():
            raise RunCancelled("The run was cancelled.")


def run(job_folder: str, job_id: str) -> None:
    """Run one attempt of the job, with the start and exit records that a runner would write."""
    folder = Path(job_folder)
    with (folder / LOCK_FILE).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        attempt = folder / attempt_name(len(attempts_in(folder)) + 1)
        start = {"format": FORMAT, "job_id": job_id, "host": socket.gethostname(), "nodes": 1}
        start |= {"step": checkpoint_files.step_reached(folder), "time": time.time()}
        write_json(attempt / "start.json", start)
        state, error = _train(folder, attempt)
        outcome = {
            "state": state.value,
            "code": 1 if error else 0,
            "error": error,
            "restarts": False,
        }
        write_json(attempt / "exit.json", {"format": FORMAT, **outcome, "time": time.time()})


def _train(folder: Path, attempt: Path) -> tuple[JobState, Diagnosis | None]:
    job = Job.read(folder)
    spec = Spec.model_validate(training_settings(job)["spec"])
    rows = Path(training_settings(job)["inputs"]["train"])
    try:
        train(Fitter(job, spec, Rows(rows), None), folder, _Events(attempt))
    except RunCancelled:
        return JobState.CANCELLED, None
    except Exception as error:  # noqa: BLE001 (an estimator may raise anything)
        (attempt / "rank-0.log").write_text(log := traceback.format_exc(), "utf-8", "replace")
        if not isinstance(error, TrainwayError):
            error = TrainwayError(
                f"{type(error).__name__}: {error}",
                "Check model.args.",
                code="training.estimator_failed",
            )
        lines = last_lines(log.encode(errors="replace"), 20).splitlines()
        return JobState.FAILED, cast(
            Diagnosis, error.details() | {"kind": "exception", "log": lines}
        )
    return JobState.SUCCEEDED, None
