"""The `log_history` in the `trainer_state.json` that Hugging Face's `Trainer` saves."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from trainway.runtime.capture.points import Point

NAME = "trainer_state.json"

# For each state file, how many entries it had, and the last one.
Histories = dict[str, tuple[int, str]]


class LogEntry(TypedDict):
    """An entry of `log_history`. Its other keys are the metrics' names."""

    step: int


class TrainerState:
    """A reader of one `trainer_state.json`.

    Each checkpoint repeats the whole history, so the readers share what they have `seen`.
    """

    source = "trainer_state"

    def __init__(self, path: str, is_old: bool, seen: Histories) -> None:
        self.path, self._seen = path, seen
        self._stamp = 0, 0
        self._is_old = False
        if is_old:
            for _ in self.read():
                pass
            self._is_old = True

    def read(self) -> Iterator[Point]:
        """Yield the entries that no other state had. A file that is half written waits."""
        status = os.stat(self.path)
        if (stamp := (status.st_size, status.st_mtime_ns)) == self._stamp:
            return
        self._stamp = stamp
        if not (history := history_in(Path(self.path))):
            return
        if self._is_old:  # It was overwritten, perhaps with the same values.
            self._seen.pop(self.path, None)
            self._is_old = False
        known = (
            count
            for count, last in self._seen.values()
            if count <= len(history) and json.dumps(history[count - 1]) == last
        )
        start = max(known, default=0)
        self._seen[self.path] = len(history), json.dumps(history[-1])
        for entry in history[start:]:
            values = {
                name: value
                for name, value in entry.items()
                if isinstance(value, (int, float))
                and not isinstance(value, bool)
                and name != "step"
            }
            yield Point(entry["step"], values, status.st_mtime)


def history_in(path: Path) -> list[LogEntry] | None:
    """Read a state file's `log_history`. Return None unless the file is whole."""
    try:
        entries = json.loads(path.read_bytes())["log_history"]
        return [entry for entry in entries if isinstance(entry.get("step"), int)]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
