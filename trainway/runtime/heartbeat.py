"""A rank's heartbeat. A thread samples the main one's stack, and writes a summary for the runner."""

from __future__ import annotations

import atexit
import faulthandler
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from trainway.core.files import write_json
from trainway.runtime.job import DUMP_STACK
from trainway.runtime.records import Heartbeat

SAMPLE_SECONDS = 0.05
STOP_SECONDS = 30
COMPILING = ("_dynamo/convert_frame.py", "_inductor/compile_fx.py", "_inductor/async_compile.py")
WORKING = ("torch/nn/modules/module.py", "importlib._bootstrap>")  # a forward pass, or an import
# A rank whose innermost frame is in one of these is waiting for the others, or may be.
WAITING = ("torch/distributed/", "torch/autograd/", "torch/nn/parallel/", "/mpi_group.py")


class _State:
    step: int | None = None
    beats = 0
    busy = 0
    stopping: threading.Event | None = None
    thread: threading.Thread | None = None
    busy_file: Path | None = None  # a file, since the sampling thread may not get to run


def beat(step: int | None = None) -> None:
    """Report progress, and with it any new step."""
    _State.beats += 1
    if step is not None:
        _State.step = step


@contextmanager
def busy() -> Iterator[None]:
    """Suspend hang detection in a `with` block, for long work that reports no progress.

    Use it on each rank that does such work, as in `with trainway.busy(): export(model)`. Blocks
    may nest. Outside a job it has no effect.
    """
    busy_file = None if _State.busy else _State.busy_file
    _State.busy += 1
    with suppress(OSError):
        if busy_file:
            busy_file.touch()
    try:
        yield
    finally:
        _State.busy -= 1
        beat()
        if busy_file:
            busy_file.unlink(missing_ok=True)


def seconds_between(hang_seconds: float) -> float:
    """Return the interval between two heartbeats, for a given hang timeout."""
    return min(max(hang_seconds / 60, 0.25), 10)


def start(folder: Path, rank: int, hang_seconds: float, collectives: Callable[[], int]) -> None:
    """Start the thread that writes this rank's heartbeats into `folder`.

    `collectives` counts those that this rank has entered; the rank with the fewest holds up the
    rest.
    """
    # A signal handler in C gives the stack also when Python's lock is held.
    dump = (folder / f"rank-{rank}.stack.txt").open("a")
    faulthandler.register(DUMP_STACK, dump)
    _State.step = None
    _State.stopping = threading.Event()
    _State.busy_file = folder / f"rank-{rank}.busy"
    file = folder / f"rank-{rank}.heartbeat.json"
    arguments = file, seconds_between(hang_seconds), collectives, _State.stopping
    _State.thread = threading.Thread(target=_sample, args=arguments, daemon=True)
    _State.thread.start()
    atexit.register(stop)


def stop() -> None:
    """Stop the thread, and wait for its last heartbeat.

    Without that, a rank that has finished would seem frozen.
    """
    if _State.stopping and _State.thread:
        _State.stopping.set()
        _State.thread.join(STOP_SECONDS)


def _stack() -> list[tuple[str, int | None, str]]:
    """Return the main thread's stack, innermost frame first."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    places: list[tuple[str, int | None, str]] = []
    while frame:
        places.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return places


def _sample(
    file: Path, seconds: float, collectives: Callable[[], int], done: threading.Event
) -> None:
    """Sample the main thread's stack until `done` is set, and write a `Heartbeat` every `seconds`."""
    samples = not_waiting = moves = 0
    used = time.process_time()
    before = _stack()
    written = 0.0
    ended = False
    while not ended:
        ended = done.wait(SAMPLE_SECONDS)
        stack = _stack()
        if not stack:
            return
        waiting = any(part in stack[0][0] for part in WAITING)
        samples += 1
        if not waiting:
            not_waiting += 1
        # A script's own long evaluation reports nothing, but is seen to pass through its model.
        computing = stack != before and any(name.endswith(WORKING) for name, _, _ in stack)
        compiling = any(name.endswith(COMPILING) for name, _, _ in stack)
        # Until its first step, any work of a program counts, and so does waiting for a child's.
        used, spent = time.process_time(), used
        working = (
            stack != before
            or used - spent > SAMPLE_SECONDS / 2
            or stack[0][0].endswith("subprocess.py")
        )
        if computing or compiling or (not _State.step and working and not waiting):
            moves += 1
        before = stack
        if ended or time.monotonic() - written > seconds:
            written = time.monotonic()
            entered = 0 if ended else collectives()
            status: Heartbeat = {
                "host": socket.gethostname(),
                "step": _State.step,
                "ended": ended,
                "progress": _State.beats + moves + entered,
                "collectives": entered,
                "looks": samples,
                "own": not_waiting,
                "waiting": waiting,
                "stack": stack[:40],
            }
            with suppress(OSError):  # a full disk is for the training thread to report
                write_json(file, status, durable=False)
