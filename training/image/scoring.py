"""A packaged image model's answers."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from training.results import classified
from trainway.data.shards import Shards
from trainway.inference.image import BATCH, Classifier, Unreadable, decode


def score(model: Classifier, data: Path, rank: int, ranks: int) -> Iterator[dict[str, Any]]:
    shards = Shards(data)
    ids = shards.ids()
    for start in range(rank * BATCH, len(shards), ranks * BATCH):
        samples = range(start, min(start + BATCH, len(shards)))
        table = model.log_probabilities([model.prepare(shards.picture(n)) for n in samples])
        for sample, row in zip(samples, table, strict=True):
            yield classified(ids[sample], shards.classes[shards.labels[sample]], row, model.classes)


def predict(model: Classifier, inputs: list[str], new_tokens: object) -> Iterator[dict[str, Any]]:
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
