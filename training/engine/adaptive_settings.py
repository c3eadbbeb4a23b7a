"""The settings that a job adapts to its hardware. They are stored, so that later attempts keep them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from training.engine import hardware
from training.engine.loop import Trainer
from training.engine.optimization import PRECISIONS
from training.engine.report import Report
from trainway.core.errors import TrainwayError
from trainway.core.files import read_json_or, write_json
from trainway.distributed.cpu_convolutions import keep_small_maps_in_fp32
from trainway.distributed.world import World
from trainway.spec.model import Train

FILE = "adapted.json"
MIN_MICRO_BATCH = 2  # Smaller ones are padded to this, for batch norm.
# Below these, bf16 has too little to gain for its trial to pay.
MIN_PARAMETERS_FOR_BF16, MIN_STEPS_FOR_BF16 = 4_000_000, 100
BF16_MUST_GAIN = 1.2
TIMED_PASSES = 3


class OutOfMemory(TrainwayError):
    """The device ran out of memory, and the next attempt will need less."""

    code = "training.out_of_memory"

    def details(self) -> dict[str, object]:
        return super().details() | {"will_differ": True}


class AdaptedSettings:
    """The settings that earlier attempts of a job have adapted, kept in `adapted.json`."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / FILE
        self.stored: dict[str, Any] = read_json_or(self.file, {})

    def applied_to(self, train: Train) -> Train:
        """Return `train` with the adapted settings.

        What the spec says outright wins, as after `trainway resume --set`.
        """
        changes = {"accumulation": max(train.accumulation, self.stored.get("accumulation", 1))}
        if train.precision == "auto":
            changes["precision"] = self.stored.get("precision", "auto")
        return train.model_copy(update=changes)

    def store(self, **settings: Any) -> None:
        self.stored |= settings
        write_json(self.file, self.stored)

    def double_accumulation(self, train: Train, world: World, error: Exception) -> Exception:
        """Double the next attempt's gradient accumulation, and return the error to raise.

        That is `error` itself if the micro-batches cannot get smaller.
        """
        share = -(-train.batch_size // world.data_size)
        more = min(2 * train.accumulation, -(-share // MIN_MICRO_BATCH))
        if more <= train.accumulation:
            return error
        self.store(accumulation=more)
        return OutOfMemory(
            f"The device is out of memory: {str(error).partition('. ')[0].rstrip('.')}.",
            f"The next attempt has train.accumulation={more}. Resume the run.",
        )


def accumulation_warning(asked: Train, used: Train, world: World, model: torch.nn.Module) -> str:
    """Describe the raised gradient accumulation, and its effect on any batch norm."""
    share = asked.batch_size / world.data_size
    text = (
        f"Warning: the device ran out of memory, so train.accumulation is now {used.accumulation}. "
        f"The batch of {asked.batch_size} stays the same."
    )
    layers = (
        one for one in model.modules() if isinstance(one, torch.nn.modules.batchnorm._BatchNorm)
    )
    if any(one.weight is None or one.weight.requires_grad for one in layers):
        text += (
            f" Batch norm now takes its statistics from {share / used.accumulation:.0f} samples at a "
            f"time, and not {share / asked.accumulation:.0f}, so the weights will differ."
        )
    return text


def try_bf16(trainer: Trainer, adapted: AdaptedSettings, report: Report) -> None:
    """Time a batch in both precisions, where that can pay, and keep the faster for the whole run."""
    world, model = trainer.world, trainer.module
    if not may_gain_from_bf16(trainer.train, world, model, trainer.total):
        return
    keep_small_maps_in_fp32(model)
    batch = trainer.task.training_batch(next(trainer.epoch_micro_batches(1))[0])

    def loss_in(dtype: torch.dtype) -> torch.Tensor:
        trainer.dtype = dtype
        return trainer.loss_and_metrics(model, batch)["loss"]

    gain = min(world.all_gather(gain_from_bf16(model.train(), loss_in)))
    precision = "bf16" if gain >= BF16_MUST_GAIN else "fp32"
    trainer.dtype = PRECISIONS[precision]
    if world.is_main:
        adapted.store(precision=precision)
    report.log(
        f"On this CPU bf16 is {gain:.1f} times as fast as fp32, so the run uses {precision}."
    )


def may_gain_from_bf16(train: Train, world: World, model: torch.nn.Module, steps: int) -> bool:
    """Tell whether timing bf16 is worthwhile: a large model, on CPUs with native bf16.

    A sharded model has its precision from the start, and timing is not deterministic.
    """
    is_open = train.precision == "auto" and not (train.deterministic or train.compile)
    is_large = sum(weight.numel() for weight in model.parameters()) >= MIN_PARAMETERS_FOR_BF16
    suits = world.device.type == "cpu" and train.strategy == "ddp" and steps >= MIN_STEPS_FOR_BF16
    return is_open and is_large and suits and all(world.all_gather(hardware.has_fast_bf16_on_cpu()))


def gain_from_bf16(model: torch.nn.Module, loss_in: Callable[[torch.dtype], torch.Tensor]) -> float:
    """Measure how many times faster a forward and backward pass is in bf16 than in fp32.

    The model stays as it was.
    """
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    seconds: dict[torch.dtype, list[float]] = {torch.float32: [], torch.bfloat16: []}
    with torch.random.fork_rng(devices=[]):
        for _, dtype in itertools.product(range(TIMED_PASSES), seconds):
            started = time.perf_counter()
            torch.autograd.grad(loss_in(dtype), weights, allow_unused=True)
            seconds[dtype].append(time.perf_counter() - started)
    for buffer, kept in buffers:
        buffer.copy_(kept)
    return min(seconds[torch.float32]) / min(seconds[torch.bfloat16])
