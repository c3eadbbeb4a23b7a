"""What drift compares of an input: its measures, its embedding and its prediction.

A recipe's scoring module may have `sampled_items` and `observe`. Without the second, the inputs are
measured as they are. As a program, this replies to a subprocess call.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from training.engine.packages import load_package, scoring_module
from trainway.core.files import read_json, write_atomically
from trainway.evaluation.drift_reference import Observation, projected
from trainway.runtime.replies import reply_to_call

Item = dict[str, Any]
PLAIN = {"embeddings": False, "new_tokens": None, "probabilities": False}
ITEMS_AT_ONCE = 256


def sample_numbers(size: int, count: int) -> list[int]:
    """At most `count` of the numbers below `size`, in order, and the same ones each time."""
    return sorted(np.random.RandomState(0).permutation(size)[:count].tolist())


def image_measures(pixels: np.ndarray) -> dict[str, float]:
    """Of height x width x 3 bytes, each from 0 to 1."""
    red, green, blue = np.moveaxis(pixels, 2, 0).astype(np.float32) / 255
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    measures = {"brightness": grey.mean(), "contrast": grey.std(), "colourfulness": spread.mean()}
    return {name: round(float(value), 5) for name, value in measures.items()}


def observation(
    measures: dict[str, Any], answer: dict[str, Any], embedding: Any = None
) -> Observation:
    if answer.get("error"):
        return {"error": answer["error"]}
    found: Observation = {"measures": measures}
    if (prediction := answer.get("labels", answer.get("label"))) is not None:
        found["prediction"] = prediction
    if embedding is not None:
        found["embedding"] = projected(embedding)
    return found


def observe(scorer: Any, model: Any, items: Iterable[Item]) -> Iterator[Observation]:
    left = iter(items)
    while batch := list(islice(left, ITEMS_AT_ONCE)):
        if hasattr(scorer, "observe"):
            yield from scorer.observe(model, batch)
        else:
            answers = scorer.predict(model, batch, PLAIN)
            yield from map(observation, map(_plain_measures, batch), answers)


def _plain_measures(item: Item) -> dict[str, Any]:
    """A table's cells without its `id`, a text's length, or an image's measures."""
    if "values" in item:
        return {name: cell for name, cell in item["values"].items() if name.casefold() != "id"}
    if "text" in item:
        return {"length": len(item["text"])}
    from training.image.reading import image_of  # noqa: PLC0415 (only images need Pillow)

    image = image_of(item, None)
    return {} if isinstance(image, str) else image_measures(np.asarray(image.resize((128, 128))))


def write(observations: Iterable[Observation], file: Path) -> None:
    write_atomically(file, (json.dumps(one) + "\n" for one in observations), durable=False)


def observe_held_out(
    scorer: Any, model: Any, data: Path, rank: int = 0, ranks: int = 1
) -> Iterator[Observation]:
    """A rank's share of the samples that a model's reference is made of."""
    items = scorer.sampled_items(model, data, scorer.REFERENCE_SAMPLES)
    return observe(scorer, model, islice(items, rank, None, ranks))


def main(package: str, into: str, items: str | None = None, held_out: str | None = None) -> None:
    """Observe the `items` of a JSON Lines file, or a sample of packed `held_out` data."""
    scorer = scoring_module(read_json(Path(package, "model.json"))["recipe"])
    model = load_package(Path(package), "cpu")
    if held_out:
        write(observe_held_out(scorer, model, Path(held_out)), Path(into))
    else:
        with open(str(items), "rb") as lines:
            write(observe(scorer, model, map(json.loads, lines)), Path(into))


if __name__ == "__main__":
    reply_to_call(main)
