"""Scoring and predicting with a model that a user's script has left."""

# ruff: noqa: PLC0415 (each kind of input needs only its own libraries)

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from pathlib import Path
from typing import cast

from training.engine.observations import observation
from training.engine.scoring import Scoring
from trainway.core.errors import BadInput
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.script.inference import BATCH, NEW_TOKENS, ScriptModel


class ScriptItem(Item, total=False):
    """An item with its decoded `image`, and with its `label` if it is scored."""

    image: object
    label: object


def score(model: ScriptModel, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the result row of each of this rank's samples.

    `data` has packed images, or else items with their `id` and `label`.
    """
    samples = _images(data) if model.inputs == "images" else _documents(data)
    batches = iter(lambda: list(islice(samples, BATCH)), [])
    for batch in islice(batches, rank, None, ranks):
        answers = _answers(model, batch, NEW_TOKENS)
        for sample, answer in zip(batch, answers, strict=True):
            if "error" in answer:
                raise BadInput(f"{sample['id']}: {answer['error']}.", code="predict.wrong_input")
            if "label" not in answer:
                raise BadInput(
                    "This model gives no labels, so only script.evaluate can score it.",
                    code="model.no_labels",
                )
            row: Row = {"id": sample["id"], "label": sample["label"], "prediction": answer["label"]}
            if "probability" in answer:
                row["probability"] = cast(float, answer["probability"])
            yield row


def _images(data: Path) -> Iterator[ScriptItem]:
    from trainway.recipes.image.data.shards import Shards

    shards = Shards(data)
    for number, name in enumerate(shards.ids()):
        label = shards.classes[shards.labels[number]]
        yield {"id": name, "label": label, "image": shards.image(number)}


def _documents(data: Path) -> Iterator[ScriptItem]:
    with (data / "documents.jsonl").open("rb") as lines:
        yield from map(json.loads, lines)


def predict(model: ScriptModel, items: list[Item], options: PredictOptions) -> Iterator[Answer]:
    """Yield a prediction for each item, in order, or the `error` of one that cannot be read."""
    for batch in _batches(cast(list[ScriptItem], items)):
        batch = list(map(_decode, batch)) if model.inputs == "images" else batch
        readable = [item for item in batch if "error" not in item]
        answers = iter(_answers(model, readable, options.new_tokens or NEW_TOKENS))
        for item in batch:
            yield {"error": item["error"]} if "error" in item else next(answers)


def _batches(items: list[ScriptItem]) -> Iterator[list[ScriptItem]]:
    """Batch the items.

    Rows of different requests or files share a DataFrame only if their columns are the same.
    """
    for _, group in groupby(items, lambda item: list(item.get("values", ()))):
        alike = list(group)
        yield from (alike[start : start + BATCH] for start in range(0, len(alike), BATCH))


def _decode(item: Item) -> ScriptItem:
    from trainway.data.store.objects import read_sample_file
    from trainway.recipes.image.inference import Unreadable, decode

    try:
        content = (
            base64.b64decode(item["bytes"]) if "bytes" in item else read_sample_file(item["path"])
        )
        return {"image": decode(content)}
    except (Unreadable, OSError) as error:
        return {"error": getattr(error, "strerror", None) or str(error)}


def _answers(model: ScriptModel, items: list[ScriptItem], new_tokens: int) -> list[Answer]:
    if not items:
        return []
    if model.inputs == "table":
        import pandas

        batch = pandas.DataFrame([item["values"] for item in items])
    else:
        batch = [item["image" if model.inputs == "images" else "text"] for item in items]
    try:
        return model.answers(batch, new_tokens)
    except ValueError as error:
        if type(error).__name__ != "WrongInput":  # The class is the packaged copy's own.
            raise
        raise BadInput(str(error), code="predict.wrong_input") from None


def observe(model: ScriptModel, items: list[Item]) -> Iterator[Observation]:
    """Observe the inputs as they are, since only the script knows how it prepares them."""
    for item, answer in zip(items, predict(model, items, PredictOptions()), strict=True):
        yield observation(_measure(model, item), answer)


def _measure(model: ScriptModel, item: Item) -> Mapping[str, object]:
    if model.inputs == "table":
        return {name: cell for name, cell in item["values"].items() if name.casefold() != "id"}
    if model.inputs == "text":
        return {"length": len(item["text"])}
    from training.image.image_items import measure_image

    return measure_image(item)


SCORING = Scoring(score=score, predict=predict, observe=observe)
