"""Scoring, predicting and observing with a packaged detector or segmenter, or with its export."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from training.engine.observations import observation, sample_numbers
from training.engine.scoring import Model, OnnxSource, Scoring
from training.image.image_items import decode_item, image_measures
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.annotated.packaged import BATCH, Size
from trainway.recipes.annotated.packed import PackedImages

REFERENCE_SAMPLES = 500
Outputs = tuple[np.ndarray, ...]  # of the network, for one image


@dataclass(frozen=True)
class AnnotatedScoring:
    """What differs between the two recipes. Each function takes the loaded model first.

    Attributes:
        row: From an image's outputs, the packed samples, and its index and id there, to its row.
        answer: From an image's outputs and size, and the options, to its answer.
        summarise: From an image's outputs and size to its classes, and its measures for drift.
        output_names: Those of the network's outputs in an ONNX graph.
        compared_output: The index of the output by which an export is held against the original.
    """

    row: Callable[[Model, Outputs, PackedImages, int, str], Row]
    answer: Callable[[Model, Outputs, Size, PredictOptions], Answer]
    summarise: Callable[[Model, Outputs, Size], tuple[list[str], dict[str, float]]]
    output_names: tuple[str, ...]
    compared_output: int = 0

    def scoring(self) -> Scoring:
        """Return the recipe's functions as programs call them."""
        return Scoring(
            score=self.score,
            predict=self.predict,
            observe=self.observe,
            sampled_items=_sampled_items,
            reference_samples=REFERENCE_SAMPLES,
            model_inputs=_model_inputs,
            onnx_source=self.onnx_source,
            raw_outputs=lambda model, inputs: model.network.run(inputs)[self.compared_output],
            graph_inputs=lambda model, inputs: {"pixels": np.stack(inputs)},
            quantized_operators=("Conv",),  # Coordinates and scores need more than 8 bits.
        )

    def score(self, model: Model, data: Path, rank: int, ranks: int) -> Iterator[Row]:
        """Yield the row of each of this rank's images, at its original size."""
        packed = _packed_for(model, data)
        ids = packed.ids()
        for start in range(rank * BATCH, len(packed), ranks * BATCH):
            samples = range(start, min(start + BATCH, len(packed)))
            found = model.network.run([model.network.prepare(packed.image(n)) for n in samples])
            for sample, outputs in zip(samples, zip(*found, strict=True), strict=True):
                yield self.row(model, outputs, packed, sample, ids[sample])

    def predict(self, model: Model, items: list[Item], options: PredictOptions) -> Iterator[Answer]:
        """Yield an answer for each item, in order, or the `error` of one that cannot be read."""
        for seen in _run(model, items, with_embeddings=options.embeddings):
            if isinstance(seen, str):
                yield {"error": seen}
            elif options.embeddings:
                yield {"embedding": seen.embedding.tolist()}
            else:
                yield self.answer(model, seen.outputs, seen.size, options)

    def observe(self, model: Model, items: list[Item]) -> Iterator[Observation]:
        """Yield each image's measures, predicted classes and embedding, for drift."""
        for seen in _run(model, items, with_embeddings=True):
            if isinstance(seen, str):
                yield {"error": seen}
                continue
            width, height = fitted = model.network.fitted_size(seen.size)
            labels, measures = self.summarise(model, seen.outputs, fitted)
            measures = image_measures(seen.canvas[:height, :width]) | measures
            yield observation(measures, {"labels": labels}, seen.embedding)

    def onnx_source(self, model: Model, into: Path) -> OnnxSource:
        from training.annotated import export  # noqa: PLC0415 (an export needs no torch)

        return export.onnx_source(model, into, self.output_names)


@dataclass(frozen=True)
class _Seen:
    """An image's original size, its canvas, the network's outputs and any embedding."""

    size: Size
    canvas: np.ndarray
    outputs: Outputs
    embedding: Any


def _packed_for(model: Model, data: Path) -> PackedImages:
    packed = PackedImages(data)
    packed.levels = model.network.preprocessing.get("levels")  # as the model was trained to see
    return packed


def _sampled_items(model: Model, data: Path, count: int) -> Iterator[Item]:
    packed = _packed_for(model, data)
    return ({"read": partial(packed.image, n)} for n in sample_numbers(len(packed), count))


def _prepare(model: Model, item: Item) -> tuple[Size, np.ndarray] | str:
    image: Image.Image | str = decode_item(item, model.network.preprocessing.get("levels"))
    return image if isinstance(image, str) else (image.size, model.network.prepare(image))


def _model_inputs(model: Model, items: list[Item]) -> list[Any]:
    return [_prepare(model, item)[1] for item in items]


def _run(model: Model, items: list[Item], with_embeddings: bool) -> Iterator[_Seen | str]:
    """Run the network on the items, and yield what came of each, or why it cannot be read."""
    for start in range(0, len(items), BATCH):
        prepared = [_prepare(model, item) for item in items[start : start + BATCH]]
        canvases = [one[1] for one in prepared if not isinstance(one, str)]
        vectors: list[np.ndarray] = []
        with ExitStack() as stack:
            if with_embeddings:
                backbone = model.network.module.model.backbone
                stack.enter_context(backbone.register_forward_hook(partial(_embed, vectors)))
            outputs = zip(*(model.network.run(canvases) if canvases else ()), strict=True)
        embeddings = iter(vectors)
        for one in prepared:
            yield (
                one if isinstance(one, str) else _Seen(*one, next(outputs), next(embeddings, None))
            )


def _embed(vectors: list[np.ndarray], backbone: Any, inputs: Any, maps: dict[str, Any]) -> None:
    """Collect the mean of each feature map of a backbone, end to end for each image."""
    means = [one.float().mean((2, 3)).cpu().numpy() for one in maps.values()]
    vectors.extend(np.concatenate(means, axis=1))
