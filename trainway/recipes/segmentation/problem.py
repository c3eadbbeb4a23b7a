"""The problem of segmentation: its rows, and the metrics that follow from them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from PIL import Image

from trainway.evaluation import paired
from trainway.evaluation.metrics import Scorer
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row, Scores
from trainway.recipes.annotated.packed import UNLABELLED
from trainway.recipes.segmentation.inference import decode_mask, encode_mask

# The pixels that a class covers in one image. The bounds are COCO's.
AREAS = {"small": (1, 32**2), "medium": (32**2, 96**2), "large": (96**2, math.inf)}
PREVIEW_SIDE = 256
VALUES = 256  # that a mask's pixel can have


class SegmentationRow(Row, total=False):
    """One image's result.

    Attributes:
        iou: The mean over the classes that are true or predicted in it.
        pixels: For each of those, its name and how many pixels are true, predicted and both.
        true_mask: A small PNG in base 64, of indices into `pixels`.
        predicted_mask: Likewise.
    """

    iou: float
    pixels: list[tuple[str, float, float, float]]
    true_mask: str
    predicted_mask: str


def segmentation_row(
    id: str,
    truth: np.ndarray,
    classes: Sequence[str],
    predicted: np.ndarray,
    models_classes: Sequence[str],
) -> SegmentationRow:
    """Count an image's pixels by class. The data's and the model's classes are matched by name."""
    known = {name.casefold(): name for name in classes} | {name: name for name in classes}
    renamed = [known.get(name) or known.get(name.casefold(), name) for name in models_classes]
    codes = truth.astype(np.uint16).ravel() * VALUES + predicted.ravel()
    pairs = np.bincount(codes, minlength=VALUES**2).reshape(VALUES, VALUES)
    pairs[UNLABELLED] = 0
    counts: dict[str, list[int]] = {renamed[n]: [0, 0, 0] for n in np.unique(predicted)}
    for true, given in zip(*np.nonzero(pairs), strict=True):
        count = int(pairs[true, given])
        counts.setdefault(classes[true], [0, 0, 0])[0] += count
        counts[renamed[given]][1] += count
        counts[classes[true]][2] += count * (classes[true] == renamed[given])
    ious = [both / (true + given - both) for true, given, both in counts.values() if true + given]
    return {
        "id": id,
        "iou": float(np.mean(ious)) if ious else 1.0,
        "pixels": [(name, true, given, both) for name, (true, given, both) in counts.items()],
        "true_mask": _preview(truth, classes, list(counts)),
        "predicted_mask": _preview(predicted, renamed, list(counts)),
    }


def renumber(mask: Image.Image, names: Sequence[str], others: Sequence[str]) -> Image.Image:
    """Turn indices into `names` into indices into `others`. Any without one become unlabelled."""
    places = {name: number for number, name in enumerate(others[:UNLABELLED])}
    table = [places.get(name, UNLABELLED) for name in names]
    return mask.point([*table, *[UNLABELLED] * VALUES][:VALUES])


def _preview(indices: np.ndarray, names: Sequence[str], listed: Sequence[str]) -> str:
    small = Image.fromarray(indices)
    small.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    return encode_mask(np.asarray(renumber(small, names, listed)))


def mean_iou(true: np.ndarray, predicted: np.ndarray, both: np.ndarray) -> float:
    """Average the IoU of the classes that have true or predicted pixels, given their counts."""
    union = true + predicted - both
    return float((both[union > 0] / union[union > 0]).mean()) if union.any() else math.nan


def _table(rows: Sequence[Row]) -> tuple[list[str], np.ndarray]:
    """Return the classes, and the true, predicted and shared pixels as 3 x classes x images."""
    listed = cast(Sequence[SegmentationRow], rows)
    names = sorted({entry[0] for row in listed for entry in row["pixels"]})
    places, table = {name: n for n, name in enumerate(names)}, np.zeros((3, len(names), len(rows)))
    for image, row in enumerate(listed):
        for name, *counts in row["pixels"]:
            table[:, places[name], image] = counts
    return names, table


def _with_shuffled_pixels(row: Row) -> Row:
    """Return the counts to expect if an image's predicted pixels lay anywhere in it."""
    pixels = cast(SegmentationRow, row)["pixels"]
    total = max(1, sum(entry[1] for entry in pixels))
    by_chance = [(name, true, given, true * given / total) for name, true, given, _ in pixels]
    return cast(Row, {"id": row["id"], "pixels": by_chance})


class Segmentation(Problem):
    """The problem of giving each pixel its class."""

    name, view = "segmentation", "images"
    metrics = shares = ("mean_iou", "pixel_accuracy", *(f"mean_iou_{size}" for size in AREAS))

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        table = _table(rows)[1]
        if metric == "pixel_accuracy":
            true, _, both = table.sum(1)
            return lambda weights: float(both @ weights / max(1, true @ weights))
        if metric != "mean_iou":
            least, most = AREAS[metric.removeprefix("mean_iou_")]
            table = table * ((table[0] >= least) & (table[0] < most))
        return lambda weights: mean_iou(*(table @ weights))

    def scores(self, rows: list[Row]) -> Scores:
        known = {name: one for name, one in super().scores(rows).items() if not math.isnan(one)}
        names, table = _table(rows)
        by_class = {
            name: {
                "iou": both / (true + given - both),
                "precision": both / max(1, given),
                "recall": both / true,
                "samples": int(np.count_nonzero(in_images)),
            }
            for name, (true, given, both), in_images in zip(
                names, table.sum(2).T.tolist(), table[0], strict=True
            )
            if true
        }
        return known | {"per_class": by_class}

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        true, _, both = _table(rows)[1].sum(1)
        return "pixel_accuracy", np.where(true, both / true.clip(min=1), 1)

    def baseline(self, rows: Sequence[Row]) -> Scores | None:
        names, table = _table(rows)
        if not (true := table[0].sum(1)).any():
            return None
        share = float(true.max() / true.sum())
        return {
            "predicts": f"the commonest class, {names[true.argmax()]}",
            "mean_iou": share / int(np.count_nonzero(true)),
            "pixel_accuracy": share,
        }

    def may_be_luck(
        self, rows: Sequence[Row], metric: str, confidence: float, groups: Mapping[str, str]
    ) -> bool:
        if (self.per_sample(rows)[1] == 1).all():  # No mistake is believed, however few the images.
            return False
        shuffled = list(map(_with_shuffled_pixels, rows))
        test = paired.compare(self, rows, shuffled, "mean_iou", False, confidence, groups)
        return not (test and test["shown"])

    def agreement(self, before: Sequence[Row], after: Sequence[Row]) -> float:
        shares = []
        for pair in zip(before, after, strict=True):
            rows = cast(Sequence[SegmentationRow], pair)
            names = [[entry[0] for entry in row["pixels"]] for row in rows]
            old, new = (decode_mask(row["predicted_mask"]) for row in rows)
            shares.append(np.mean(np.asarray(old) == np.asarray(renumber(new, names[1], names[0]))))
        return float(np.mean(shares))

    def restore(self, row: Row) -> Row:
        return row | {"loss": 1 - cast(SegmentationRow, row)["iou"]}
