"""The server's end of `training/programs/serve.py`.

A model has processes of its own: it may need another environment, its crash must not end the
server, and only a process that ends gives all of its memory back.
"""

import asyncio
import os
import pickle
import signal
from typing import Any

from trainway.core.errors import TrainwayError
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.production.predict.parts import stored_options
from trainway.production.servable import Servable
from trainway.runtime import processes
from trainway.runtime.protocol import CURRENT
from trainway.runtime.reservations.gpus import NVML_ORDER

MAX_LOADING_SECONDS = 600


class ModelCrashed(TrainwayError):
    """The model's process has ended, or has not started."""

    code = "serve.model_crashed"


class ModelStalled(ModelCrashed):
    """A prediction has missed its deadline, and the model's process has been ended."""

    code = "serve.model_stalled"


class ModelProcess:
    """A child process that holds the model, and answers batches over its pipes."""

    def __init__(self, servable: Servable, device: str, threads: int, timeout: float) -> None:
        """Set the process up without starting it.

        `timeout` is for one batch. Generating text gets a second more for each token.
        """
        self.servable, self.device, self.threads, self.timeout = servable, device, threads, timeout
        self._process: asyncio.subprocess.Process | None = None
        self._is_loaded, self._starting = False, asyncio.Lock()

    @property
    def is_alive(self) -> bool:
        """Whether it has the model loaded."""
        return self._is_loaded and self._process is not None and self._process.returncode is None

    async def start(self) -> None:
        """Start the process unless it is running, and return once the model is loaded."""
        async with self._starting:
            if not self.is_alive:
                await self.stop()
                await self._load()
                self._is_loaded = True

    async def _load(self) -> None:
        servable = self.servable
        usual = {"OMP_NUM_THREADS": str(self.threads), "GOMP_SPINCOUNT": "10000"}
        self._process = await asyncio.create_subprocess_exec(
            *CURRENT.command(servable.python, "training.programs.serve"),
            servable.package,
            self.device,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd="/",
            env=usual | os.environ | NVML_ORDER | {"PYTHONPATH": str(servable.library)},
            start_new_session=True,  # Ctrl-C reaches only the server, which drains first.
            preexec_fn=processes.dies_with_parent(),
        )
        try:
            problem = await asyncio.wait_for(self._receive(), MAX_LOADING_SECONDS)
        except TimeoutError:
            problem = f"it is still loading after {MAX_LOADING_SECONDS} seconds"
        if problem:
            await self.stop()
            raise ModelCrashed(
                f"{servable.name}/{servable.version} does not load: {problem}",
                code="serve.model_load_failed",
            )

    async def predict(self, items: list[Item], options: PredictOptions) -> list[Answer]:
        """Return an answer for each item, or raise `ModelCrashed` if the process dies or stalls."""
        assert self._process and self._process.stdin
        stored = stored_options(self.servable.config, options)
        content = pickle.dumps((items, stored), protocol=4)
        self._process.stdin.write(len(content).to_bytes(8, "big") + content)
        seconds = self.timeout
        if "text" in stored["blank"]:  # It generates.
            seconds += options.new_tokens or 0
        try:
            return await asyncio.wait_for(self._receive(), seconds)
        except TimeoutError:
            await self.stop()
            cause = f"The prediction took over {seconds:g} seconds, so the model is restarted."
            raise ModelStalled(
                cause, "If it needs longer, serve with a larger --timeout."
            ) from None

    async def _receive(self) -> Any:
        assert self._process and self._process.stdout
        try:
            length = int.from_bytes(await self._process.stdout.readexactly(8), "big")
            return pickle.loads(await self._process.stdout.readexactly(length))
        except asyncio.IncompleteReadError:
            status = await self._process.wait()
            raise ModelCrashed(f"The model's process ended with the status {status}.") from None

    async def stop(self) -> None:
        self._is_loaded = False
        if self._process and self._process.returncode is None:
            processes.send(-self._process.pid, signal.SIGKILL)  # A child may hold its pipes.
            await self._process.wait()
