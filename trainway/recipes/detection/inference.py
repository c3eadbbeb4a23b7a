"""A detector: from its network's candidates to the boxes in an image.

This file is copied into each packaged model and export, beside `packaged.py`.
"""

from __future__ import annotations

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas

    from trainway.recipes.annotated.drawing import Box
    from trainway.recipes.annotated.packaged import PackagedNetwork, Size

MIN_SCORE = 0.05
MAX_OVERLAP = 0.6  # the IoU from which a box gives way to a better one of its class
MAX_BOXES = 300


def overlaps(first: np.ndarray, second: np.ndarray, is_crowd: Any = False) -> np.ndarray:
    """Compute the IoU of each pair of boxes. With a crowd it is the share of the first inside it."""
    starts = np.maximum(first[:, None, :2], second[:, :2])
    sides = (np.minimum(first[:, None, 2:], second[:, 2:]) - starts).clip(min=0)
    both, own = sides[..., 0] * sides[..., 1], areas_of(first)[:, None]
    return both / np.where(is_crowd, own, own + areas_of(second) - both).clip(min=1e-12)


def areas_of(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])


def suppress(candidates: Sequence[np.ndarray], fitted: Size, original: Size) -> np.ndarray:
    """Choose an image's boxes by non-maximum suppression, and scale them to its original size.

    Returns:
        A row of x1, y1, x2, y2, score and class index for each box, with the best first.
    """
    corners, scores, labels = (part[candidates[1] >= MIN_SCORE] for part in candidates)
    scale = np.tile(np.divide(original, fitted), 2)
    corners = (corners * scale).clip(0, np.tile(original, 2)).round(2)
    rows = np.column_stack([corners, scores.astype(float).round(5), labels])
    rows = rows[areas_of(corners) > 0]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    kept: list[np.ndarray] = []
    while len(rows) and len(kept) < MAX_BOXES:
        best, rest = rows[0], rows[1:]
        kept.append(best)
        is_apart = overlaps(best[None, :4], rest[:, :4])[0] <= MAX_OVERLAP
        rows = rest[is_apart | (rest[:, 5] != best[5])]
    return np.array(kept).reshape(-1, 6)


def as_boxes(rows: np.ndarray, classes: Sequence[str]) -> list[Box]:
    """Turn the rows of `suppress` into a prediction's `boxes`."""
    return [
        {"label": classes[int(label)], "score": score, "box": corners}
        for *corners, score, label in rows.tolist()
    ]


class Detector:
    """A packaged or exported detector, loaded for prediction.

    Attributes:
        threshold: The least score of a box that it gives, unless another is asked for.
    """

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        kind = runpy.run_path(str(Path(folder, "packaged.py")))["PackagedNetwork"]
        self.network: PackagedNetwork = kind(folder, device)
        self.classes: list[str] = self.network.config["classes"]
        self.threshold: float = self.network.config["score_threshold"]

    def answer(
        self, outputs: Sequence[np.ndarray], size: Size, threshold: float | None = None
    ) -> dict[str, list[Box]]:
        """Turn the network's outputs for one image of this size into its `boxes`."""
        rows = suppress(outputs, self.network.fitted_size(size), size)
        least = self.threshold if threshold is None else threshold
        return {"boxes": as_boxes(rows[rows[:, 4] >= least], self.classes)}

    def answers(self, files: Sequence[bytes]) -> list[dict[str, list[Box]]]:
        """Predict on the bytes of each image file."""
        return list(self.network.answer_files(files, self.answer))

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. The column `image` holds the bytes of image files."""
        import pandas  # noqa: PLC0415 (start-up time)

        return pandas.DataFrame(self.answers(list(frame["image"])), columns=["boxes"])


load = _load_pyfunc = Detector
