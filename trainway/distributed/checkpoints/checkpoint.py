"""Deciding together when to save and when to stop."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from trainway.core.files import write_json
from trainway.distributed import world as worlds
from trainway.distributed.checkpoints.sampler import Sampler
from trainway.distributed.checkpoints.state import (
    Snapshot,
    State,
    StateDict,
    random_state,
    set_random_state,
)
from trainway.distributed.checkpoints.store import Store
from trainway.distributed.world import World
from trainway.runtime import checkpoint_files, events, heartbeat, rank_files
from trainway.runtime.job import STOPPED, STOPPING_SIGNALS

# Ranks synchronize their decision to save or stop about this often, and within this many steps.
SYNC_SECONDS = 1
MAX_STEPS_BETWEEN_SYNCS = 50
MIN_SECONDS_APART = 2  # for the saves at epochs' ends
RANDOM = "random state"


class Checkpoint:
    """Saves and restores training state, with the random state, on any number of ranks.

    Every rank makes the same calls. Call `restore` once, `step` after each optimizer step and
    `epoch` after each epoch. Saving copies the state, and a thread writes the copy.

    Args:
        folder: Default: the job's, or outside the pipeline `checkpoints`.
        every_steps: Save at each multiple of this, and not by the clock.
        every_seconds: Save when this long has passed since the last save.
        keep: How many checkpoints stay.
        before_saving: Called on every rank, just before the state is copied.
        keep_frozen: False leaves out the weights that do not train, which must then be built alike.
        world: Default: the one from `setup`.
        **objects: What to save, by name: models, optimizers, dictionaries, and objects with
            `state_dict` and `load_state_dict`.

    Raises:
        BadInput: If an object is of none of those kinds.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        every_steps: int | None = None,
        every_seconds: float = 120,
        keep: int = 3,
        before_saving: Callable[[], object] = lambda: None,
        keep_frozen: bool = True,
        world: World | None = None,
        **objects: Any,
    ) -> None:
        self.world = world or worlds.current()
        self.state = State(objects, keep_frozen)
        self.every_steps, self.every_seconds = every_steps, every_seconds
        self.before_saving = before_saving
        job = events.job_folder()
        self.store = Store(
            Path(folder or (job or Path()) / checkpoint_files.FOLDER), self.world, max(1, keep)
        )
        self.steps = 0
        self.blocked_seconds = 0.0  # spent on saving and synchronizing, and so not on training
        self._events = events.EventLog.of_this_job() if self.world.is_main else None
        self._saved_at = self._synced_at = time.monotonic()
        self._has_saved = self._told_to_stop = False
        self._synced_step = 0
        self._stride = 1
        self._writing: Future[None] = Future()
        self._writing.set_result(None)
        self._writer: threading.Thread | None = None
        self._catch_signals()
        self.world.at_cleanup.append(self.finish)
        atexit.register(self._finish_unless_failing)

    def _catch_signals(self) -> None:
        self._handlers = {}
        for number in STOPPING_SIGNALS:
            if threading.current_thread() is threading.main_thread():
                self._handlers[number] = signal.signal(number, self._on_signal)
        if attempt := events.attempt_folder():  # so that data loaders' workers are spared
            saver = rank_files.rank_folder(attempt) / f"rank-{self.world.rank}.saver.json"
            write_json(saver, os.getpid(), durable=False)

    def _on_signal(self, number: int, frame: object) -> None:
        self._told_to_stop = True

    def restore(self) -> int:
        """Load the newest intact checkpoint, and return its step, or 0 if there is none.

        Raises:
            BadInput: If it was saved from other models or objects.
            TrainwayError: If every checkpoint is damaged.
        """
        if newest := self.store.newest_intact(self._log):
            loaded, same_ranks = self.store.read(newest, self.state.tensors_to_load)
            self.state.restore(loaded)
            self._restore_generators(loaded.own[RANDOM], same_ranks)
            self.steps = self._synced_step = newest.step
            self._log(f"Resuming from the checkpoint of step {self.steps}.")
        if self._events:
            self._events.write("start", step=self.steps)
        return self.steps

    def _restore_generators(self, state: StateDict, same_ranks: bool) -> None:
        world = self.world
        set_random_state(state, world.device)
        if not same_ranks:
            worlds.seed_all(int(np.random.randint(2**31)) + world.rank)
        if world.tensor_size > 1:
            # Ranks that split a layer need the same dropout masks, whichever ranks saved the state.
            own = random_state(world.device)
            first = world.all_gather(own)[world.data_rank * world.tensor_size]
            set_random_state(first | {key: own[key] for key in ("python", "numpy")}, world.device)

    def step(self) -> None:
        """Count an optimizer step, and save if it is time.

        Call it after each step. After a stopping signal, it saves and exits.
        """
        self.steps += 1
        heartbeat.beat(self.steps)
        is_save_step = bool(self.every_steps and self.steps % self.every_steps == 0)
        if is_save_step or self.steps >= self._synced_step + self._stride:
            self._sync(is_save_step, self.every_seconds)

    def epoch(self) -> None:
        """Save at the end of an epoch, unless the last save was a moment ago."""
        for other in self.state.others.values():
            if isinstance(other, Sampler):
                other.end_epoch()
        self._sync(False, MIN_SECONDS_APART if self._has_saved else 0)

    def _sync(self, is_save_step: bool, seconds: float) -> None:
        """Agree with the other ranks whether to save or stop, and do so."""
        now = time.monotonic()
        if self._writing.done():
            self._writing.result()
        # Clocks differ, so only rank 0's counts.
        due = not self.every_steps and now - self._saved_at >= seconds
        pace = (self.steps - self._synced_step) / (now - self._synced_at + 1e-9)
        of_main = [float(due), pace] if self.world.is_main else [0.0, 0.0]
        votes = [float(self._told_to_stop), float(not self._writing.done()), *of_main]
        stop, writing, due, pace = self.world.all_reduce(votes, "max")
        self._stride = min(max(1, int(pace * SYNC_SECONDS)), MAX_STEPS_BETWEEN_SYNCS)
        self._synced_at = time.monotonic()
        self._synced_step = self.steps
        self.blocked_seconds += self._synced_at - now
        if stop or is_save_step or (due and not writing):
            self.save()
        if stop:
            self.wait()
            self.world.barrier()  # a launcher ends the others when the first one exits
            self._log(f"Saved step {self.steps} and stopped, on a signal.")
            sys.exit(STOPPED)

    def save(self) -> None:
        """Save now, in the background."""
        self.before_saving()
        started = time.monotonic()
        self.world.barrier()  # a rank that never comes must show as a hang, and not as a long save
        self.wait()
        snapshot = self.state.take(self.world)
        snapshot.own[RANDOM] = random_state(self.world.device)
        if self._events:
            self._events.write("saving", step=self.steps)
        self._writing = Future()
        self._writer = threading.Thread(
            target=self._write, args=(snapshot, self.steps), daemon=True
        )
        self._writer.start()
        self._saved_at = time.monotonic()
        self._has_saved = True
        self.blocked_seconds += self._saved_at - started

    def _write(self, snapshot: Snapshot, step: int) -> None:
        try:
            if self._events:
                self._events.make_durable()  # or a power cut could leave a gap in the curves
            if not self.store.write(snapshot, step):
                self._log(f"Warning: step {step} is not saved, since its weights are not finite.")
        except Exception as error:  # noqa: BLE001 (the training thread raises it)
            self._writing.set_exception(error)
        else:
            self._writing.set_result(None)

    def wait(self) -> None:
        """Wait until the last save is on disk."""
        with nullcontext() if self._writing.done() else heartbeat.busy():
            if self._writer:
                # It still frees tensors after that, and torch aborts if Python ends meanwhile.
                self._writer.join()
            self._writing.result()

    def finish(self) -> None:
        """Wait for the last save, and stop catching signals. `trainway.cleanup()` does this too."""
        atexit.unregister(self._finish_unless_failing)
        self.wait()
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if self._told_to_stop and (attempt := events.attempt_folder()):
            # So the status 0 means that the last step came first, and not that it has given up.
            (rank_files.rank_folder(attempt) / f"rank-{self.world.rank}.finished").touch()

    def _finish_unless_failing(self) -> None:
        if not hasattr(sys, "last_value"):  # after an exception, the other ranks may be gone
            self.finish()

    def _log(self, text: str) -> None:
        if self.world.is_main:
            print(text, flush=True)
        if self._events:
            self._events.write("message", text=text)
