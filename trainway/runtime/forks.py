"""Running `python -m MODULE` as a fork of this process, which keeps the libraries that are imported.

In all else the child is like a new program: it has its own variables, folder, session, signals and files.
"""

from __future__ import annotations

import gc
import importlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trainway.core.parallel import usable_cores
from trainway.runtime import fast_start, processes

LAUNCHER = "fork"  # of a job whose launcher, wrappers and programs are all forks of its runner
# A fork keeps its parent's command line, so `top` tells them apart by these. Each may have its rank.
NAMES = {
    "runner": "trainway-runner",
    "fork_ranks": "trainway-launch",
    "rank": "trainway-wrap{}",
    "fast_start": "trainway-rank{}",
}


class Fork:
    """A forked child, with what the runner and the wrappers use of `subprocess.Popen`."""

    stderr = None

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a fork", timeout)
            time.sleep(0.02)
        return code

    def terminate(self) -> None:
        processes.send(self.pid, signal.SIGTERM)


def start(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str | Path | None = None,
    output: int | None = None,
    orphaned: int = signal.SIGKILL,
) -> Fork:
    """Fork a child that runs `python -m MODULE ARGUMENTS`, and gets the signal `orphaned` if this process dies."""
    sys.stdout.flush()
    sys.stderr.flush()
    # Until the child has its own handlers, a signal would go to copies of this process's.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if pid := os.fork():
            return Fork(pid)
        become(argv, env, cwd, output, orphaned)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def become(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str | Path | None,
    output: int | None,
    orphaned: int | None,
) -> NoReturn:
    """Turn a process that has just been forked into `python -m MODULE ARGUMENTS`."""
    try:
        gc.freeze()  # A collection would copy the parent's pages, and close its files.
        os.setsid()
        if orphaned and (follow_parent := processes.dies_with_parent(orphaned)):
            follow_parent()
        if output is not None:
            os.dup2(output, 1)
            os.dup2(output, 2)
        _release_private_files()
        os.chdir(cwd or ".")
        _take_variables(env)
        _reset_signals()
        is_program = argv[2] == fast_start.__name__
        sys.argv = list(argv[3:] if is_program else argv[2:])
        processes.rename(
            NAMES.get(argv[2].rpartition(".")[2], "trainway").format(env.get("RANK", ""))
        )
        if is_program:
            _adapt_libraries()
        fast_start.run_and_exit()
    except BaseException as error:  # noqa: BLE001 (it must not unwind into the parent's frames)
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)


def _release_private_files() -> None:
    """Let go of the files that starting a program would close, such as the parent's locks.

    Their numbers stay taken, since the parent's objects still have them.
    """
    with open(os.devnull, "rb") as nothing:
        for number in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # The listing's own has gone.
                if not os.get_inheritable(number) and number != nothing.fileno():
                    os.dup2(nothing.fileno(), number, inheritable=False)


def _take_variables(env: Mapping[str, str]) -> None:
    old, new = (
        [os.path.abspath(path) for path in one.get("PYTHONPATH", "").split(os.pathsep) if path]
        for one in (os.environ, env)
    )
    sys.path[:] = [os.getcwd(), *new, *(path for path in sys.path[1:] if path not in old)]
    importlib.invalidate_caches()
    wanted = dict(env)
    os.environ.clear()
    os.environ.update(wanted)


def _reset_signals() -> None:
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)) or number == signal.SIGCHLD:
            is_ctrl_c = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _adapt_libraries() -> None:
    """Give imported libraries the threads and the seed that a new process would have."""
    if not (numpy := sys.modules.get("numpy")):
        return
    import threadpoolctl  # noqa: PLC0415 (only Trainway's own environment preloads, and has it)

    numpy.random.seed()
    threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or usable_cores())
    blas = int(os.environ.get("OPENBLAS_NUM_THREADS") or threads)
    threadpoolctl.threadpool_limits({"openmp": threads, "blas": blas})
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
