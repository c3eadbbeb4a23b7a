"""Running other programs from the orchestrating process, which itself never imports torch."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput, Question, TrainwayError
from trainway.core.files import read_json, write_json
from trainway.core.network import NetworkError
from trainway.core.progress import Progress, silent
from trainway.execution import preloading
from trainway.runtime import processes
from trainway.runtime.faults.diagnosis import tail
from trainway.runtime.protocol import CURRENT, Protocol
from trainway.runtime.replies import Reply


def run_logged(
    argv: Sequence[str],
    log: Path,
    label: str,
    progress: Progress = silent,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> int:
    """Run a command with its output in `log`, and return its exit status.

    It is killed if the run is cancelled.
    """
    with log.open("ab") as output:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd or log.parent,
            env={**os.environ, **(env or {})},
            start_new_session=True,
            preexec_fn=processes.dies_with_parent(),
        )
    try:
        while True:
            progress(label, 0, None)
            try:
                return process.wait(timeout=0.2)
            except subprocess.TimeoutExpired:
                continue
    finally:
        if process.returncode is None:
            processes.send(-process.pid, signal.SIGKILL)
            process.wait()


def _run_forked(
    argv: Sequence[str],
    log: Path,
    libraries: Sequence[str],
    env: Mapping[str, str],
    on_poll: Callable[[], object],
) -> bool:
    """Do as `run_logged` does, with a fork of a preloader. Return False if there is none."""
    changes = dict(env)
    library = changes.pop("PYTHONPATH")
    ended, alive = os.pipe()  # The reading end is ready once the fork has gone.
    with open(ended, "rb"):
        with log.open("ab") as output, open(alive, "wb"):
            pid = preloading.fork(
                libraries,
                changes,
                (output.fileno(), alive),
                argv=argv,
                env={**os.environ, **env},
                library=library,
                cwd=str(log.parent),
                orphaned=signal.SIGKILL,
            )
        if not pid:
            return False
        try:
            while not wait([ended], 0.2):
                on_poll()
        except BaseException:
            processes.send(-pid, signal.SIGKILL)
            raise
    return True


def last_lines(log: Path, count: int = 12) -> str:
    return tail(log, count)


def call_subprocess(
    module: str,
    request: Mapping[str, object],
    label: str,
    progress: Progress = silent,
    python: str = sys.executable,
    env: Mapping[str, str] | None = None,
    protocol: Protocol = CURRENT,
    libraries: Sequence[str] = (),
) -> Any:
    """Send a request to one of `training`'s programs under `python`, and return its reply.

    `protocol` is that of the library which `env` puts on the program's path. With `libraries`, a
    program of that snapshot is forked from a preloader that has them, if it can be.
    """
    with tempfile.TemporaryDirectory(prefix="trainway-") as name:
        folder = Path(name)
        write_json(folder / "request.json", protocol.request(request), durable=False)
        argv, log = [*protocol.command(python, module), name], folder / "log"
        may_fork = libraries and python == sys.executable and preloading.is_available()
        if not (
            may_fork
            and _run_forked(argv, log, libraries, env or {}, partial(progress, label, 0, None))
        ):
            run_logged(argv, log, label, progress, env=env)
        if not (folder / "reply.json").exists():
            raise TrainwayError(
                f"{label} failed:\n{last_lines(folder / 'log')}", code="job.subprocess_failed"
            )
        return unwrap_reply(read_json(folder / "reply.json"))


def unwrap_reply(reply: Reply) -> Any:
    """Return the value in a program's reply, or raise the error that it holds."""
    if "error" in reply:
        kind = NetworkError if reply.get("transient") else BadInput
        error = reply["error"]
        if question := Question.from_details(error):
            raise question
        raise kind(error["cause"], error["advice"], code=error.get("code", ""))
    return reply["value"]
