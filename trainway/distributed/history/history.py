"""Metrics across ranks, written to a file and sent to trackers."""

from __future__ import annotations

import atexit
import itertools
import json
import math
import os
import secrets
import sys
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from trainway.core.credentials import is_secret_name
from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.privacy import redact
from trainway.distributed import world as worlds
from trainway.distributed.history import trackers as tracking
from trainway.distributed.history.trackers import Entry, Hyperparameters, RunInfo
from trainway.distributed.world import World
from trainway.runtime import events, heartbeat
from trainway.runtime.job import Job

FILE = "history.jsonl"
_histories = itertools.count()  # of this process


class History:
    """Records metrics in `history.jsonl`, in the pipeline's run, and in any trackers.

    Every rank makes the same calls, and rank 0 writes.

    Args:
        trackers: Any of `mlflow`, `wandb` and `csv`, as a list or with commas between.
            Default: the variable `TRAINWAY_TRACKERS`.
        project: MLflow's experiment and W&B's project. Default: `TRAINWAY_PROJECT`, or the
            script's name.
        hyperparameters: A mapping, a dataclass or argparse's result.
        folder: Where the files go. Default: the run's, or a new one under `history/`.
        across_ranks: False if only rank 0 will call `log`.
        report: Whether `finish` writes a report with plots.
        world: Default: the one from `setup`.

    Raises:
        BadInput: If a tracker is unknown, or its package is not installed.
    """

    def __init__(
        self,
        trackers: str | Sequence[str] | None = None,
        project: str | None = None,
        hyperparameters: Any = None,
        folder: str | Path | None = None,
        across_ranks: bool = True,
        report: bool = True,
        world: World | None = None,
    ) -> None:
        self.world = world or worlds.current()
        self.across_ranks, self.report = across_ranks, report
        self.step = 0
        self.started = time.perf_counter()
        self.finished = False
        names = tracking.parse_names(trackers)
        if not self.world.is_main:
            return
        project = (
            project or os.environ.get("TRAINWAY_PROJECT") or Path(sys.argv[0]).stem or "trainway"
        )
        self.events = events.EventLog.of_this_job()
        self.folder = Path(folder) if folder else _default_folder()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.about = RunInfo(project, _flatten(hyperparameters), self.folder.absolute(), _next_id())
        self._file = (self.folder / FILE).open("a", encoding="utf-8", buffering=1)
        if self.events:
            names = [name for name in names if name != "mlflow"]  # the pipeline mirrors the events
        self._senders = [tracking.Sender(name, self.about) for name in names]
        if self.about.hyperparameters:
            (self.folder / "hyperparameters.json").write_text(
                json.dumps(self.about.hyperparameters)
            )
            self.event("params", values=self.about.hyperparameters)
        self.world.at_cleanup.append(self.finish)
        atexit.register(self.finish)

    def log(self, values: Mapping[str, Any], step: int | None = None) -> dict[str, float]:
        """Record each value's mean over the ranks that have it, and return what was recorded.

        On several ranks, `NAME/min` and `NAME/max` are recorded too. `step` counts up by default.
        """
        local = {str(name): _number(name, value) for name, value in values.items()}
        by_name: dict[str, list[float]] = {}
        gathered = self.world.all_gather(local) if self.across_ranks else [local]
        for one in gathered:
            for name, value in one.items():
                by_name.setdefault(name, []).append(value)
        merged = {}
        for name, numbers in by_name.items():
            merged[name] = mean = sum(numbers) / len(numbers)
            if len(numbers) > 1:
                low, high = (mean, mean) if math.isnan(mean) else (min(numbers), max(numbers))
                merged |= {f"{name}/min": low, f"{name}/max": high}
        self.record(merged, self.step + 1 if step is None else int(step))
        return merged

    def record(self, values: dict[str, float], step: int) -> None:
        """Record values that are already the same on every rank, without a collective."""
        self.step = step
        heartbeat.beat(step)
        if not self.world.is_main:
            return
        entry = Entry(step, time.time(), values)
        finite = {
            name: value if math.isfinite(value) else None for name, value in entry.row().items()
        }
        self._file.write(json.dumps(finite) + "\n")
        self.event("metrics", step=step, values=values)
        for sender in self._senders:
            sender.add(entry)

    def state_dict(self) -> dict[str, int]:
        """Return the current step, so that after a `Checkpoint` the count goes on where it was."""
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Count on from the saved step."""
        self.step = state["step"]

    def event(self, kind: str, **fields: Any) -> None:
        """Write an event for the pipeline, if this process is part of one of its jobs."""
        if self.world.is_main and self.events:
            self.events.write(kind, seconds=time.perf_counter() - self.started, **fields)

    def finish(self) -> Path | None:
        """Write the report and return its path, and give the trackers time to catch up.

        `trainway.cleanup()` and the end of the script do this too.
        """
        if not self.world.is_main or self.finished:
            return None
        self.finished = True
        self._file.close()
        page = None
        if self.report:
            from trainway.distributed.history.report import write_report  # noqa: PLC0415 (start-up time)

            page = write_report(self.about, self.about.folder / FILE)
        tracking.finish(self._senders)
        return page


def _next_id() -> str | None:
    """Identify a new history by its job and its place among the script's, as any attempt would."""
    attempt = events.attempt_folder()
    if not attempt:
        return None
    job = Job.read(attempt.parents[1])
    return digest_of([job.run_id, job.folder, next(_histories)])[:16]


def _default_folder() -> Path:
    if events.EventLog.of_this_job() and (attempt := events.attempt_folder()):
        return attempt / "history"
    return Path("history", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def _number(name: object, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(
            f"The metric {name} is not a single number: {error}.",
            code="distributed.non_scalar_metric",
        ) from error


def _flatten(settings: Any, prefix: str = "") -> Hyperparameters:
    """Flatten hyperparameters into JSON values, with secrets hidden."""
    if is_dataclass(settings) and not isinstance(settings, type):
        settings = asdict(settings)
    if isinstance(settings, Namespace):
        settings = vars(settings)
    flat: Hyperparameters = {}
    for name, value in (settings or {}).items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{name}.")
        elif is_secret_name(str(name)):
            flat[f"{prefix}{name}"] = "***"
        else:
            simple = value is None or isinstance(value, int | float)
            flat[f"{prefix}{name}"] = value if simple else redact(str(value))
    return flat
