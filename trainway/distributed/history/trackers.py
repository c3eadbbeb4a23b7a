"""Trackers, each on a thread of its own, so that none can stall or fail training."""

from __future__ import annotations

import csv
import importlib
import os
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trainway.core import extras
from trainway.core.errors import BadInput, suggest
from trainway.core.files import write_atomically
from trainway.core.privacy import redact, turn_telemetry_off
from trainway.core.tables import to_csv

MAX_WAITING = 200_000  # entries; past this the oldest are dropped, and stay in the JSON Lines file
BATCH = 500
FINISH_SECONDS = 30


Hyperparameters = dict[str, str | float | None]  # by dotted name


class Entry(NamedTuple):
    """The values that were recorded at one step."""

    step: int
    time: float
    values: dict[str, float]

    def row(self) -> dict[str, float]:
        """Return the entry as a table's row.

        A metric called `step` or `time` gets the prefix `metric/`.
        """
        metrics = {f"metric/{k}" if k in ("step", "time") else k: v for k, v in self.values.items()}
        return {**metrics, "step": self.step, "time": self.time}


@dataclass(frozen=True)
class RunInfo:
    """What a tracker needs to know of a history before its first entry.

    Attributes:
        id: Stays the same when the history's job restarts. Outside a job there is none.
    """

    project: str
    hyperparameters: Hyperparameters
    folder: Path
    id: str | None = None


class Tracker(Protocol):
    """A destination for a history's entries."""

    def send(self, entries: list[Entry]) -> None:
        """Deliver entries. After an error it is called again with the same ones."""

    def close(self, failed: bool) -> None: ...


class Csv:
    """A tracker that writes `history.csv`."""

    def __init__(self, about: RunInfo) -> None:
        self.path = about.folder / "history.csv"
        self.columns: dict[str, None] = {"step": None, "time": None}
        if self.path.exists():
            header = next(csv.reader(self.path.read_text("utf-8").splitlines()), [])
            self.columns |= dict.fromkeys(re.sub(r"^'(?=[=+@-])", "", name) for name in header)

    def send(self, entries: list[Entry]) -> None:
        rows: list[Any] = [entry.row() for entry in entries]
        columns = self.columns | dict.fromkeys(name for row in rows for name in row)
        if len(columns) > len(self.columns) or not self.path.exists():  # the header must grow
            text = self.path.read_text("utf-8") if self.path.exists() else ""
            earlier = list(csv.DictReader(text.splitlines()[1:], list(self.columns)))
            write_atomically(self.path, to_csv([*earlier, *rows], columns), durable=False)
        else:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, list(columns)).writerows(rows)
        self.columns = columns

    def close(self, failed: bool) -> None:
        """Do nothing, since each batch is on disk once it is sent."""


class Mlflow:
    """A tracker that logs to MLflow.

    It joins the run that `MLFLOW_RUN_ID` names, if any, and then leaves ending it to its owner.
    """

    def __init__(self, about: RunInfo) -> None:
        from trainway.core.home import Home  # noqa: PLC0415 (compute side lacks it)
        from trainway.tracking import mlflow_store  # noqa: PLC0415 (compute side lacks it)

        self.about = about
        self.store = mlflow_store
        home = Home.open()
        uri = mlflow_store.tracking_uri(home)
        self.client = mlflow_store.connect(home, uri)
        self.joined = os.environ.get("MLFLOW_RUN_ID")
        self.run_id = (
            self.joined
            or self.client.create_run(
                mlflow_store.get_or_create_experiment(home, uri, about.project)
            ).info.run_id
        )
        self.unsent = about.hyperparameters

    def send(self, entries: list[Entry]) -> None:
        if self.unsent:
            self.store.send_params(self.client, self.run_id, self.unsent)
            self.unsent = {}
        points = [
            (name, value, e.step, e.time) for e in entries for name, value in e.values.items()
        ]
        self.store.send_metrics(self.client, self.run_id, points)

    def close(self, failed: bool) -> None:
        self.send([])
        if not self.joined:
            self.client.set_terminated(self.run_id, "FAILED" if failed else "FINISHED")
        if (self.about.folder / "report.html").exists():
            self.client.log_artifact(self.run_id, str(self.about.folder / "report.html"), "history")


class Wandb:
    """A tracker that logs to Weights & Biases."""

    def __init__(self, about: RunInfo) -> None:
        import wandb  # noqa: PLC0415 (optional package)

        # Left to itself it takes over the script's output, and asks for a key on the terminal.
        settings = wandb.Settings(console="off", login_timeout=1, init_timeout=FINISH_SECONDS)
        run_id = os.environ.get("WANDB_RUN_ID") or about.id
        self.run = wandb.init(
            project=re.sub(r"[/\\#?%:]", "-", about.project)[:128],  # It refuses any other name.
            id=run_id,
            resume="allow" if run_id and "WANDB_RESUME" not in os.environ else None,
            config=about.hyperparameters,
            dir=about.folder,
            settings=settings,
        )
        self.step = self.run.step

    def send(self, entries: list[Entry]) -> None:
        for entry in entries:
            # W&B drops a step that goes back, as when a script counts both steps and epochs.
            self.step = max(self.step, entry.step)
            self.run.log({"step": entry.step, **entry.values}, step=self.step)

    def close(self, failed: bool) -> None:
        self.run.finish(exit_code=int(failed))


TRACKERS: dict[str, Callable[[RunInfo], Tracker]] = {"csv": Csv, "mlflow": Mlflow, "wandb": Wandb}


def parse_names(given: str | Sequence[str] | None) -> list[str]:
    """Parse and check the trackers' names, which default to `TRAINWAY_TRACKERS`."""
    text = os.environ.get("TRAINWAY_TRACKERS", "") if given is None else given
    parts = text.split(",") if isinstance(text, str) else text
    names = list(dict.fromkeys(name for part in parts if (name := part.strip().lower())))
    for name in names:
        if name not in TRACKERS:
            raise BadInput(
                f"{name} is not a tracker.",
                suggest(name, TRACKERS),
                code="distributed.unknown_tracker",
            )
    if "wandb" in names:
        extras.require("wandb", "wandb", "The tracker wandb")
    return names


class Sender:
    """A thread that delivers entries to one tracker, and tries again after any error."""

    def __init__(self, name: str, about: RunInfo) -> None:
        self.name, self.about = name, about
        self.waiting: deque[Entry] = deque(maxlen=MAX_WAITING)
        self.closing = threading.Event()
        self.failed = self.done = False
        turn_telemetry_off()
        # Now, since a thread can no longer import these once Python has begun to exit.
        importlib.import_module(name)
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def add(self, entry: Entry) -> None:
        self.waiting.append(entry)

    def _work(self) -> None:
        tracker = None
        warned = False
        pause = 0.5
        batch: list[Entry] = []
        while True:
            last = self.closing.is_set()
            try:
                tracker = tracker or TRACKERS[self.name](self.about)
                while batch or self.waiting:
                    batch = batch or [
                        self.waiting.popleft() for _ in range(min(BATCH, len(self.waiting)))
                    ]
                    tracker.send(batch)
                    batch, pause = [], 0.5
                if last:
                    tracker.close(self.failed)
                    self.done = True
            except Exception as error:  # noqa: BLE001 (whatever a tracker raises, training goes on)
                if not warned:
                    _warn(
                        f"{self.name} is failing, and will be tried again: {redact(str(error))[:300]}"
                    )
                warned = True
                pause = min(2 * pause, 30)
            if last:
                return
            self.closing.wait(pause)


def finish(senders: list[Sender]) -> None:
    """Let the senders deliver what is left, and warn of any that has not done so in time."""
    deadline = time.monotonic() + float(os.environ.get("TRAINWAY_TRACKER_SECONDS", FINISH_SECONDS))
    # An exception is on its way through a `finally`, or has ended the script.
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    failed = bool(error.code if isinstance(error, SystemExit) else error)
    for sender in senders:
        sender.failed = failed
        sender.closing.set()
    for sender in senders:
        sender.thread.join(max(0, deadline - time.monotonic()))
        if not sender.done:
            _warn(
                f"{sender.name} did not get everything. All metrics are in {sender.about.folder}."
            )


def _warn(text: str) -> None:
    print(f"Warning: the tracker {text}", file=sys.stderr, flush=True)
