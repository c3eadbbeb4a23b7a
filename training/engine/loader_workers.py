"""Loading batches that run a user's code, in worker processes.

Such code draws from the process's own random generators, so threads cannot run it side by side.
Each sample is seeded for itself, so the number of workers changes no batch.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import signal
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

from training.engine.moving import map_tensors
from training.engine.prefetch import Load, Step, load_step
from training.engine.task import Batch, MicroBatch
from trainway.runtime.processes import dies_with_parent

MAX_WORKERS = 16
STEPS_TIMED = 2  # The first may fill caches.
# A step's loading, from which workers gain more than they cost, on a CPU and on an accelerator.
SLOW_ON_CPU, SLOW_ON_DEVICE = 0.005, 0.001
STEPS_PER_WORKER = 4  # which may be in shared memory at once
# The seconds that a step may take in a worker, if its time in the rank is unknown, and at least.
PATIENCE, LEAST_PATIENCE = 120.0, 10.0
SAMPLES_COMPARED = 64
SHARED_MEMORY = Path("/dev/shm")


class Loader:
    """Loads steps in this process or in workers, whose number `auto` chooses by the first steps.

    Args:
        workers: The value of `train.loader_workers`.
        threads: The cores of this rank.
        on_cpu: Whether the steps need those cores too.
        ranks: The ranks on this node, which share its `/dev/shm`.
        log: Takes a message for the user.
    """

    def __init__(
        self, workers: int | str, threads: int, on_cpu: bool, ranks: int, log: Callable[[str], None]
    ) -> None:
        self.workers = workers if isinstance(workers, int) else None
        self.threads, self.on_cpu, self.ranks, self.log = threads, on_cpu, ranks, log
        self.timed, self.patience, self.is_checked = 0, PATIENCE, False
        # macOS does not allow forks once its frameworks have started, and cannot reopen their files.
        if sys.platform != "linux":
            if self.workers:
                log("Warning: train.loader_workers needs Linux, so samples load on one core.")
            self.workers = 0

    def load(self, load: Load, steps: Iterator[list[MicroBatch]]) -> Iterator[Step]:
        """Yield each step's micro-batches with their tensors, in order."""
        for micro_batches in steps:
            if self.workers:
                yield from self._in_workers(load, [micro_batches, *steps])
                return
            started = time.perf_counter()
            step = _load_here(load, micro_batches)
            self.timed += 1
            if self.workers is None and self.timed == STEPS_TIMED:
                self.workers = self._choose(time.perf_counter() - started, step)
            yield step

    def _choose(self, seconds: float, step: Step) -> int:
        """Return as many workers as there are cores and shared memory for, if loading is slow."""
        is_slow = seconds > (SLOW_ON_CPU if self.on_cpu else SLOW_ON_DEVICE)
        self.patience = max(LEAST_PATIENCE, 100 * seconds)
        if not is_slow or (self.on_cpu and self.threads == 1):
            return 0
        sizes = [1]
        map_tensors(lambda tensor: sizes.append(tensor.nbytes), [batch for _, batch in step])
        free = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
        room = free // (2 * self.ranks * STEPS_PER_WORKER * sum(sizes))
        wanted = min(MAX_WORKERS, self.threads if self.on_cpu else max(1, self.threads - 1))
        limit = f", as {SHARED_MEMORY} has room for no more" if room < wanted else ""
        self.log(f"Each rank loads its samples in {min(wanted, room)} worker processes{limit}.")
        return min(wanted, room)

    def _in_workers(self, load: Load, steps: list[list[MicroBatch]]) -> Iterator[Step]:
        warnings.filterwarnings("ignore", "This DataLoader will create")  # The number is meant.
        loader = DataLoader(
            _Steps(load, steps, self.patience, checks=not self.is_checked),
            batch_size=None,
            collate_fn=lambda batches: batches,
            num_workers=min(self.workers or 1, len(steps)),
            worker_init_fn=_start_worker,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )
        self.is_checked = True
        for number, batches in enumerate(loader):
            if not isinstance(batches, str):
                yield list(zip(steps[number], ForkingPickler.loads(batches), strict=True))
                continue
            # A fault of the user's code is raised again here, with its own type and traceback.
            yield _load_here(load, steps[number])
            self.log(f"Warning: Samples load on one core, since in a worker process {batches}")
            self.workers = 0
            yield from (_load_here(load, step) for step in steps[number + 1 :])
            return


@dataclass
class _Steps(Dataset[object]):
    """Each step's pickled batches, or a text that says why a worker cannot load them as the rank would."""

    load: Load
    steps: list[list[MicroBatch]]
    patience: float
    checks: bool  # that the first step is the same each time

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, number: int) -> object:
        try:
            batches = self._load_in_time(number)
            if self.checks and not number and not self._repeats(batches):
                return (
                    "a sample differs each time that it is loaded. Draw from the global generators of "
                    "torch, NumPy or random, which are seeded for each sample."
                )
            # This puts tensors in shared memory. The queue's thread would lose any error of it.
            return bytes(ForkingPickler.dumps(batches))
        except Exception as error:  # noqa: BLE001 (a user's code may raise anything)
            return f"they fail with {type(error).__name__}: {error}"[:300]

    def _load_in_time(self, number: int) -> list[Batch]:
        """Load a step, unless it waits for something that a fork lacks, such as a pool's threads."""

        def give_up(*_: object) -> None:
            raise TimeoutError(f"no batch after {self.patience:g} seconds")

        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, self.patience)
        try:
            return list(map(self.load, self.steps[number]))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _repeats(self, batches: list[Batch]) -> bool:
        """Tell whether the first step repeats. A dataset's own generator would be copied to each worker."""
        count = sum(len(micro_batch.positions) for micro_batch in self.steps[0])
        again = (self._load_in_time(0) for _ in range(-(-SAMPLES_COMPARED // count)))
        return all(_bytes_of(one) == _bytes_of(batches) for one in again)


def _bytes_of(batches: list[Batch]) -> list[bytes]:
    found: list[bytes] = []
    map_tensors(
        lambda one: found.append(
            one.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()
        ),
        batches,
    )
    return found


def _load_here(load: Load, micro_batches: list[MicroBatch]) -> Step:
    """Load a step on one thread, as a worker does, so that sums are rounded alike."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return load_step(load, micro_batches)
    finally:
        torch.set_num_threads(threads)


def _start_worker(_: int) -> None:
    """Tie a worker's life to its rank's, and give it a position of its own in each open file."""
    # A scheduler warns every process, and the rank still needs batches until it has saved.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if tie := dies_with_parent():
        tie()
    # Forks share those positions, so a dataset that seeks and reads would get other samples' bytes.
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            flags = fcntl.fcntl(descriptor := int(link.name), fcntl.F_GETFL)
            if (
                stat.S_ISREG(os.fstat(descriptor).st_mode)
                and flags & os.O_ACCMODE != os.O_WRONLY
                and descriptor > 2
            ):
                reopened = os.open(link, flags & (os.O_ACCMODE | os.O_APPEND))
                os.lseek(reopened, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(reopened, descriptor)
                os.close(reopened)
