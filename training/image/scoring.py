"""Scoring and predicting with a packaged image model, or with an export, which needs no torch."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from training.classification.results import classification_row, decider_of
from training.engine.observations import observation, sample_numbers
from training.engine.scoring import OnnxSource, Scoring
from training.image.embeddings import require_embeddings, run_with_embeddings
from training.image.image_items import decode_item, image_measures
from trainway.core.parallel import usable_cores
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.image.data.shards import Shards
from trainway.recipes.image.inference import BATCH, Classifier

if TYPE_CHECKING:
    from trainway.spec.model import Spec

REFERENCE_SAMPLES = 1000
MAX_DECODING_THREADS = 4  # each may hold a whole photograph


def score(model: Classifier, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the result row of each of this rank's samples."""
    shards = _shards_for(model, data)
    ids, decider = shards.ids(), decider_of(model)
    for start in range(rank * BATCH, len(shards), ranks * BATCH):
        samples = range(start, min(start + BATCH, len(shards)))
        table = model.log_probabilities([model.prepare(shards.image(n)) for n in samples])
        for sample, row in zip(samples, table, strict=True):
            yield classification_row(ids[sample], shards.label_of(sample), row, decider)


def _shards_for(model: Classifier, data: Path) -> Shards:
    shards = Shards(data)
    shards.levels = model.preprocessing.get("levels")  # Each model sees them as it was trained to.
    return shards


def sampled_items(model: Classifier, data: Path, count: int) -> Iterator[Item]:
    """Yield some of the packed samples. Each is decoded only when it is used."""
    shards = _shards_for(model, data)
    return ({"read": partial(shards.image, n)} for n in sample_numbers(len(shards), count))


def model_inputs(model: Classifier, items: list[Item]) -> list[Any]:
    """Return each item's prepared pixels, or a text that says why it cannot be read."""

    def prepared(item: Item) -> np.ndarray | str:
        image = decode_item(item, model.preprocessing.get("levels"))
        return image if isinstance(image, str) else model.prepare(image)

    # Evaluation, whose items are packed samples, already has a forked process for each core.
    is_serial = len(items) < 2 or "read" in items[0]
    return list(map(prepared, items) if is_serial else _decoding_threads().map(prepared, items))


@cache
def _decoding_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(usable_cores(), MAX_DECODING_THREADS))


def predict(model: Classifier, items: list[Item], options: PredictOptions) -> Iterator[Answer]:
    """Yield a prediction for each item, in order, or the `error` of one that cannot be read."""
    for _, answer, embedding in _results(model, items, options):
        if options.embeddings and "error" not in answer:
            answer = {"embedding": require_embeddings(embedding).tolist()}
        yield answer


def observe(model: Classifier, items: list[Item]) -> Iterator[Observation]:
    """Yield each image's measures, prediction and embedding, for drift."""
    for pixels, answer, embedding in _results(model, items, PredictOptions(embeddings=True)):
        yield observation({} if pixels is None else image_measures(pixels), answer, embedding)


def _results(
    model: Classifier, items: list[Item], options: PredictOptions
) -> Iterator[tuple[np.ndarray | None, Answer, np.ndarray | None]]:
    """Yield each item's prepared pixels, its answer, and its embedding if that is asked for."""
    decider, by_class = decider_of(model), options.probabilities
    for start in range(0, len(items), BATCH):
        inputs = model_inputs(model, items[start : start + BATCH])
        prepared = [one for one in inputs if not isinstance(one, str)]
        table, vectors = np.empty(0), None
        if prepared and options.embeddings:
            table, vectors = run_with_embeddings(model, prepared)
        elif prepared:
            table = model.log_probabilities(prepared)
        rows, embedded = iter(np.exp(table)), iter(() if vectors is None else vectors)
        for one in inputs:
            if isinstance(one, str):
                yield None, {"error": one}, None
            else:
                yield one, decider.answer(next(rows), by_class), next(embedded, None)


def tune_for_serving(model: Classifier) -> None:
    """Switch the network to channels-last, if it takes that. Convolutions are then about a third faster."""
    if not hasattr(model, "network"):  # an export
        return
    import torch  # noqa: PLC0415 (an export needs no torch)

    from training.engine import hardware  # noqa: PLC0415 (likewise)

    if hardware.is_mps(model.device):
        return
    blank = [model.prepare(Image.new("RGB", (8, 8)))] * 2
    try:
        model.network.to(memory_format=torch.channels_last)
        model.log_probabilities(blank)
    except RuntimeError:  # as from `view`
        model.network.to(memory_format=torch.contiguous_format)


def cross_validate(
    model: Any, spec: Spec, package: Path, data: Path
) -> tuple[list[str], np.ndarray, str]:
    from training.image import audit  # noqa: PLC0415 (scoring needs none of training's libraries)

    return audit.cross_validate(model, spec, package, data)


def onnx_source(model: Any, into: Path) -> OnnxSource:
    from training.image import export  # noqa: PLC0415 (an export needs no torch)

    return export.onnx_source(model, into)


SCORING = Scoring(
    score=score,
    predict=predict,
    observe=observe,
    sampled_items=sampled_items,
    reference_samples=REFERENCE_SAMPLES,
    cross_validate=cross_validate,
    tune_for_serving=tune_for_serving,
    model_inputs=model_inputs,
    onnx_source=onnx_source,
)
