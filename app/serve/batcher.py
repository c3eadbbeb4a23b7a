"""Batching without a timer: a free process takes all that is waiting, so a lone request never waits."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from app.serve.model_process import ModelCrashed, ModelStalled
from trainway.models.predictions import Answer, Item, PredictOptions


class Worker(Protocol):
    """A process that holds the model, and takes one batch at a time."""

    @property
    def is_alive(self) -> bool:
        """Whether the model is loaded."""

    async def start(self) -> None:
        """Load the model."""

    async def predict(self, items: list[Item], options: PredictOptions) -> list[Answer]:
        """Return an answer for each item."""


@dataclass
class _Part:
    """Inputs of one request that fit in a batch."""

    items: list[Item]
    options: PredictOptions
    answers: asyncio.Future[list[Answer]]
    was_in_a_crash: bool = False  # and so goes alone, in case it was the cause


class Batcher:
    """Merges waiting requests into batches of up to `size` inputs, and feeds them to the workers."""

    def __init__(
        self, workers: Sequence[Worker], size: int, observe: Callable[[int], object]
    ) -> None:
        """Start feeding the workers. `observe` is called with each batch's size."""
        self.size, self._observe = size, observe
        self._waiting: deque[_Part] = deque()
        self._arrived = asyncio.Event()
        self._tasks = [asyncio.create_task(self._feed(worker)) for worker in workers]

    async def predict(self, items: list[Item], options: PredictOptions) -> list[Answer]:
        """Return an answer for each item.

        A large request queues one batch at a time, so that small ones get their turns.
        """
        answers: list[Answer] = []
        for start in range(0, len(items), self.size):
            future = asyncio.get_running_loop().create_future()
            self._waiting.append(_Part(items[start : start + self.size], options, future))
            self._arrived.set()
            answers += await future
        return answers

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _next_batch(self) -> list[_Part]:
        batch: list[_Part] = []
        room = self.size
        while self._waiting:
            part = self._waiting[0]
            goes_alone = part.was_in_a_crash or (batch and batch[0].was_in_a_crash)
            if batch and (goes_alone or part.options != batch[0].options or len(part.items) > room):
                break
            if not self._waiting.popleft().answers.cancelled():
                batch.append(part)
                room -= len(part.items)
        return batch

    async def _feed(self, worker: Worker) -> None:
        while True:
            while not (batch := self._next_batch()):
                self._arrived.clear()
                await self._arrived.wait()
            try:
                await self._run(worker, batch)
            except ModelStalled as stall:
                batch[0].was_in_a_crash |= len(batch) == 1  # It is known to be the cause.
                self._after_crash(batch, stall)
            except (ModelCrashed, OSError) as crash:
                self._after_crash(batch, ModelCrashed(str(crash), code=getattr(crash, "code", "")))

    async def _run(self, worker: Worker, batch: list[_Part]) -> None:
        if not worker.is_alive:
            await worker.start()
        items = [item for part in batch for item in part.items]
        answers = iter(await worker.predict(items, batch[0].options))
        self._observe(len(items))
        for part in batch:
            of_part = [next(answers) for _ in part.items]
            if not part.answers.cancelled():
                part.answers.set_result(of_part)

    def _after_crash(self, batch: list[_Part], crash: ModelCrashed) -> None:
        """Queue a crashed batch's parts again, each alone, and fail those that have crashed before."""
        for part in reversed(batch):
            if not part.was_in_a_crash:
                part.was_in_a_crash = True
                self._waiting.appendleft(part)
            elif not part.answers.cancelled():
                part.answers.set_exception(crash)
        self._arrived.set()
