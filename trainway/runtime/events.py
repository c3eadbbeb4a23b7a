"""Writing the events that the pipeline follows."""

from __future__ import annotations

import itertools
import json
import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from trainway.runtime.job import ATTEMPT_VARIABLE, Job
from trainway.runtime.publisher import publish

if TYPE_CHECKING:
    from typing import Unpack

SEGMENT_BYTES = 2**20
# Where a script's settings come from. An earlier one overrules a later one.
SETTING_ORIGINS = ("hydra", "trainer", "wandb", "lightning", "argparse")
MAX_SETTINGS = 1000
PUBLISH_VARIABLE = "TRAINWAY_PUBLISH_TO"  # the lasting folder, where the job's own is a node's


class EventFields(TypedDict, total=False):
    """The keys that an event may have besides its `kind`. `Event` says which kind has which."""

    time: float  # since the Unix epoch, by the writer's clock
    seconds: float  # since training began in this attempt
    step: int
    total: int  # the number of steps
    values: dict[str, float]  # by metric; in `params`, any JSON scalar by hyperparameter
    source: str  # the reader that captured the values, one of `capture.points.SOURCES`
    origin: str  # of a script's settings, one of `SETTING_ORIGINS`
    text: str
    metric: str
    blocked: float  # the seconds spent on checkpoints
    # In `step_times`: the seconds that were spent on so many steps and samples, as means over ranks.
    whole: float
    data: float
    communication: float
    steps: int
    samples: int
    steps_per_epoch: int
    attempt: int  # added by the reader, and not stored


class Event(EventFields):
    """One line of a job's event files. Each has a `kind`, and a `time` unless it is a warning's file.

    metrics       step, values   points for the curves
    gate_only     step, values   values whose curves have their points from another source
    metrics_file  values         the content of a script's `metrics.json`
    usage         step, values   a node's use of CPUs, memory and GPUs
    params        values         hyperparameters
    script_settings  origin, values   what a script runs with, as JSON by dotted key
    message       text
    warning       text
    unclear       text, metric   why the gate cannot trust that metric
    start         step           training begins or resumes; it may have the `total`
    saving        step           a checkpoint is being written
    end           step           training has finished; it may have `blocked`
    step_times    whole, data, communication, steps, samples, steps_per_epoch

    A script may write other kinds with `History.event`.
    """

    kind: str


def attempt_folder() -> Path | None:
    """Return the folder that this process reports to, or None if it is not part of a job."""
    folder = os.environ.get(ATTEMPT_VARIABLE)
    return Path(folder) if folder else None


def job_folder() -> Path | None:
    """Return the folder of this process's job, or None outside the pipeline.

    The folder of `trainway launch` does not count, since it goes when that ends.
    """
    attempt = attempt_folder()
    return attempt.parents[1] if attempt and not Job.read(attempt.parents[1]).attached else None


class EventLog:
    """A writer of events, as JSON Lines in numbered segments.

    No segment is reopened, since some mounts cannot append.
    """

    def __init__(self, folder: Path, name: str = "events") -> None:
        self.folder, self.name = folder, name
        self._published: dict[Path, int] = {}
        self._lock = threading.Lock()
        self._open_segment()

    @staticmethod
    @cache
    def of_this_job() -> EventLog | None:
        """Return this process's event log, or None outside the pipeline, where nothing would read it."""
        folder = attempt_folder()
        return EventLog(folder) if folder and job_folder() else None

    def _open_segment(self) -> None:
        for number in itertools.count(len(list(self.folder.glob(f"{self.name}-*.jsonl"))) + 1):
            with suppress(FileExistsError):  # Another process of the script has taken that number.
                path = self.folder / f"{self.name}-{number:04}.jsonl"
                self._file = path.open("xb", buffering=0)
                return

    def make_durable(self) -> None:
        """Flush the events to disk, and publish them if the job works on a node's own disk."""
        with self._lock:
            copy = os.dup(self._file.fileno())  # so that the flush holds up no writing
        try:
            os.fsync(copy)
        finally:
            os.close(copy)
        if mount := os.environ.get(PUBLISH_VARIABLE):
            for file in sorted(self.folder.glob(f"{self.name}-*.jsonl"))[-2:]:
                to = Path(mount, file.relative_to(self.folder.parents[1]))
                self._published[file] = publish(file, to, self._published.get(file, 0))

    def write(self, kind: str, **fields: Unpack[EventFields]) -> None:
        """Append an event, which is dated now unless it has a `time`."""
        line = json.dumps({"kind": kind, "time": time.time(), **fields}).encode() + b"\n"
        with self._lock:
            if self._file.tell() > SEGMENT_BYTES:
                os.fsync(self._file.fileno())
                self._file.close()
                self._open_segment()
            self._file.write(line)
