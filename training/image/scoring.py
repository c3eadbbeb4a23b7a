"""A packaged image model's answers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainway.data.shards import Shards
from trainway.errors import TrainwayError
from trainway.inference.image import BATCH, Classifier, Unreadable, decode

# The loss for a class that an older model does not know.
UNKNOWN_CLASS_LOSS = -math.log(1e-12)


def score(model: Classifier, data: Path, rank: int, ranks: int) -> Iterator[dict[str, Any]]:
    shards = Shards(data)
    ids = shards.ids()
    column = {label: number for number, label in enumerate(model.classes)}
    for start in range(rank * BATCH, len(shards), ranks * BATCH):
        samples = range(start, min(start + BATCH, len(shards)))
        table = model.log_probabilities([model.prepare(shards.picture(n)) for n in samples])
        if not np.isfinite(table).all():
            raise TrainwayError(
                "The model's outputs are non-finite.", "Train with a lower train.lr."
            )
        for sample, row in zip(samples, table, strict=True):
            label = shards.classes[shards.labels[sample]]
            best = [model.classes[number] for number in np.argsort(-row, kind="stable")[:5]]
            yield {
                "id": ids[sample],
                "label": label,
                "prediction": best[0],
                "probability": float(np.exp(row.max())),
                "loss": float(-row[column[label]]) if label in column else UNKNOWN_CLASS_LOSS,
                "in_top5": label in best,
            }


def predict(model: Classifier, inputs: list[str]) -> Iterator[dict[str, Any]]:
    """A row for each file, in order. One that cannot be read has an `error` and no label."""
    for start in range(0, len(inputs), BATCH):
        rows, prepared = [], []
        for name in inputs[start : start + BATCH]:
            row: dict[str, Any] = {"input": name, "label": None, "probability": None}
            rows.append(row)
            try:
                prepared.append(model.prepare(decode(Path(name).read_bytes())))
            except (Unreadable, OSError) as error:
                row["error"] = getattr(error, "strerror", None) or str(error)
        readable = [row for row in rows if "error" not in row]
        for row, (label, probability) in zip(readable, model.classify(prepared), strict=True):
            row |= {"label": label, "probability": probability}
        yield from rows
