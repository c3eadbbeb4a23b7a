"""What a run tells people: its log, and its progress. Both go through the run's folder."""

import time
from collections.abc import Callable
from pathlib import Path

from trainway.core.progress import Progress, silent
from trainway.runs.control import Cancellation
from trainway.runs.record import Activity
from trainway.runs.store import RecordStore

PROGRESS_SECONDS = 0.25


class RunLog:
    """The pipeline's log, which the terminal, the web app and Prefect show."""

    def __init__(self, path: Path, store: RecordStore) -> None:
        self.path, self._store = path, store
        self.listener: Callable[[str], object] | None = None  # also gets each line
        self.shown_from = 0  # the offset from which this process shows it

    def info(self, text: str) -> None:
        """Append a line to the log, and pass it to any listener."""
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{text}\n")
        if self.listener:
            self.listener(text)

    def warning(self, text: str) -> None:
        """Log a warning once, and keep it in the record for the run's summary."""
        if text not in self._store.read().warnings:
            self.info(f"Warning: {text}")
            self._store.add_warnings(text)

    def doubt(self, text: str) -> None:
        """Warn that the score may be too good, and have the model held for approval."""
        self.warning(text)
        self._store.add_doubt(text)


class RunProgress:
    """A `Progress` that goes into the record, and that raises once the run is cancelled."""

    def __init__(self, store: RecordStore, cancellation: Cancellation) -> None:
        self._store, self._cancellation = store, cancellation
        self._label, self._written = "", 0.0
        self.listener: Progress = silent

    def __call__(self, label: str, done: int = 0, total: int | None = None) -> None:
        if label != self._label or time.monotonic() - self._written > PROGRESS_SECONDS:
            self._cancellation.check()
            self._store.set_activity(Activity(label=label, done=done, total=total))
            self.listener(label, done, total)
            self._label, self._written = label, time.monotonic()
