"""The successive contents of a `metrics.json` that a script writes again after each epoch."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from trainway.runtime.capture.points import Point

NAME = "metrics.json"
MAX_BYTES = 2**22


class MetricsFile:
    """A reader of one `metrics.json`.

    Its points reach no curve. They only show which values the saved weights had.
    """

    source = "metrics_file"

    def __init__(self, path: str, is_old: bool) -> None:
        self.path, self._stamp, self._entries = path, (0, 0), 0
        if is_old:
            list(self.read())

    def read(self) -> Iterator[Point]:
        """Yield the file's values if it has changed, or those of the new entries of a list."""
        status = os.stat(self.path)
        stamp = status.st_size, status.st_mtime_ns
        if stamp == self._stamp or status.st_size > MAX_BYTES:
            return
        self._stamp = stamp
        try:
            stored = json.loads(Path(self.path).read_bytes())
        except (ValueError, RecursionError):  # It is half written.
            return
        entries = (
            stored[min(self._entries, len(stored) - 1) :] if isinstance(stored, list) else [stored]
        )
        self._entries = len(stored) if isinstance(stored, list) else 0
        for entry in entries:
            if isinstance(entry, dict):
                yield Point(0, dict(_numbers(entry, "")), status.st_mtime)


def _numbers(tree: Mapping[str, object], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, (int, float)) and not isinstance(value, bool):
            yield prefix + name, value
