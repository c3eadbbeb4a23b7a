"""A queue of metric points that takes no more memory when it grows long."""

import json
import os
import tempfile
import threading
from collections import deque
from itertools import islice
from pathlib import Path
from typing import IO

from trainway.tracking.mlflow_store import Point

MAX_IN_MEMORY = 20_000


class Backlog:
    """A first-in, first-out queue that overflows into a file, for one thread that adds and one that takes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._points: deque[Point] = deque()
        self._overflow: IO[bytes] | None = None
        self._offset = 0

    def __bool__(self) -> bool:
        with self._lock:
            return bool(self._points or self._overflow)

    def extend(self, points: list[Point]) -> None:
        with self._lock:
            if not self._overflow and len(self._points) < MAX_IN_MEMORY:
                self._points += points
            elif points:
                self._overflow = self._overflow or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 (`first` closes it)
                self._overflow.seek(0, os.SEEK_END)
                self._overflow.write(json.dumps(points).encode() + b"\n")

    def first(self, count: int) -> list[Point]:
        """Return up to that many of the oldest points. They stay until they are dropped."""
        with self._lock:
            while self._overflow and len(self._points) < count:
                self._overflow.seek(self._offset)
                if line := self._overflow.readline():
                    self._points += map(tuple, json.loads(line))
                    self._offset += len(line)
                else:
                    self._overflow.close()
                    self._overflow, self._offset = None, 0
            return list(islice(self._points, count))

    def drop(self, count: int) -> None:
        """Remove that many of the oldest points."""
        with self._lock:
            for _ in range(count):
                self._points.popleft()
