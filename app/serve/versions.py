"""The version that is being served, and swapping it when its alias moves."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from app.serve.batcher import Batcher
from app.serve.metrics import Metrics
from app.serve.model_process import ModelCrashed, ModelProcess
from app.serve.sources import Source
from trainway.core.errors import TrainwayError
from trainway.core.home import Home
from trainway.core.parallel import usable_cores
from trainway.models import served_versions
from trainway.models.predictions import Item, PredictionRow, PredictOptions, row_for
from trainway.production.predict.parts import blank_answer
from trainway.production.predict.unknown import judge_inputs
from trainway.production.servable import Servable
from trainway.targets.free_gpus import unreserved_devices
from trainway.targets.local import this_machine

POLL_SECONDS, RETRY_SECONDS, SILENT_SECONDS = 1, 30, 10


class LoadedVersion:
    """One model version in memory: its processes, and the batcher that feeds them."""

    def __init__(
        self,
        servable: Servable,
        home: Home,
        devices: list[str],
        workers: int,
        timeout: int,
        metrics: Metrics,
    ) -> None:
        self.servable, self.reader = servable, servable.reader(home)
        self.requests = 0  # under way
        self._in_use = ExitStack()
        self._in_use.enter_context(
            served_versions.mark_as_served(home, servable.name, servable.version)
        )
        threads = max(1, usable_cores() // workers)
        self._processes = [
            ModelProcess(servable, devices[n % len(devices)], threads, timeout)
            for n in range(workers)
        ]
        # Texts are generated one by one, so in a batch they would only wait for each other.
        generates = "text" in blank_answer(servable.config, PredictOptions())
        size = 1 if generates else self.reader.items_per_batch
        self.batcher = Batcher(self._processes, size, partial(metrics.batch, servable.version))

    @property
    def is_alive(self) -> bool:
        return any(process.is_alive for process in self._processes)

    async def start(self) -> None:
        """Load the model and run it once, since a first batch is slow, and may show a fault."""
        example = self.servable.example
        items = [] if example is None else list(self.reader.read_json([example]))
        for process in self._processes:
            await process.start()
            answers = await process.predict(items, PredictOptions(new_tokens=1))
            # A script's model may want other inputs than those that were made up.
            if answers and "error" in answers[0] and "runtime" not in self.servable.config:
                name = f"{self.servable.name}/{self.servable.version}"
                raise ModelCrashed(
                    f"{name} does not predict: {answers[0]['error']}", code="serve.warm_up_failed"
                )

    async def revive(self) -> None:
        """Start the processes that have ended, without waiting for a request to need them."""
        for process in self._processes:
            with suppress(ModelCrashed, OSError):  # /health tells of it.
                await process.start()

    async def rows(self, items: list[Item], options: PredictOptions) -> list[PredictionRow]:
        """Predict, and return the rows that `trainway predict` would.

        An item with an `error` keeps its place.
        """
        readable = [item for item in items if "error" not in item]
        answers = iter(await self.batcher.predict(readable, options))
        blank = blank_answer(self.servable.config, options)
        rows = [
            row_for(item, blank, {"error": item["error"]} if "error" in item else next(answers))
            for item in items
        ]
        return list(map(judge_inputs(rows, self.servable.config), rows))

    async def close(self) -> None:
        self.batcher.close()
        for process in self._processes:
            await process.stop()
        self._in_use.close()


class Versions:
    """Keeps the wanted version loaded, and swaps it without dropping a request.

    `current` is set once `start` has returned.
    """

    current: LoadedVersion

    def __init__(
        self,
        source: Source,
        home: Home,
        workers: int,
        timeout: int,
        metrics: Metrics,
        news: Callable[[str], None],
    ) -> None:
        self._source, self._home, self._workers = source, home, workers
        self._timeout, self._metrics, self._news = timeout, metrics, news
        self._tasks: set[asyncio.Task[None]] = set()
        self._identity: object = None
        self._problem: str | None = None
        self._failure: tuple[object, float, str] = None, 0, ""  # what did not load, when, and why
        self._asking_since: float | None = None

    async def start(self) -> None:
        """Load the first version, and begin to follow the source."""
        self._identity, servable = await asyncio.to_thread(self._source.first)
        self.current = await self._load(servable)
        self._metrics.serving(servable)
        self._in_background(self._follow())
        self._in_background(self._keep_alive())

    @property
    def problem(self) -> str | None:
        """Why the version that is served may not be the one that is wanted."""
        if self._asking_since and time.monotonic() - self._asking_since > SILENT_SECONDS:
            return "The registry does not answer."
        return self._problem

    @contextmanager
    def pinned(self) -> Iterator[LoadedVersion]:
        """Yield the current version, which stays loaded until the block ends."""
        version = self.current
        version.requests += 1
        try:
            yield version
        finally:
            version.requests -= 1

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.current.close()

    def _in_background(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _load(self, servable: Servable) -> LoadedVersion:
        wanted = "cpu" if servable.export else "auto"
        node = await asyncio.to_thread(this_machine, wanted, servable.python, self._home)
        devices = await asyncio.to_thread(unreserved_devices, node)
        version = LoadedVersion(
            servable, self._home, devices, self._workers, self._timeout, self._metrics
        )
        try:
            await version.start()
        except BaseException:
            await version.close()
            raise
        return version

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with self.pinned() as version:
                await version.revive()

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                problem = await self._catch_up()
            except Exception as error:  # noqa: BLE001 (whatever it is, the old version serves on)
                problem = f"The registry cannot be read: {_reason(error)}"
            if problem and problem != self._problem:
                self._news(f"Warning: {problem} Version {self.current.servable.version} serves on.")
            self._problem = problem

    async def _catch_up(self) -> str | None:
        """Swap to the wanted version if that is another, or say why it does not load."""
        self._asking_since = time.monotonic()
        try:
            identity = await self._source.in_thread(self._source.wanted, self.current.servable)
        finally:
            self._asking_since = None
        if identity == self._identity:
            return None
        failed, when, why = self._failure
        if identity == failed and time.monotonic() - when < RETRY_SECONDS:
            return why
        try:
            new = await self._load(await self._source.in_thread(self._source.fetch, identity))
        except Exception as error:  # noqa: BLE001 (whatever it is, the old version serves on)
            self._failure = identity, time.monotonic(), _reason(error)
            return _reason(error)
        old, self.current, self._identity = self.current, new, identity
        self._metrics.serving(new.servable)
        self._news(f"Serving {new.servable.name}/{new.servable.version}.")
        self._in_background(_retire(old))
        return None


async def _retire(version: LoadedVersion) -> None:
    """Close a version once its last request is answered."""
    try:
        while version.requests:
            await asyncio.sleep(0.1)
    finally:
        await version.close()


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, TrainwayError) else f"{type(error).__name__}: {error}"
