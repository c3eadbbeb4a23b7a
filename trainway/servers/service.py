"""A server as a child process that ends with its parent."""

from __future__ import annotations

import os
import signal
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress

from trainway.core.errors import TrainwayError
from trainway.core.home import Home
from trainway.execution.subprocesses import last_lines
from trainway.runtime import processes

START_SECONDS = 180
MAX_RESTARTS = 3
MAX_LOG_BYTES = 10 * 2**20


def answers(url: str) -> bool:
    """Tell whether a GET of the URL succeeds, bypassing any proxy."""
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(url, timeout=5).close()
    except OSError:
        return False
    return True


class Service:
    """A server's child process, which is stopped at the end of a `with` block.

    It has a session of its own, so Ctrl-C reaches its parent first, which still needs it.

    On Linux it gets the signal `orphaned`, perhaps several times, if its parent is killed.
    With None, it outlives its parent.
    """

    def __init__(
        self,
        home: Home,
        name: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        orphaned: int | None = signal.SIGTERM,
    ) -> None:
        self.name, self.log = name, home / "logs" / f"{name}.log"
        self.log.parent.mkdir(exist_ok=True)
        if self.log.exists() and self.log.stat().st_size > MAX_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old"))
        self.argv, self.orphaned = argv, orphaned
        self.env = {**os.environ, **env, "TRAINWAY_HOME": str(home.root)}
        self.starts: list[float] = []
        self._start()

    def _start(self) -> None:
        self.starts.append(time.monotonic())
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log.parent,  # holds nothing that could be imported
                env=self.env,
                start_new_session=True,
                preexec_fn=processes.dies_with_parent(self.orphaned) if self.orphaned else None,
            )

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        processes.send(-self.process.pid, signal.SIGKILL)
        self.process.wait()

    def check(self) -> None:
        """Raise, with the end of its log, if the server has stopped."""
        if self.process.poll() is not None:
            raise TrainwayError(
                f"{self.name} stopped:\n{last_lines(self.log)}\n",
                f"See {self.log}.",
                code="server.stopped",
            )

    def keep_alive(self) -> None:
        """Start it again if it has died, unless it keeps dying."""
        if self.process.poll() is None:
            return
        if sum(time.monotonic() - start < START_SECONDS for start in self.starts) > MAX_RESTARTS:
            self.check()
        processes.send(-self.process.pid, signal.SIGKILL)  # its children may hold its port
        self._start()

    def wait_for(self, url: str) -> None:
        """Wait until the URL answers, and raise if the server stops or takes too long."""
        deadline = time.monotonic() + START_SECONDS
        while not answers(url):
            self.check()
            if time.monotonic() > deadline:
                raise TrainwayError(
                    f"{self.name} did not start in {START_SECONDS} s.",
                    f"See {self.log}.",
                    code="server.start_timeout",
                )
            time.sleep(0.05)
