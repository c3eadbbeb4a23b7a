"""The training loop's metrics and messages, written as the job's events and to its log."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from trainway.core.errors import TrainwayError
from trainway.distributed.history.history import History
from trainway.runtime import heartbeat

# Reading a loss waits for the device and the other ranks, so it is done for several steps at once.
STEPS_PER_FLUSH = 10


def divergence_error(what: str, step: int) -> TrainwayError:
    """Build the error for a loss or a weight that is not finite."""
    return TrainwayError(
        f"{what} is non-finite (NaN or infinite) at step {step}.",
        "Lower train.lr, raise train.warmup or set train.clip_norm. "
        "In fp16, try train.precision=bf16.",
        code="training.diverged",
    )


def fallback_message(setting: bool | str, text: str) -> str:
    """Word the message for a fast path that is not taken: a warning, unless it was left to `auto`."""
    return text if setting == "auto" else f"Warning: {text}"


class Report:
    """Reduces the loop's metrics over the ranks, and writes them as events.

    Every rank makes the same calls, and rank 0 writes.
    """

    def __init__(self, history: History) -> None:
        self.history, self.world = history, history.world
        self.pending: list[tuple[int, dict[str, torch.Tensor], float, float]] = []
        # The samples, and any tokens and flops, since the last flush.
        self.work: Counter[str] = Counter()

    def start(self, step: int, total: int, peak_flops: float | None = None) -> None:
        """Record that training starts at `step`. `peak_flops` is that of one device."""
        self.first_step, self.total, self.peak_flops = step, total, peak_flops
        self.history.started = self.flushed = time.perf_counter()
        self.history.event("start", step=step, total=total)
        heartbeat.beat(step)

    def end(self, step: int, blocked_seconds: float) -> None:
        self.history.event("end", step=step, blocked=blocked_seconds)

    def step_times(self, times: dict[str, float] | None, per_epoch: int) -> None:
        if times:
            self.history.event("step_times", steps_per_epoch=per_epoch, **times)

    def values(self, values: Mapping[str, Any], step: int) -> None:
        """Record a callback's metrics, as rank 0 has them."""
        self.history.record({name: float(value) for name, value in values.items()}, step)

    def log(self, text: str) -> None:
        self.history.event("message", text=text)
        if self.world.is_main:
            print(text, flush=True)

    def step(
        self,
        step: int,
        summed: dict[str, torch.Tensor],
        work: Mapping[str, float],
        normalizer: float,
        lr: float,
    ) -> None:
        """Queue a step's summed metrics, which stay on the device until the next flush."""
        self.pending.append((step, summed, normalizer, lr))
        self.work.update(work)
        if step % STEPS_PER_FLUSH == 0 or step == self.first_step + 1:
            self.flush()

    def flush(self) -> None:
        """Reduce and record the queued steps, and raise if a loss is not finite."""
        if not self.pending:
            return
        table = torch.stack([torch.stack([*summed.values()]) for _, summed, _, _ in self.pending])
        # In doubles, the order of summing does not show, so a resumed run draws the same curve.
        rows = (self.world.all_reduce(table.cpu().double()) / self.world.tensor_size).tolist()
        rates = self._rates(time.perf_counter() - self.flushed)
        speed = rates["train/samples_per_second"]
        for (step, names, normalizer, lr), row in zip(self.pending, rows, strict=True):
            summed = dict(zip(names, row, strict=True))
            loss = summed.pop("loss") / normalizer
            count = summed.pop("count")
            if not math.isfinite(loss):
                raise divergence_error("The loss", step)
            values = {"train/loss": loss, "train/lr": lr}
            values |= {f"train/{name}": total / count for name, total in summed.items()}
            if step == self.pending[-1][0]:
                values |= rates
            self.history.record(values, step)
        if self.world.is_main:
            print(f"step {step}/{self.total}  loss {loss:.4f}  {speed:.0f} samples/s", flush=True)
        self.pending = []
        self.work.clear()
        self.flushed = time.perf_counter()

    def _rates(self, seconds: float) -> dict[str, float]:
        rates = {f"train/{name}_per_second": count / seconds for name, count in self.work.items()}
        flops = rates.pop("train/flops_per_second", None)
        if flops and self.peak_flops:  # Model FLOPs utilization
            rates["train/mfu"] = flops / (self.peak_flops * self.world.size)
        return rates

    def epoch(self, epoch: int, step: int, split: str | None, scores: dict[str, float]) -> None:
        """Record and log an epoch's validation scores."""
        values = {f"{split}/{name}": score for name, score in scores.items()}
        self.history.record(values | {"epoch": epoch}, step)
        if values:
            self.log("  ".join([f"Epoch {epoch}:", *(f"{k} {v:.4f}" for k, v in values.items())]))
        self.flushed = time.perf_counter()
