"""Scoring and predicting with a model that a custom `trainway.Recipe` has trained."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import default_collate

from training.custom.task import forward, held_out_split
from training.engine.moving import UserLossMode, to_device
from training.engine.observations import observation
from training.engine.plugins import check_sample_losses
from training.engine.scoring import Scoring
from trainway.distributed.checkpoints.sampler import load_seeded
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.custom.inference import CustomModel

BATCH = 8


def score(model: CustomModel, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the loss and scores of this rank's held-out samples.

    Each model reads the data with its own copy of the recipe.
    """
    recipe, mode = model.recipe, UserLossMode()
    split, dataset = held_out_split(recipe, data)
    for start in range(rank * BATCH, len(dataset), ranks * BATCH):
        numbers = range(start, min(start + BATCH, len(dataset)))
        batch = default_collate(load_seeded(dataset.__getitem__, numbers, 0, 0))
        inputs, targets = to_device(batch, model.device)
        with torch.no_grad():
            outputs = forward(model.network, inputs)
        with torch.no_grad(), mode.on(model.device):
            losses = check_sample_losses(recipe.loss(outputs, targets), len(numbers)).tolist()
            scores = {name: one.tolist() for name, one in recipe.scores(outputs, targets).items()}
        for place, number in enumerate(numbers):
            sample_scores = {name: values[place] for name, values in scores.items()}
            yield {
                "id": number,
                "of": len(dataset),
                "split": split,
                "loss": losses[place],
                "scores": sample_scores,
            }


def predict(model: CustomModel, items: list[Item], options: PredictOptions) -> Iterator[Answer]:
    """Yield the recipe's answer for each item's bytes, or the `error` of one that it refuses."""
    for item in items:
        try:
            content = (
                base64.b64decode(item["bytes"])
                if "bytes" in item
                else Path(item["path"]).read_bytes()
            )
            yield model.answer(content)
        except (OSError, ValueError) as error:  # which is how libraries refuse a file
            yield {"error": getattr(error, "strerror", None) or str(error).partition(" <_io")[0]}


def observe(model: CustomModel, items: list[Item]) -> Iterator[Observation]:
    """Observe the predictions, and the measures of those files that are images."""
    from training.image.image_items import measure_image  # noqa: PLC0415 (only drift needs Pillow)

    return map(observation, map(measure_image, items), predict(model, items, PredictOptions()))


SCORING = Scoring(score=score, predict=predict, observe=observe)
