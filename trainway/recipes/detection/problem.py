"""The problem of detection: its rows, and the metrics that follow from them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from trainway.evaluation import paired
from trainway.evaluation.metrics import Scorer
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Row, Scores
from trainway.recipes.annotated.drawing import Box
from trainway.recipes.detection.average_precision import (
    IOUS,
    ImageResult,
    TrueBox,
    average_precisions,
    mean_of_known,
    rank_by_class,
)

# By metric, the IoUs and the size of the objects that it averages over.
MEAN_PRECISIONS = {
    "map": (IOUS, "all"),
    "map_50": (IOUS[:1], "all"),
    "map_75": (IOUS[5:6], "all"),
    **{f"map_{size}": (IOUS, size) for size in ("small", "medium", "large")},
}
AT_THRESHOLD = ("precision", "recall", "image_f1")
SAME_BOX = 0.9  # the IoU from which an export's box is the original's


class DetectionRow(Row, total=False):
    """One image's result. `boxes` has those below the `threshold` too, and the counts do not."""

    found: int
    missed: int
    false_alarms: int
    threshold: float
    longer_side: int  # of the image
    truth: list[TrueBox]
    boxes: list[Box]


def detection_row(
    id: str, truth: list[TrueBox], boxes: list[Box], threshold: float
) -> DetectionRow:
    """Build an image's row, and count its hits and mistakes at the threshold and an IoU of 0.5."""
    given = [box for box in boxes if box["score"] >= threshold]
    found, tried, objects = _count([{"truth": truth, "boxes": given}])
    counts: DetectionRow = {
        "found": found,
        "missed": objects - found,
        "false_alarms": tried - found,
    }
    return {"id": id, **counts, "threshold": threshold, "truth": truth, "boxes": boxes}


def given_boxes(row: Row) -> list[Box]:
    """List the boxes of a row that a prediction would give."""
    result = cast(DetectionRow, row)
    return [box for box in result["boxes"] if box["score"] >= result["threshold"]]


def _count(results: Sequence[ImageResult], iou: float = 0.5) -> tuple[int, int, int]:
    """Count the hits, the boxes and the objects."""
    rankings = rank_by_class(results, [iou], most=None).values()
    counts = [(one.hits.sum(), one.counted.sum(), one.objects.sum()) for one in rankings]
    found, tried, objects = map(int, np.sum([(0, 0, 0), *counts], axis=0))
    return found, tried, objects


def _results(rows: Sequence[Row]) -> Sequence[ImageResult]:
    return cast(Sequence[ImageResult], rows)


def _counts(rows: Sequence[Row]) -> np.ndarray:
    listed = cast(Sequence[DetectionRow], rows)
    return np.array([(one["found"], one["missed"], one["false_alarms"]) for one in listed], float).T


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _with_anothers_boxes(rows: Sequence[Row]) -> list[Row]:
    """Give each image the boxes of one that is far from it in the list, and so no neighbouring frame."""
    others = [*rows[len(rows) // 2 :], *rows[: len(rows) // 2]]
    pairs = zip(rows, _results(others), strict=True)
    return [cast(Row, {**row, "boxes": other["boxes"]}) for row, other in pairs]


class Detection(Problem):
    """The problem of finding each object in an image."""

    name, view = "detection", "images"
    metrics = shares = (*MEAN_PRECISIONS, *AT_THRESHOLD)

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        if metric == "image_f1":
            values = self.per_sample(rows)[1]
            return lambda weights: float(np.average(values, weights=weights))
        if metric in AT_THRESHOLD:
            found, missed, false_alarms = _counts(rows)
            whole = found + (false_alarms if metric == "precision" else missed)
            return lambda weights: _share(found @ weights, whole @ weights)
        rankings = rank_by_class(_results(rows), *MEAN_PRECISIONS[metric]).values()
        return lambda weights: mean_of_known([average_precisions(one, weights) for one in rankings])

    def scores(self, rows: list[Row]) -> Scores:
        known = {name: one for name, one in super().scores(rows).items() if not math.isnan(one)}
        return known | {"per_class": self._scores_by_class(rows)}

    def _scores_by_class(self, rows: list[Row]) -> dict[str, dict[str, float]]:
        given: list[ImageResult] = [
            {"truth": result["truth"], "boxes": given_boxes(row)}
            for row, result in zip(rows, _results(rows), strict=True)
        ]
        at_threshold, scores = rank_by_class(given, most=None), {}
        for label, ranking in rank_by_class(_results(rows), IOUS).items():
            if objects := int(ranking.objects.sum()):
                by_iou, cut = average_precisions(ranking, np.ones(len(rows))), at_threshold[label]
                scores[label] = {
                    "ap": float(by_iou.mean()),
                    "ap_50": float(by_iou[0]),
                    "precision": _share(cut.hits.sum(), cut.counted.sum()),
                    "recall": _share(cut.hits.sum(), objects),
                    "objects": objects,
                }
        return scores

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        found, missed, false_alarms = _counts(rows).reshape(3, -1)
        whole = 2 * found + missed + false_alarms
        return "image_f1", np.where(whole, 2 * found / whole.clip(min=1), 1)

    def baseline(self, rows: Sequence[Row]) -> Scores:
        dealt, ones = _with_anothers_boxes(rows), np.ones(len(rows))
        scores = {metric: self.scorer(dealt, metric)(ones) for metric in ("map", "map_50")}
        return {"predicts": "its boxes for another image"} | scores

    def may_be_luck(
        self, rows: Sequence[Row], metric: str, confidence: float, groups: Mapping[str, str]
    ) -> bool:
        if (self.per_sample(rows)[1] == 1).all():  # No mistake is believed, however few the images.
            return False
        dealt = _with_anothers_boxes(rows)
        test = paired.compare(self, rows, dealt, "map_50", False, confidence, groups)
        return not (test and test["shown"])

    def agreement(self, before: Sequence[Row], after: Sequence[Row]) -> float:
        pairs: list[ImageResult] = [
            {"truth": cast(list[TrueBox], given_boxes(old)), "boxes": given_boxes(new)}
            for old, new in zip(before, after, strict=True)
        ]
        found, tried, objects = _count(pairs, SAME_BOX)
        return 2 * found / (tried + objects) if tried + objects else 1.0

    def restore(self, row: Row) -> Row:
        result = cast(DetectionRow, row)
        lists = {"truth": result["truth"] or [], "boxes": result["boxes"] or []}
        return cast(Row, {**row, **lists, "loss": float(result["missed"] + result["false_alarms"])})
