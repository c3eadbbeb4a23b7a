"""This machine's cores, and using them."""

from __future__ import annotations

import os
import resource
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
TASKS_PER_CORE = 64  # about what the driver and each of its workers need, with room to spare


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that this process may use, by its affinity and by every cgroup above it.

    Under a login node's limit on threads, it is as many as that leaves workers for.
    """
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    quotas = [_read_text(folder / "cpu.max").split() for folder in _cgroups(root, "cpu")]
    quotas += [
        (
            _read_text(folder / "cpu.cfs_quota_us") + " " + _read_text(folder / "cpu.cfs_period_us")
        ).split()
        for folder in _cgroups(root, "cpu")
    ]
    limits = [int(q[0]) // int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()]
    return max(1, min([cores, *limits, task_limit(root) // TASKS_PER_CORE]))


def task_limit(root: Path = Path("/")) -> int:
    """Return how many processes and threads this user may have."""
    texts = [_read_text(folder / "pids.max") for folder in _cgroups(root, "pids")]
    limits = [int(text) for text in texts if text.isdigit()]
    soft_limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    return min([*limits, soft_limit if soft_limit > 0 else sys.maxsize])


def limit_thread_pools() -> None:
    """Limit libraries to one thread each, where this user may start only a few.

    NumPy, SciPy and Arrow each start a thread for every core, and crash if they may not.

    Call this before importing them. Jobs set their own numbers.
    """
    if task_limit() // TASKS_PER_CORE < (os.cpu_count() or 1):
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ARROW_IO_THREADS"):
            os.environ.setdefault(name, "1")


def usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes of memory that this process may use, by every cgroup above it."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [_read_text(folder / name) for folder in _cgroups(root, "memory") for name in names]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(limit) for limit in limits if limit.isdigit())])


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2, or version 1
            group = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / folder for folder in (group, *group.parents))


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int | None = None,
    ahead: int = 4,
) -> Iterator[Result]:
    """Map a function over items on threads, and yield the results in order.

    Each thread works up to `ahead` items in advance, so memory stays bounded.
    """
    threads = threads or usable_cores()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads * ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
