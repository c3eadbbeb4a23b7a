"""Multi-label scores. A row has its true `labels`, the `predicted` ones, and `probabilities` by label."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from trainway.evaluation import ranking
from trainway.evaluation.rows import Row

METRICS = ("mean_average_precision", "micro_f1", "macro_f1", "loss")


def multi_hot(lists: Sequence[Sequence[str]], classes: Sequence[str]) -> np.ndarray:
    """Encode labels as a row for each list, with a 1 in the column of each of its labels."""
    numbers = {name: number for number, name in enumerate(classes)}
    table = np.zeros((len(lists), len(classes)), np.uint8)
    for row, labels in zip(table, lists, strict=True):
        row[[numbers[label] for label in labels if label in numbers]] = 1
    return table


def load_labels(index: np.ndarray, folder: Path) -> np.ndarray:
    """Load packed samples' labels: each one's class, or for multi-label data its row of 0 and 1."""
    file = folder / "labels.npy"
    return np.load(file).astype(np.float32) if file.exists() else index["label"].astype(np.int64)


class Results:
    """Multi-label results, with samples in rows and labels in columns.

    Its scores are scikit-learn's, with 0 for 0 / 0.
    """

    def __init__(self, truth: np.ndarray, decisions: np.ndarray, probabilities: np.ndarray) -> None:
        self.truth, self.decisions = truth.astype(bool), decisions.astype(bool)
        self.probabilities = probabilities
        columns = zip(probabilities.T, self.truth.T, strict=True)
        self._average_precisions = [ranking.average_precision(*column) for column in columns]

    @classmethod
    def of_rows(cls, rows: Sequence[Row], classes: Sequence[str]) -> Results:
        """Gather per-sample rows into arrays.

        A label that a model does not know has the probability 0.
        """
        truth, decisions = (
            multi_hot([row[key] for row in rows], classes) for key in ("labels", "predicted")
        )
        probabilities = [[row["probabilities"].get(name, 0) for name in classes] for row in rows]
        return cls(truth, decisions, np.array(probabilities, float))

    def _counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Count each label's true positives, occurrences and predictions."""
        hits = weights @ (self.truth & self.decisions)
        return hits, weights @ self.truth, weights @ self.decisions

    def score(self, metric: str, weights: np.ndarray) -> float:
        if metric == "mean_average_precision":
            return float(np.mean([of_label(weights) for of_label in self._average_precisions]))
        hits, actual, predicted = self._counts(weights)
        if metric == "micro_f1":
            return float(_ratio(2 * hits.sum(), actual.sum() + predicted.sum()))
        return float(_ratio(2 * hits, actual + predicted).mean())

    def scores(self) -> dict[str, float]:
        return {metric: self.score(metric, np.ones(len(self.truth))) for metric in METRICS[:3]}

    def per_label(self, classes: Sequence[str]) -> dict[str, dict[str, float]]:
        ones = np.ones(len(self.truth))
        hits, actual, predicted = self._counts(ones)
        columns = {
            "precision": _ratio(hits, predicted).tolist(),
            "recall": _ratio(hits, actual).tolist(),
            "f1": _ratio(2 * hits, actual + predicted).tolist(),
            "average_precision": [of_label(ones) for of_label in self._average_precisions],
            "samples": actual.astype(int).tolist(),
        }
        return {name: {key: columns[key][n] for key in columns} for n, name in enumerate(classes)}


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)


def classes_in(rows: Sequence[Row]) -> list[str]:
    """List the classes of the first row's model, and any other that is a true label."""
    return sorted({*rows[0]["probabilities"], *(name for row in rows for name in row["labels"])})


def scorer(rows: Sequence[Row], metric: str) -> Callable[[np.ndarray], float]:
    """Build a function from the rows' weights to a multi-label metric."""
    if metric not in METRICS[:3]:
        raise KeyError(metric)
    results = Results.of_rows(rows, classes_in(rows))
    return lambda weights: results.score(metric, weights)
