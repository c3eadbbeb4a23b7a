"""A run's folder, and the parts that work on it."""

# ruff: noqa: PLC0415 (`status` starts faster without specs and targets)

from __future__ import annotations

import secrets
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.core.home import Home
from trainway.runs.control import Cancellation, DriverLock, is_alive
from trainway.runs.record import ACTIVE, Record
from trainway.runs.run_log import RunLog, RunProgress
from trainway.runs.store import RecordStore
from trainway.runtime.protocol import Protocol, protocol_of

if TYPE_CHECKING:
    from trainway.spec.model import Spec
    from trainway.targets.base import Target


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def parse_pins(text: str) -> dict[str, str]:
    """Parse a run's `packages.txt` into each package's version."""
    return {pin.partition("==")[0]: pin.partition("==")[2] for pin in text.split()}


class Run:
    """A run's folder, with its record, lock, log and target.

    It holds no state of its own, so any process may make one for the same folder.
    """

    def __init__(self, home: Home, run_id: str, folder: Path | None = None) -> None:
        self.home, self.id = home, run_id
        self.folder = folder or home / "runs" / run_id
        self.store = RecordStore(self.folder)
        self.lock = DriverLock(self.folder)
        self.cancellation = Cancellation(self.folder)
        self.log = RunLog(self.folder / "pipeline.log", self.store)
        self.progress = RunProgress(self.store, self.cancellation)

    def exists(self) -> bool:
        return self.store.exists()

    def read(self) -> Record:
        """Read the record as it is stored."""
        return self.store.read()

    def current(self) -> Record:
        """Read the record, with the status `interrupted` if it is unfinished and nothing drives it."""
        record = self.read()
        if record.status in ACTIVE and not is_alive(record.owner) and not self.lock.is_held():
            record = self.read()  # its driver may have finished in between
            if record.status in ACTIVE:
                record.status, record.activity = "interrupted", None
        elif record.status in ACTIVE:
            record.seconds["total"] = round(time.time() - record.created, 2)
        return record

    @cached_property
    def spec(self) -> Spec:
        from trainway.spec.model import Spec

        return Spec.model_validate(self.read().spec)

    def reload_spec(self) -> None:
        vars(self).pop("spec", None)

    @cached_property
    def target(self) -> Target:
        from trainway.targets import kinds

        return kinds.open_target(kinds.stored_profile(self.read().profile), self.home)

    @cached_property
    def library(self) -> Path:
        """The folder of the snapshot of Trainway that the run's jobs use."""
        return self.home / "code" / self.read().library

    @cached_property
    def protocol(self) -> Protocol:
        """The protocol that the run's snapshot speaks."""
        return protocol_of(self.library)

    @property
    def python(self) -> str:
        """The interpreter of the run's jobs, once the environment is built."""
        environment = self.read().environment
        assert environment
        return environment.python

    def packages(self) -> dict[str, str]:
        """Return the version of each package of the run's environment, once that is built."""
        file = self.folder / "packages.txt"
        return parse_pins(file.read_text(errors="replace") if file.exists() else "")

    def job_folder(self, name: str) -> str:
        """Return where one of the run's jobs works, in the target's storage."""
        return self.target.storage.path(f"runs/{self.id}/{name}")

    def trial_runs(self) -> list[Run]:
        """Return the runs of those trials that have a record."""
        runs = (Run(self.home, trial.run_id) for trial in self.read().trials)
        return [run for run in runs if run.exists()]
