"""What the loop needs from a recipe."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainway.distributed.recipe import Recipe
from trainway.models.config import ModelConfig
from trainway.runtime import order
from trainway.spec.model import Spec
from trainway.spec.recipes import package_of

Batch = dict[str, Any]  # of tensors, which a user's own recipe may nest


@dataclass(frozen=True)
class MicroBatch:
    """The samples of one forward pass on one rank, within the whole step."""

    epoch: int
    step: int
    batch: np.ndarray  # all samples of the step, on all ranks
    positions: np.ndarray  # of this micro-batch's samples in `batch`
    counts: np.ndarray  # 1 for each of them, or 0 where it is only padding
    progress: float = 0  # the share of the run's steps that came before

    @property
    def samples(self) -> np.ndarray:
        return self.batch[self.positions]


class TrainingTask(Recipe):
    """A recipe together with its batches. Samples are indices."""

    saves_frozen_weights = True  # or else they are built alike each time, and `package` lacks them
    train_samples: np.ndarray
    validation_split: str | None  # scored after each epoch
    validation_samples: np.ndarray

    def move_to(self, device: torch.device) -> str | None:
        """Prepare for batches on this device, which has the model already. Return any message."""
        return None

    def epoch_batches(self, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
        """Every training sample once, whatever the ranks."""
        return order.epoch_batches(self.train_samples, batch_size, seed, epoch)

    def work_in(self, micro_batch: MicroBatch) -> dict[str, float]:
        """Any `tokens` and `flops` of the whole step, whose rates are reported."""
        return {}

    def training_batch(self, micro_batch: MicroBatch) -> Batch:
        raise NotImplementedError

    def validation_batch(self, micro_batch: MicroBatch) -> Batch:
        raise NotImplementedError

    def loss_normalizer(self, micro_batch: MicroBatch) -> float:
        """What the summed loss of the whole step is divided by."""
        return float(len(micro_batch.batch))

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        """`loss`, `count` and any other metrics, each summed over the batch.

        For a validation batch, `scores` may hold the result of that method.
        """
        raise NotImplementedError

    def calibration(self, scores: dict[str, np.ndarray], log: Callable[[str], None]) -> ModelConfig:
        """What the packaged model takes from the validation samples' `scores`, for its `model.json`."""
        return {}

    def package(
        self, weights: dict[str, torch.Tensor], folder: Path, calibration: ModelConfig
    ) -> None:
        raise NotImplementedError


def load_task(spec: Spec, inputs: dict[str, Path]) -> TrainingTask:
    """Build the class `TASK` of the recipe's module `task`. Only that recipe's libraries are imported."""
    return importlib.import_module(f"training.{package_of(spec.recipe)}.task").TASK(spec, inputs)
