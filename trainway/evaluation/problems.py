"""The kinds of supervised problem. Each has its metrics and figures, for images, texts and tables alike."""

# ruff: noqa: PLC0415 (matplotlib is slow to import, and a job may lack it)

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from trainway.evaluation import metrics, multi_label, ranking
from trainway.evaluation.metrics import Row

MISSED_THRESHOLD = "no threshold reaches train.threshold"  # begins the job's warning


@dataclass(frozen=True)
class Problem(ABC):
    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # The first is the usual one.

    classes: Sequence[str] = ()

    def annotated(self, rows: list[Row]) -> list[Row]:
        """The rows with all that `metrics.scorer` needs for this problem's metrics."""
        return rows

    @abstractmethod
    def scores(self, rows: list[Row]) -> dict[str, Any]: ...

    @abstractmethod
    def draw(self, rows: list[Row], report: Path) -> None: ...

    def arrays(self, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the probabilities that a user's metric is given."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        table = [[row["probabilities"].get(name, 0) for name in self.classes] for row in rows]
        return np.array([numbers[row["label"]] for row in rows]), np.array(table, float)

    def columns_to_decide(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """For each class that can have a threshold, which of these samples have it."""
        return {}


class Regression(Problem):
    name, metrics = "regression", metrics.REGRESSION

    def scores(self, rows: list[Row]) -> dict[str, Any]:
        return metrics.regression(rows)

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        figures.predicted_against_true(rows, report / "predicted-against-true.png")

    def arrays(self, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
        return np.array([row["label"] for row in rows]), np.array(
            [row["prediction"] for row in rows]
        )


class MultiClass(Problem):
    name = "classification"
    metrics: ClassVar[tuple[str, ...]] = metrics.CLASSIFICATION

    def scores(self, rows: list[Row]) -> dict[str, Any]:
        return metrics.classification(rows, self.classes)

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        figures.confusion_matrix(rows, self.classes, report / "confusion-matrix.png")


@dataclass(frozen=True)
class Binary(MultiClass):
    name, metrics = "binary classification", metrics.CLASSIFICATION + metrics.BINARY

    positive: str = ""

    def annotated(self, rows: list[Row]) -> list[Row]:
        return [row | {"positive": self.positive} for row in rows]

    def _has_both(self, rows: list[Row]) -> bool:
        return {row["label"] for row in rows} == set(self.classes)

    def scores(self, rows: list[Row]) -> dict[str, Any]:
        if not self._has_both(rows):
            return super().scores(rows)
        own = metrics.scores(self.annotated(rows), *metrics.BINARY)
        return super().scores(rows) | own | {"positive": self.positive}

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        super().draw(rows, report)
        if self._has_both(rows):
            curve = ranking.curve(*metrics.positive_probabilities(self.annotated(rows)))
            figures.ranking_curves({self.positive: curve}, report)

    def columns_to_decide(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {self.positive: labels == self.classes.index(self.positive)}


class MultiLabel(Problem):
    name, metrics = "multi-label classification", multi_label.METRICS

    def scores(self, rows: list[Row]) -> dict[str, Any]:
        classes = list(dict.fromkeys([*self.classes, *multi_label.classes_in(rows)]))
        results = multi_label.Results.of_rows(rows, classes)
        return (
            results.scores()
            | metrics.scores(rows, "loss")
            | {"per_class": results.per_label(classes)}
        )

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        truth, probabilities = self.arrays(rows)
        commonest = np.argsort(-truth.sum(0), kind="stable")[: figures.MAX_CURVES]
        curves = {
            self.classes[n]: ranking.curve(probabilities[:, n], truth[:, n] > 0) for n in commonest
        }
        figures.ranking_curves(curves, report)

    def arrays(self, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
        results = multi_label.Results.of_rows(rows, self.classes)
        return results.truth.astype(int), results.probabilities

    def columns_to_decide(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.classes, labels.T > 0, strict=True))


def problem_of(sizes: Mapping[str, int], is_multi_label: bool, positive: str | None) -> Problem:
    """`sizes` counts the training samples of each class, in the classes' order."""
    if is_multi_label:
        return MultiLabel(list(sizes))
    if len(sizes) == 2:
        return Binary(list(sizes), ranking.positive_class(sizes, positive))
    return MultiClass(list(sizes)) if sizes else Regression()


def thresholds_for(
    problem: Problem,
    labels: np.ndarray,
    probabilities: np.ndarray,
    precision: float | None,
    recall: float | None,
) -> tuple[dict[str, float], list[str]]:
    """The threshold of each class that has one, and the classes that miss the goal."""
    chosen, missed = {}, []
    for name, is_positive in problem.columns_to_decide(labels).items():
        own = probabilities[:, problem.classes.index(name)]
        chosen[name], is_reached = ranking.threshold(own, is_positive, precision, recall)
        if not is_reached:
            missed.append(name)
    return chosen, missed
