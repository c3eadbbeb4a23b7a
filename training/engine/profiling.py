"""Tracing a few steps with torch.profiler, for `train.profile`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from trainway.distributed.recipe import Callback

STEPS_SKIPPED, STEPS_TRACED = 5, 3  # The first steps allocate, tune and compile.
OPERATIONS_LOGGED, OPERATIONS_LISTED = 8, 40
TRACE, TABLE = "profile-trace.json.gz", "profile.txt"


class Profiler(Callback):
    """Traces this rank's steps into `folder`, and logs the costliest operations."""

    def __init__(self, folder: Path, device: torch.device, log: Callable[[str], None]) -> None:
        self.folder, self.log, self.on_cpu = folder, log, device.type not in ("cuda", "xpu")
        self.activities = [ProfilerActivity.CPU]
        if not self.on_cpu:
            self.activities.append(getattr(ProfilerActivity, device.type.upper()))
        self.running: profile | None = None

    def on_train_start(self, trainer: Any) -> None:
        self.first = max(
            trainer.step, min(trainer.step + STEPS_SKIPPED, trainer.total - STEPS_TRACED)
        )
        self.on_step_end(trainer)

    def on_step_end(self, trainer: Any) -> None:
        if trainer.step == self.first < trainer.total:
            self.running = profile(activities=self.activities, record_shapes=True)
            self.running.start()
        elif trainer.step in (self.first + STEPS_TRACED, trainer.total):
            self.on_train_end(trainer)

    def on_train_end(self, trainer: Any) -> None:
        if (traced := self.running) is None:
            return
        self.running = None
        traced.stop()
        self.folder.mkdir(parents=True, exist_ok=True)
        traced.export_chrome_trace(str(self.folder / TRACE))
        key, operations = (
            f"self_{'cpu' if self.on_cpu else 'device'}_time_total",
            traced.key_averages(),
        )
        (self.folder / TABLE).write_text(operations.table(sort_by=key, row_limit=OPERATIONS_LISTED))
        # A device's kernels are listed too, beside the operations that launched them.
        times = {one.key: getattr(one, key) for one in operations if one.device_type.name == "CPU"}
        costliest = sorted(times, key=times.__getitem__, reverse=True)[:OPERATIONS_LOGGED]
        shares = ", ".join(
            f"{name} {times[name] / (sum(times.values()) or 1):.0%}" for name in costliest
        )
        self.log(
            f"The costliest operations of steps {self.first + 1} to {trainer.step}: {shares}. "
            f"The report has {TABLE}, and {TRACE} for ui.perfetto.dev."
        )
