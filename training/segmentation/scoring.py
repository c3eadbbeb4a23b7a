"""Scoring and predicting with a packaged segmenter."""

from __future__ import annotations

from typing import cast

import numpy as np

from training.annotated.scoring import AnnotatedScoring, Outputs
from trainway.evaluation.rows import Row
from trainway.models.predictions import Answer, PredictOptions
from trainway.recipes.annotated.packaged import Size
from trainway.recipes.annotated.packed import PackedImages
from trainway.recipes.segmentation.inference import Segmenter
from trainway.recipes.segmentation.problem import segmentation_row

MIN_SHARE_PRESENT = 0.005  # of an image's pixels, from which a class counts for drift


def _row(model: Segmenter, outputs: Outputs, packed: PackedImages, sample: int, id: str) -> Row:
    truth = packed.mask(sample)
    predicted = model.mask(outputs, truth.size)
    return segmentation_row(id, np.asarray(truth), packed.classes, predicted, model.classes)


def _answer(model: Segmenter, outputs: Outputs, size: Size, options: PredictOptions) -> Answer:
    return cast(Answer, model.answer(outputs, size))


def _summarise(
    model: Segmenter, outputs: Outputs, size: Size
) -> tuple[list[str], dict[str, float]]:
    shares = np.bincount(model.mask(outputs, size).ravel()) / np.prod(size)
    present = np.flatnonzero(shares >= MIN_SHARE_PRESENT)
    return [model.classes[number] for number in present], {}


SCORING = AnnotatedScoring(_row, _answer, _summarise, output_names=("logits",)).scoring()
