"""A runner's hold on its job: it shows the driver that it is alive, and leaves once it is superseded."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NoReturn

from trainway.runtime import processes
from trainway.runtime.faults import fencing
from trainway.runtime.job import ALIVE_FILE, STOPPED, attempt_name

RENEW_SECONDS = 3


class Lease:
    """The claim of one runner on a job's folder, for the attempt with the number `attempt`."""

    def __init__(self, job_folder: Path, before_leaving: Callable[[], None]) -> None:
        self._before_leaving = before_leaving
        self.folder, self.attempt = job_folder, 0
        self._sizes = count()
        self._lock = threading.Lock()

    def claim(self, attempt: int) -> None:
        """Take the job over for this attempt, or leave if another runner has it."""
        with self._lock:
            if not fencing.claim_attempt(self.folder, attempt):
                self._leave()
            self.attempt = attempt
        self.renew()

    def renew(self) -> None:
        """Write a heartbeat, or leave if a later attempt has begun."""
        with self._lock, suppress(OSError):  # The runner reports a full disk.
            if not self.attempt:
                return
            attempt = self.folder / attempt_name(self.attempt)
            if fencing.is_superseded(attempt):
                self._leave()
            # Its size changes each time, which the driver sees in the listing that it takes anyway.
            (attempt / ALIVE_FILE).write_bytes(b"." * (1 + next(self._sizes) % 1000))

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Renew the lease from a thread, for the length of a `with` block."""
        done = threading.Event()

        def keep_renewing() -> None:
            while not done.wait(RENEW_SECONDS):
                self.renew()

        threading.Thread(target=keep_renewing, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _leave(self) -> NoReturn:
        """End the ranks at once and then this runner, and write nothing: the folder is another's now."""
        processes.kill_descendants()
        self._before_leaving()
        os._exit(STOPPED)
