"""The base classes for a user's custom recipe and callbacks."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from trainway.core.errors import BadInput

if TYPE_CHECKING:
    import numpy as np
    import torch


class Recipe:
    """A kind of training: its data, its model, its loss, and its scores for each sample.

    Ranks, batches, checkpoints, evaluation and promotion are Trainway's. A subclass is made with the
    spec's `model.args` as keywords. Nothing in it may depend on the rank, or on how many there are.
    """

    def dataset(self, folder: Path, split: str) -> Any:
        """Return the samples of `train`, `val` or `test`, or None for a split that the data lacks.

        Args:
            folder: The dataset version's files. It is read-only.
            split: The name of the split.

        Returns:
            An object with a length, whose items are pairs of inputs and targets. Whatever it draws
            from `random`, numpy or torch follows the seed, the epoch and the sample.
        """
        raise NotImplementedError(f"{type(self).__name__} has no method dataset.")

    def build_model(self) -> torch.nn.Module:
        """Build the network with its initial weights. The network is called with a batch of inputs."""
        raise NotImplementedError(f"{type(self).__name__} has no method build_model.")

    def loss(self, outputs: Any, targets: Any) -> torch.Tensor:
        """Compute one loss for each sample of a batch."""
        raise NotImplementedError(f"{type(self).__name__} has no method loss.")

    def scores(self, outputs: Any, targets: Any) -> dict[str, torch.Tensor]:
        """Score a batch of held-out samples.

        Return, by name, a number or a small array for each sample.
        """
        return {}

    def metrics(self, scores: dict[str, np.ndarray]) -> dict[str, float]:
        """Compute a split's metrics, from all of its samples' `scores`. By default, the mean of each."""
        return {name: float(values.mean()) for name, values in scores.items()}

    def predict(self, model: Callable[[Any], Any], file: IO[bytes]) -> dict[str, Any]:
        """Predict for one file, and return the columns of its row.

        Arrays become lists, and Pillow's images PNG in base 64.
        """
        raise BadInput(
            f"{type(self).__name__} has no method predict.",
            "Add one, and train again.",
            code="plugin.no_predict_method",
        )


class Callback:
    """Hooks that every rank calls at the same points of the loop.

    A class needs only those that it uses.

    The `trainer` has `module`, `optimizer`, `world`, `step`, `total` and `log(values)`. With
    `state_dict` and `load_state_dict`, a callback's state is in every checkpoint.
    """

    def on_train_start(self, trainer: Any) -> None:
        """Run when an attempt begins, after any checkpoint has been restored."""

    def on_step_end(self, trainer: Any) -> None:
        """Run after each optimizer step."""

    def on_epoch_end(self, trainer: Any, epoch: int, scores: dict[str, float]) -> None:
        """Run after an epoch, counted from 1, has been validated."""

    def on_train_end(self, trainer: Any) -> None:
        """Run after the last epoch."""
