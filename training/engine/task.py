"""`TrainingTask`: the interface through which the loop gets a recipe's model, batches and loss."""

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
        """The indices of this micro-batch's samples, with any padding."""
        return self.batch[self.positions]


class TrainingTask(Recipe):
    """One kind of task's side of the training loop. Samples are integer indices.

    A subclass is built from the spec and the job's input folders. It sets the attributes, and
    implements `build_model`, `training_batch`, `validation_batch`, `loss_and_metrics` and
    `package`.

    Attributes:
        train_samples: The samples to train on.
        validation_split: The name of the split that is scored after each epoch, or None.
        validation_samples: That split's samples.
        saves_frozen_weights: Whether checkpoints and `package` get the frozen weights too.
    """

    saves_frozen_weights = True  # or else they are built alike each time, and `package` lacks them
    train_samples: np.ndarray
    validation_split: str | None  # scored after each epoch
    validation_samples: np.ndarray

    def move_to(self, device: torch.device) -> str | None:
        """Prepare to make batches for the device that the model is on, and return any message to log."""
        return None

    def loaders_of_user_code(self) -> list[Callable[[MicroBatch], Batch]]:
        """List which of `training_batch` and `validation_batch` run a user's code.

        Those are called in worker processes, and not on threads.
        """
        return []

    def epoch_batches(self, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
        """Return an epoch's global batches, which hold every training sample once.

        They must not depend on the number of ranks.
        """
        return order.epoch_batches(self.train_samples, batch_size, seed, epoch)

    def work_in(self, micro_batch: MicroBatch) -> dict[str, float]:
        """Count any `tokens` and `flops` of the whole step, whose rates are then reported."""
        return {}

    def training_batch(self, micro_batch: MicroBatch) -> Batch:
        """Load a micro-batch's tensors for training.

        On an accelerator it is called on several threads, ahead of the step. Its random draws must
        follow from the seed and the micro-batch, so that a resumed run repeats them.
        """
        raise NotImplementedError

    def validation_batch(self, micro_batch: MicroBatch) -> Batch:
        """Load a micro-batch's tensors for validation, without augmentation."""
        raise NotImplementedError

    def loss_normalizer(self, micro_batch: MicroBatch) -> float:
        """Return what the summed loss of the whole step, on all ranks, is divided by."""
        return float(len(micro_batch.batch))

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        """Run the model on a batch that is on its device.

        Returns:
            `loss`, `count` and any other metrics, each summed over the batch without its padding.
            For a validation batch, `scores` may hold tensors with a row for each sample, which
            `metrics` and `calibration` are given, and `loss` may be left out.
        """
        raise NotImplementedError

    def show_batch(self, micro_batch: MicroBatch, device: torch.device, folder: Path) -> None:
        """Write any picture of a training batch into `folder`, which becomes part of the run's report."""

    def calibration(self, scores: dict[str, np.ndarray], log: Callable[[str], None]) -> ModelConfig:
        """Derive entries for `model.json`, such as thresholds, from the validation samples' `scores`."""
        return {}

    def package(
        self, weights: dict[str, torch.Tensor], folder: Path, calibration: ModelConfig
    ) -> None:
        """Write the trained weights into `folder` as a packaged model. Only rank 0 calls it."""
        raise NotImplementedError


def load_task(spec: Spec, inputs: dict[str, Path]) -> TrainingTask:
    """Build the class `TASK` of the recipe's module `task`. Only that recipe's libraries are imported."""
    return importlib.import_module(f"training.{package_of(spec.recipe)}.task").TASK(spec, inputs)
