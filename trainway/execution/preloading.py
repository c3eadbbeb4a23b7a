"""Importing torch once for all of a command's jobs and calls, in a preloader that forks them."""

from __future__ import annotations

import atexit
import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trainway.core.caches import read_cached, write_cached
from trainway.core.files import digest_of
from trainway.core.home import usual_root
from trainway.core.parallel import THREAD_VARIABLES
from trainway.core.privacy import turn_telemetry_off

VARIABLE = "TRAINWAY_PRELOAD"
# A library may read any other variable as it is imported, so a job that changes one gets a new preloader.
READ_AFTER_IMPORT = re.compile(
    r"(TRAINWAY|PREFECT|MLFLOW|AWS|KMP)_.*|(GLOO|NCCL)_SOCKET_IFNAME|TORCH_(DEVICE|BACKEND)"
    r"|ACCELERATE_USE_CPU|PYTHONUNBUFFERED|no_proxy|NO_PROXY|" + "|".join(THREAD_VARIABLES)
)
MAX_REMEMBERED = 100


def is_available() -> bool:
    """Tell whether programs may be forks. Outside Linux, torch's libraries do not survive one."""
    return sys.platform == "linux" and os.environ.get(VARIABLE, "").lower() not in (
        "0",
        "false",
        "off",
    )


def with_short_spinning(env: Mapping[str, str]) -> dict[str, str]:
    """Add OpenMP's setting for cores that other programs use too, where long spinning starves a thread."""
    return dict(env) if "OMP_WAIT_POLICY" in env else {"GOMP_SPINCOUNT": "10000", **env}


class _Preloader:
    """One running `preloader.py`."""

    def __init__(self, modules: Sequence[str], env: Mapping[str, str]) -> None:
        self.modules, self.env = list(modules), env
        self.connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        script = Path(__file__).with_name("preloader.py")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-u", script, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # If an import fails, the program meets that again.
                env={
                    **env,
                    **dict.fromkeys(THREAD_VARIABLES, "1"),
                },  # A thread pool would not survive a fork.
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def suits(self, modules: Sequence[str], env: Mapping[str, str]) -> bool:
        """Tell whether another would do no better. One whose imports have failed is not tried again."""
        is_killed = (self.process.poll() or 0) < 0
        return (self.modules, self.env) == (list(modules), env) and not is_killed

    def close(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


_current: list[_Preloader] = []  # This process has one at most.
_needed: list[
    str
] = []  # the modules that were last asked for, if with this process's own variables
_lock = threading.RLock()


def _env_at_import(changes: Mapping[str, str]) -> dict[str, str]:
    turn_telemetry_off()
    env = with_short_spinning({**os.environ, **changes})
    return {name: value for name, value in env.items() if not READ_AFTER_IMPORT.fullmatch(name)}


def start(modules: Sequence[str], changes: Mapping[str, str]) -> None:
    """Begin to import the modules, with these changes to this process's variables, unless that has begun."""
    env = _env_at_import(changes)
    with _lock:
        _needed[:] = modules if env == _env_at_import({}) else []
        if not (_current and _current[0].suits(modules, env)):
            stop()
            _current.append(_Preloader(modules, env))


@atexit.register
def stop() -> None:
    """End this process's preloader, if it has one. What that has forked goes on."""
    while _current:
        _current.pop().close()


def fork(
    modules: Sequence[str],
    changes: Mapping[str, str],
    files: tuple[int, int],
    *,
    argv: Sequence[str],
    env: Mapping[str, str],
    library: str,
    cwd: str,
    orphaned: int | None = None,
) -> int | None:
    """Run `python -m MODULE ARGUMENTS` as a fork of a preloader, once that has imported the modules.

    Args:
        modules: As for `start`.
        changes: As for `start`.
        files: The descriptors of its output, and of a file that it and its descendants hold open.
        argv: Its command line.
        env: All its variables.
        library: The snapshot of Trainway that has its module.
        cwd: Its folder.
        orphaned: The signal that it gets when this process has ended, if any.

    Returns:
        Its process id, or None if it must be started in the usual way.
    """
    request = {"argv": argv, "env": env, "library": library, "cwd": cwd, "orphaned": orphaned}
    with _lock, suppress(OSError, ValueError):
        start(modules, changes)
        socket.send_fds(_current[0].connection, [json.dumps(request).encode()], files)
        return int(_current[0].connection.recv(32))
    return None


def start_as_before(words: Sequence[str]) -> None:
    """Begin to import what a command with these first words needed last time, and note what it needs now.

    Finding that out from its spec or its model takes a good part of the time of the import.
    """
    file, key = usual_root() / "cache" / "preloaded.json", digest_of(words[:2])[:16]
    known: dict[str, list[str]] = {}
    with suppress(OSError):  # The command will say what is wrong with the home.
        known = read_cached(file) or {}
    if known.get(key) and is_available():
        start(known[key], {})
    _needed.clear()

    @atexit.register
    def remember() -> None:
        if _needed != known.get(key, []) and file.parent.exists():
            with suppress(OSError):
                write_cached(file, dict([*known.items(), (key, _needed)][-MAX_REMEMBERED:]))
