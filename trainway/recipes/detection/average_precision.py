"""COCO's matching and average precision, with a weight for each image, as a bootstrap needs.

With weights of one, the results are pycocotools'.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from trainway.recipes.annotated.drawing import Box
from trainway.recipes.detection.inference import areas_of, overlaps

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
MAX_BOXES_SCORED = 100  # of one class in one image


class TrueBox(Box, total=False):
    """An annotated object. A crowd need not be found, and a box on it is no mistake."""

    area: float
    is_crowd: bool


class ImageResult(TypedDict):
    """The annotated and the predicted boxes of one image."""

    truth: list[TrueBox]
    boxes: list[Box]


class Ranking(NamedTuple):
    """One class's predicted boxes in all images, with the best first.

    Attributes:
        scores: Each box's.
        images: The index of each box's image.
        hits: For each IoU and box, whether it has found an object.
        counted: For each IoU and box, whether it is either a hit or a mistake.
        objects: By image, how many there are to find.
    """

    scores: np.ndarray
    images: np.ndarray
    hits: np.ndarray
    counted: np.ndarray
    objects: np.ndarray


def rank_by_class(
    results: Sequence[ImageResult],
    ious: Sequence[float] | np.ndarray = (0.5,),
    size: str = "all",
    most: int | None = MAX_BOXES_SCORED,
) -> dict[str, Ranking]:
    """Match each image's best `most` boxes of each class to its objects of one of the `AREAS`."""
    parts: dict[str, list[tuple[np.ndarray, ...]]] = defaultdict(list)
    objects: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(results)))
    for image, result in enumerate(results):
        truths, predictions = _by_label(result["truth"]), _by_label(result["boxes"])
        for label in {*truths, *predictions}:
            boxes = sorted(predictions[label], key=lambda box: -box["score"])[:most]
            hits, counted, count = _match(boxes, truths[label], np.asarray(ious), AREAS[size])
            scores = np.array([box["score"] for box in boxes], float)
            parts[label].append((scores, np.full(len(boxes), image), hits, counted))
            objects[label][image] = count
    rankings = {}
    for label in sorted(parts):
        joined = [np.concatenate(some, axis=-1) for some in zip(*parts[label], strict=True)]
        order = np.argsort(-joined[0], kind="stable")
        rankings[label] = Ranking._make([*(one[..., order] for one in joined), objects[label]])
    return rankings


def _by_label(boxes: Sequence[Box]) -> dict[str, list[TrueBox]]:
    grouped: dict[str, list] = defaultdict(list)
    for box in boxes:
        grouped[box["label"]].append(box)
    return grouped


def _corners(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box["box"] for box in boxes], float).reshape(-1, 4)


def _match(
    boxes: Sequence[Box], truth: Sequence[TrueBox], ious: np.ndarray, areas: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Give each box, in order, the free object that it overlaps most, or else an ignored one."""
    corners, objects = _corners(boxes), _corners(truth)
    is_crowd = np.array([one.get("is_crowd", False) for one in truth], bool)
    sizes = np.array(
        [one.get("area", own) for one, own in zip(truth, areas_of(objects), strict=True)]
    )
    is_wanted = ~is_crowd & (sizes >= areas[0]) & (sizes <= areas[1])
    hits = np.zeros((len(ious), len(boxes)), bool)
    # A box that finds nothing counts only if it is itself of the size in question.
    counted = hits | ((areas_of(corners) >= areas[0]) & (areas_of(corners) <= areas[1]))
    overlap, is_free = overlaps(corners, objects, is_crowd), np.ones((len(ious), len(truth)), bool)
    for box in np.flatnonzero(overlap.max(1, initial=0) >= ious.min()):
        fits = (is_free | is_crowd) & (overlap[box] >= ious[:, None])
        merit = np.where(fits, overlap[box] + is_wanted, -1)
        matched = np.flatnonzero(fits.any(1))
        best = len(truth) - 1 - merit[matched, ::-1].argmax(1)  # Of equals, COCO takes the last.
        is_free[matched, best] = False
        hits[matched, box] = counted[matched, box] = is_wanted[best]
    return hits, counted, int(is_wanted.sum())


def average_precisions(ranking: Ranking, weights: np.ndarray) -> np.ndarray:
    """Compute a class's average precision at each IoU, which is NaN if it has no objects."""
    if not (objects := ranking.objects @ weights):
        return np.full(len(ranking.hits), np.nan)
    of_boxes = weights[ranking.images]
    tried = np.cumsum(ranking.counted * of_boxes, axis=1)
    found = []
    for hits, tried_so_far in zip(ranking.hits, tried, strict=True):
        right = np.cumsum(of_boxes[hits])  # Precision peaks only at hits.
        precision = np.append(right / (tried_so_far[hits] + np.spacing(1)), 0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        found.append(envelope[np.searchsorted(right / objects, RECALLS)].mean())
    return np.array(found)


def mean_of_known(values: Sequence[np.ndarray] | np.ndarray) -> float:
    """Average the values that are not NaN, and return NaN if there are none."""
    known = np.array(values, float)
    known = known[~np.isnan(known)]
    return float(known.mean()) if known.size else float("nan")
