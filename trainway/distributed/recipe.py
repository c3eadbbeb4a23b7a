"""The base classes for a user's custom recipe and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
            An object with a length, whose items are pairs of inputs and targets, or whatever your
            `collate` takes. What it draws from `random`, numpy or torch follows the seed, the epoch
            and the sample.
        """
        raise NotImplementedError(f"{type(self).__name__} has no method dataset.")

    def collate(self, samples: list[Any]) -> tuple[Any, Any]:
        """Join samples into a batch's inputs and targets. By default they are stacked, as by a `DataLoader`.

        Tensors within lists and dictionaries are then moved to the device. Random draws are seeded.

        Raises:
            BadInput: By default, if the samples differ in shape.
        """
        from torch.utils.data import default_collate  # noqa: PLC0415 (start-up time)

        try:
            return default_collate(samples)
        except RuntimeError as error:
            if "equal size" not in str(error):
                raise
            raise BadInput(
                f"Its samples differ in shape: {error}.",
                "Add a method collate(samples) that pads them, or that keeps them in lists with "
                "`return tuple(zip(*samples))`.",
                code="plugin.unequal_samples",
            ) from error

    def build_model(self) -> torch.nn.Module:
        """Build the network with its initial weights."""
        raise NotImplementedError(f"{type(self).__name__} has no method build_model.")

    def call_model(self, model: torch.nn.Module, inputs: Any, targets: Any) -> Any:
        """Run the network on a batch, in training and in scoring, and return its outputs.

        By default it gets the inputs alone, and a dictionary of them as keyword arguments.
        """
        return model(**inputs) if isinstance(inputs, dict) else model(inputs)

    def loss(self, outputs: Any, targets: Any) -> torch.Tensor:
        """Compute one loss for each sample of a batch.

        Leave this method out if the model returns its own loss, as a mean over the batch: a scalar
        tensor, outputs that have one as `loss`, or a dictionary of them, which are summed.
        """
        raise NotImplementedError(f"{type(self).__name__} has no method loss.")

    def scores(self, outputs: Any, targets: Any) -> Mapping[str, torch.Tensor | list[Any]]:
        """Score a batch of held-out samples.

        Return, by name, a tensor with a row for each sample, or a list with an item for each. Items
        may differ in shape, and may be dictionaries or lists of tensors, arrays, numbers and texts.
        """
        return {}

    def metrics(self, scores: dict[str, np.ndarray]) -> dict[str, float]:
        """Compute a split's metrics, from all of its samples' `scores`.

        A list arrives as an array of objects, whose tensors have become arrays. In the paired test, a
        sample may come several times. The default is the mean of each tensor and list of numbers.
        """
        return {
            name: float(values.mean())
            for name, values in scores.items()
            if values.dtype != object or all(isinstance(item, int | float) for item in values)
        }

    def predict(self, model: Callable[[Any], Any], file: IO[bytes]) -> dict[str, Any] | list[Any]:
        """Predict for one file, and return the columns of its row.

        Arrays become lists, and Pillow's images PNG in base 64, also within lists and dictionaries.
        A list in place of the columns becomes the column `predictions`.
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
