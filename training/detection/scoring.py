"""Scoring and predicting with a packaged detector."""

from __future__ import annotations

from typing import cast

from training.annotated.scoring import AnnotatedScoring, Outputs
from trainway.evaluation.rows import Row
from trainway.models.predictions import Answer, PredictOptions
from trainway.recipes.annotated.packaged import Size
from trainway.recipes.annotated.packed import PackedImages
from trainway.recipes.detection.average_precision import TrueBox
from trainway.recipes.detection.inference import Detector
from trainway.recipes.detection.problem import detection_row


def true_boxes(packed: PackedImages, sample: int) -> list[TrueBox]:
    """List a packed image's annotated boxes."""
    fields = (field.tolist() for field in packed.boxes(sample))
    return [
        {"label": packed.classes[label], "box": corners, "area": area, "is_crowd": is_crowd}
        for corners, label, is_crowd, area in zip(*fields, strict=True)
    ]


def _row(model: Detector, outputs: Outputs, packed: PackedImages, sample: int, id: str) -> Row:
    boxes = model.answer(outputs, tuple(packed.sizes[sample].tolist()), threshold=0)["boxes"]
    spellings = {name.casefold(): name for name in packed.classes}  # Other data may have its own.
    for box in (box for box in boxes if box["label"] not in packed.classes):
        box["label"] = spellings.get(box["label"].casefold(), box["label"])
    row = detection_row(id, true_boxes(packed, sample), boxes, model.threshold)
    row["longer_side"] = int(packed.sizes[sample].max())
    return row


def _answer(model: Detector, outputs: Outputs, size: Size, options: PredictOptions) -> Answer:
    return cast(Answer, model.answer(outputs, size, options.threshold))


def _summarise(model: Detector, outputs: Outputs, size: Size) -> tuple[list[str], dict[str, float]]:
    labels = [box["label"] for box in model.answer(outputs, size)["boxes"]]
    return sorted(set(labels)), {"objects": len(labels)}


SCORING = AnnotatedScoring(
    _row, _answer, _summarise, output_names=("boxes", "scores", "labels"), compared_output=1
).scoring()
