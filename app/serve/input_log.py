"""The latest inputs, in a folder that `trainway drift` and `trainway predict` read."""

import json
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainway.core.files import write_atomically
from trainway.models.predictions import Item
from trainway.recipes.common.inputs import LOGGED_FILE, InputReader

MAX_FILES, MAX_FILE_BYTES = 2000, 512 * 2**20
MAX_LINES, MAX_LINE_BYTES = 10_000, 32 * 2**20
MAX_BACKLOG, SECONDS_BETWEEN_WRITES = 16, 2
LINES = "inputs.jsonl"


class InputLog:
    """Writes the latest inputs to a folder, on a thread.

    If that falls behind, inputs are left out, and no request waits.
    """

    def __init__(self, folder: Path, news: Callable[[str], None]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self._news = folder, news
        self._backlog: queue.Queue[tuple[InputReader, list[Item]] | None] = queue.Queue(MAX_BACKLOG)
        self._files = _Latest(MAX_FILES, MAX_FILE_BYTES, lambda file: file.unlink(missing_ok=True))
        self._lines = _Latest(MAX_LINES, MAX_LINE_BYTES, lambda line: None)
        for file in sorted(path for path in folder.iterdir() if LOGGED_FILE.fullmatch(path.name)):
            self._files.add(file, file.stat().st_size)
        with suppress(FileNotFoundError):
            for line in (folder / LINES).read_bytes().splitlines(keepends=True):
                self._lines.add(line, len(line))
        self._has_new_lines = self._has_warned = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, reader: InputReader, items: list[Item]) -> None:
        with suppress(queue.Full):
            self._backlog.put_nowait((reader, items))

    def close(self) -> None:
        self._backlog.put(None)
        self._thread.join()

    def _work(self) -> None:
        written, is_closed = 0.0, False
        while not is_closed:
            try:
                with suppress(queue.Empty):
                    entry = self._backlog.get(timeout=SECONDS_BETWEEN_WRITES)
                    is_closed = entry is None
                    if entry:
                        self._keep(*entry)
                is_due = is_closed or time.monotonic() - written >= SECONDS_BETWEEN_WRITES
                if self._has_new_lines and is_due:
                    written, self._has_new_lines = time.monotonic(), False
                    write_atomically(self.folder / LINES, b"".join(self._lines), durable=False)
            except OSError as error:
                if not self._has_warned:
                    self._news(f"Warning: The log of inputs cannot be written: {error.strerror}.")
                self._has_warned = True

    def _keep(self, reader: InputReader, items: list[Item]) -> None:
        for given in map(reader.as_given, items):
            if isinstance(given, bytes):
                file = self.folder / f"input-{time.time_ns():019}"
                write_atomically(file, given, durable=False)
                self._files.add(file, len(given))
            else:
                line = json.dumps(given).encode() + b"\n"
                self._lines.add(line, len(line))
                self._has_new_lines = True


class _Latest:
    """The newest values within a count and a total size."""

    def __init__(self, count: int, size: int, drop: Callable[[Any], object]) -> None:
        self._count, self._room, self._drop = count, size, drop
        self._entries: deque[tuple[Any, int]] = deque()

    def __iter__(self) -> Any:
        return (value for value, _ in self._entries)

    def add(self, value: Any, size: int) -> None:
        self._entries.append((value, size))
        self._room -= size
        while len(self._entries) > self._count or self._room < 0:
            oldest, freed = self._entries.popleft()
            self._room += freed
            self._drop(oldest)
