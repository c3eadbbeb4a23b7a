"""Scoring and predicting with a model that a custom `trainway.Recipe` has trained."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from pathlib import Path

from training.custom import recipe_calls
from training.custom.task import held_out_split, score_batch
from training.engine.moving import UserLossMode
from training.engine.observations import observation
from training.engine.scoring import Scoring
from training.engine.validation import as_array
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.listed_scores import ScoresRow, layout_of, to_json
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.custom.inference import CustomModel

BATCH = 8


def score(model: CustomModel, data: Path, rank: int, ranks: int) -> Iterator[ScoresRow]:
    """Yield the scores and any loss of this rank's held-out samples.

    Each model reads the data with its own copy of the recipe.
    """
    recipe, mode = model.recipe, UserLossMode()
    split, dataset = held_out_split(recipe, data)
    # A model's own loss is a mean over the batch, and the paired test needs each sample's.
    size = BATCH if recipe_calls.overrides(recipe, "loss") else 1
    for start in range(rank * size, len(dataset), ranks * size):
        numbers = range(start, min(start + size, len(dataset)))
        losses, scores = score_batch(recipe, model.network, dataset, numbers, model.device, mode)
        arrays = {name: as_array(values) for name, values in scores.items()}
        listed = [name for name, values in scores.items() if isinstance(values, list)]
        for place, number in enumerate(numbers):
            row: ScoresRow = {"id": number, "of": len(dataset), "split": split}
            if losses:
                row["loss"] = losses[place]
            row["scores"] = {name: to_json(values[place]) for name, values in arrays.items()}
            if listed:
                row["layouts"] = {name: layout_of(arrays[name][place]) for name in listed}
            yield row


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
