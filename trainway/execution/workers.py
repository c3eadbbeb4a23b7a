"""Spreading work with Dask: in this process, on a cluster of this machine, or on others.

This also runs on the compute side.
"""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.parallel import usable_cores
from trainway.core.progress import Progress, silent

if TYPE_CHECKING:
    from trainway.execution.dask_clusters import Cluster

Item = TypeVar("Item")
Result = TypeVar("Result")

DASK_NEEDS = ("dask", "distributed", "cryptography")
MAX_AUTO_WORKERS = 16
TASKS_PER_WORKER = 4  # in flight, which bounds the memory that results take


class WorkerJob(TypedDict, total=False):
    """The batch jobs in which Dask's workers run on Slurm or PBS. It is empty for other workers."""

    script: list[str]  # the lines that come before the worker's command
    cores: int  # of each job
    jobs: int
    python: str | None
    interface: str | None


@dataclass(frozen=True)
class Plan:
    """Where Dask's work runs. It is made of JSON values, since it may travel to a login node."""

    where: str = "auto"  # or process, local, slurm, pbs, or a scheduler's address
    count: int | None = None
    threads: int = 1  # of each local worker
    library: str = str(Path(__file__).parents[2])  # for workers that lack Trainway
    job: WorkerJob = field(default_factory=WorkerJob)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Workers(ExitStack):
    """Runs functions as a `Plan` says.

    A cluster starts when work first needs it, and stops with the `with` block.
    """

    def __init__(self, plan: Plan, scratch: Path, progress: Progress = silent) -> None:
        """Remember the plan, and start nothing yet.

        `scratch` is on the disk that the workers must share.
        """
        super().__init__()
        self.plan, self.scratch, self.progress = plan, scratch, progress
        self.count = plan.count or min(usable_cores(), MAX_AUTO_WORKERS)
        self._cluster: Cluster | None = None

    def map(
        self, function: Callable[..., Result], items: Iterable[Any], *common: Any, large: bool
    ) -> Iterator[Result]:
        """Yield `function(item, *common)` for each item, in order. Arguments are plain values.

        Starting processes takes seconds, so `auto` does it only for `large` work.
        """
        where = self.plan.where
        if where == "process" or (where == "auto" and not (large and self.count > 1)):
            return self._in_threads(function, items, common)
        return self._on_cluster(function, items, common)

    def _in_threads(
        self, function: Callable[..., Result], items: Iterable[Any], common: tuple[Any, ...]
    ) -> Iterator[Result]:
        for window in chunks(items, self.count * TASKS_PER_WORKER):
            from dask.threaded import get  # noqa: PLC0415 (start-up time)

            # Bound beforehand, or Dask would search the arguments for keys and tasks.
            graph = {f"task-{n}": (_bind(function, one, *common),) for n, one in enumerate(window)}
            yield from get(graph, list(graph), num_workers=self.count)

    def _on_cluster(
        self, function: Callable[..., Result], items: Iterable[Any], common: tuple[Any, ...]
    ) -> Iterator[Result]:
        pending: deque[Any] = deque()
        for item in items:
            pending.append(self.submit(function.__module__, function.__name__, item, *common))
            if len(pending) > self._ensure_started().threads() * TASKS_PER_WORKER:
                yield self._result(pending.popleft())
        while pending:
            yield self._result(pending.popleft())

    def submit(self, module: str, name: str, *arguments: Any) -> Any:
        """Run a module's function on a worker, and return its future.

        Only the worker imports that module.
        """
        client = self._ensure_started().client
        task = _portable(self.plan.library, self._folder, module, name, arguments)
        return client.submit(task, pure=False)

    def require_alive(self) -> None:
        self._ensure_started().require_alive()

    def _ensure_started(self) -> Cluster:
        if not self._cluster:
            from trainway.execution import dask_clusters  # noqa: PLC0415 (start-up time)

            self.callback(setattr, self, "_cluster", None)
            self.scratch.mkdir(parents=True, exist_ok=True)
            self._folder = self.enter_context(
                tempfile.TemporaryDirectory(prefix="dask-", dir=self.scratch)
            )
            self._cluster = self.enter_context(
                dask_clusters.open_cluster(self.plan, self.count, Path(self._folder))
            )
        return self._cluster

    def _result(self, future: Any) -> Any:
        import asyncio  # noqa: PLC0415 (start-up time)

        from distributed import KilledWorker  # noqa: PLC0415 (start-up time)

        cluster = self._ensure_started()
        while True:
            try:
                return future.result(timeout=1)
            except (TimeoutError, asyncio.TimeoutError):  # one and the same from Python 3.11
                if future.done():
                    return future.result()
                cluster.require_alive()
                if not cluster.client.nthreads():
                    self.progress("Waiting for Dask's workers", 0, None)
            except KilledWorker as error:
                raise TrainwayError(
                    "Dask's workers keep dying on the same task.",
                    "They may lack memory: lower data.workers, or give them more.",
                    code="dask.workers_died",
                ) from error
            except (ImportError, NotADirectoryError) as error:
                raise BadInput(
                    f"A worker of Dask cannot do the work: {error}.",
                    "Workers need Trainway's packages, and must see the data and the home at the "
                    "same paths as this machine.",
                    code="dask.unusable_worker",
                ) from error


def _bind(function: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
    return lambda: function(*arguments)


def _portable(
    library: str, shared: str, module: str, name: str, arguments: tuple[Any, ...]
) -> Callable[[], Any]:
    """Wrap a call in a task that can be unpickled without Trainway.

    An inner function is pickled whole, so neither scheduler nor worker needs the package for it.
    """

    def trainway_task() -> Any:
        import importlib  # noqa: PLC0415 (pickled with the function)
        import os  # noqa: PLC0415 (pickled with the function)
        import sys  # noqa: PLC0415 (pickled with the function)

        if not os.path.isdir(shared):
            raise NotADirectoryError(f"it does not see {shared}")
        if library not in sys.path:
            sys.path.insert(0, library)
        return getattr(importlib.import_module(module), name)(*arguments)

    return trainway_task
