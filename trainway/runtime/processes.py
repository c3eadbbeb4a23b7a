"""Making sure that a job's processes end with it."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, make this process the parent of any descendant whose own parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def dies_with_parent(number: int = signal.SIGKILL) -> Callable[[], object] | None:
    """Return a `preexec_fn` by which, on Linux, a child gets this signal when the thread that started it ends."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def rename(name: str) -> None:
    """On Linux, give this process the name that `top` shows, which is cut to 15 characters."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def send(pid: int, number: int) -> None:
    """Signal a process, or with a negative `pid` its group, unless it has gone."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses for a group of zombies
        os.kill(pid, number)


def out_of_memory_kills() -> int:
    """Count the processes that Linux has killed for memory in this cgroup, or else on this machine."""
    with suppress(OSError):
        group = Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip()
        for file in (Path(f"/sys/fs/cgroup{group}/memory.events"), Path("/proc/vmstat")):
            if file.exists() and (count := re.search(r"^oom_kill (\d+)", file.read_text(), re.M)):
                return int(count[1])
    return 0


def descendants() -> list[int]:
    """List the ids of all processes below this one."""
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        children.setdefault(parent, []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        with subprocess.Popen(["ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as listing:
            rows = [line.split() for line in listing.communicate()[0].splitlines()]
        return {int(pid): int(parent) for pid, parent in rows if int(pid) != listing.pid}
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            stat = Path(f"/proc/{name}/stat").read_bytes()
            parents[int(name)] = int(stat.rpartition(b")")[2].split()[1])
    return parents


def kill_descendants(seconds: float = 10) -> None:
    """Kill and reap all processes below this one, trying for up to `seconds`."""
    deadline = time.monotonic() + seconds
    while (left := descendants()) and time.monotonic() < deadline:
        for pid in left:
            send(pid, signal.SIGKILL)
        time.sleep(0.02)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
