"""The kinds of problem, each with the metrics, baseline and figures of its per-sample results.

A recipe says which problem its rows belong to. Nothing guesses that from a row.
"""

# ruff: noqa: PLC0415 (matplotlib is slow to import, and a job may lack it)

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from trainway.evaluation import baselines, metrics, multi_label, ranking
from trainway.evaluation.metrics import Scorer
from trainway.evaluation.rows import Row, Scores

MISSED_THRESHOLD = "no threshold reaches train.threshold"  # begins the job's warning


View = Literal["classes", "labels", "numbers", "tokens", "images", "other"]


@dataclass(frozen=True)
class Problem:
    """A kind of problem, which scores rows with an `id` and a `loss`.

    A subclass adds the metrics of its own rows.
    """

    name: ClassVar[str] = "a problem with only a loss"
    metrics: ClassVar[tuple[str, ...]] = ("loss",)  # The first is the usual one.
    directions: ClassVar[Mapping[str, str]] = {}  # `higher` or `lower`, where a name leaves it open
    shares: ClassVar[tuple[str, ...]] = ()  # the metrics that run from 0 to 1
    view: ClassVar[View] = "other"  # how the web app shows the rows

    classes: Sequence[str] = ()

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        """Build a function from a weight for each row to the metric, which a bootstrap calls often.

        Raises:
            KeyError: If the metric does not follow from these rows.
        """
        if metric != "loss":
            raise KeyError(metric)
        return metrics.mean_loss(rows)

    def scores(self, rows: list[Row]) -> Scores:
        """Compute every metric, with each row counted once."""
        return {metric: self.scorer(rows, metric)(np.ones(len(rows))) for metric in self.metrics}

    def annotated(self, rows: list[Row]) -> list[Row]:
        """Return the rows with any further keys that `scorer` needs."""
        return rows

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        """Name a metric that is a mean over samples, and give each row's value, for the slices."""
        return "loss", np.array([row["loss"] for row in rows], float)

    def pairing_key(self, row: Row) -> object:
        """Return what two models' rows must share to be compared in a paired test."""
        return row["id"]

    def hits(self, rows: Sequence[Row], metric: str) -> np.ndarray | None:
        """Tell of each row whether it is right, if the metric is the share of such rows."""
        return None

    def baseline(self, rows: Sequence[Row]) -> Scores | None:
        """Score the best model that ignores its input, if the rows show what that is."""
        return None

    def balanced_accuracy(self, rows: Sequence[Row]) -> tuple[float, float] | None:
        """Return the balanced accuracy of the rows and of any constant, if a class is rare."""
        return None

    def may_be_luck(
        self, rows: Sequence[Row], metric: str, confidence: float, groups: Mapping[str, str]
    ) -> bool:
        """Tell whether the rows may beat the baseline by chance alone."""
        return False

    def agreement(self, before: Sequence[Row], after: Sequence[Row]) -> float:
        """Return the share of a model's predictions that its export repeats."""
        raise NotImplementedError

    def restore(self, row: Row) -> Row:
        """Give a row that was read back from `predictions.csv` its types and its `loss` again."""
        return row

    def draw(self, rows: list[Row], report: Path) -> None:
        """Write figures of the rows into the run's report."""


class Supervised(Problem):
    """A problem with a label for each sample, on which users' metrics and thresholds work."""

    prediction_key: ClassVar[Literal["prediction", "predicted"]] = "prediction"

    def agreement(self, before: Sequence[Row], after: Sequence[Row]) -> float:
        key = self.prediction_key
        return float(
            np.mean([old[key] == new[key] for old, new in zip(before, after, strict=True)])
        )

    def arrays(self, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and the probabilities that a user's metric is given."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        table = [[row["probabilities"].get(name, 0) for name in self.classes] for row in rows]
        return np.array([numbers[row["label"]] for row in rows]), np.array(table, float)

    def columns_to_decide(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Return, for each class that can have a threshold, which of these samples have it."""
        return {}


class Regression(Supervised):
    """The problem of predicting a quantity."""

    name, metrics, view = "regression", metrics.REGRESSION, "numbers"

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        return metrics.regression_scorer(rows, metric)

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        return "mae", np.array([abs(row["prediction"] - row["label"]) for row in rows])

    def baseline(self, rows: Sequence[Row]) -> Scores:
        return baselines.regression_baseline([row["label"] for row in rows])

    def may_be_luck(
        self, rows: Sequence[Row], metric: str, confidence: float, groups: Mapping[str, str]
    ) -> bool:
        if all(row["label"] == row["prediction"] for row in rows):
            return False
        return baselines.may_be_luck(rows, baselines.agreement_of_quantities, confidence, groups)

    def restore(self, row: Row) -> Row:
        label, prediction = float(row["label"]), float(row["prediction"])
        return row | {"label": label, "prediction": prediction, "loss": (prediction - label) ** 2}

    def scores(self, rows: list[Row]) -> Scores:
        return metrics.regression(rows)

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        figures.draw_predicted_against_true(rows, report / "predicted-against-true.png")

    def arrays(self, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
        return np.array([row["label"] for row in rows]), np.array(
            [row["prediction"] for row in rows]
        )


class MultiClass(Supervised):
    """The problem of predicting one class of several."""

    name, view = "classification", "classes"
    metrics: ClassVar[tuple[str, ...]] = metrics.CLASSIFICATION

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        return metrics.classification_scorer(rows, metric)

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        return "accuracy", np.array([row["label"] == row["prediction"] for row in rows], float)

    def hits(self, rows: Sequence[Row], metric: str) -> np.ndarray | None:
        return self.per_sample(rows)[1].astype(int) if metric == "accuracy" else None

    def baseline(self, rows: Sequence[Row]) -> Scores:
        return baselines.classification_baseline([row["label"] for row in rows])

    def balanced_accuracy(self, rows: Sequence[Row]) -> tuple[float, float] | None:
        return baselines.balanced_accuracy(rows) if baselines.has_rare_class(rows) else None

    def may_be_luck(
        self, rows: Sequence[Row], metric: str, confidence: float, groups: Mapping[str, str]
    ) -> bool:
        if self.per_sample(rows)[1].all():  # No mistake is believed, however few the samples.
            return False
        agreement = partial(baselines.agreement_of_classes, metric)
        return baselines.may_be_luck(rows, agreement, confidence, groups)

    def scores(self, rows: list[Row]) -> Scores:
        return metrics.classification(rows, self.classes)

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        figures.draw_confusion_matrix(rows, self.classes, report / "confusion-matrix.png")


@dataclass(frozen=True)
class Binary(MultiClass):
    """The problem of predicting one class of two, of which one is `positive`."""

    name, metrics = "binary classification", metrics.CLASSIFICATION + metrics.BINARY

    positive: str = ""

    def annotated(self, rows: list[Row]) -> list[Row]:
        return [row | {"positive": self.positive} for row in rows]

    def _has_both(self, rows: list[Row]) -> bool:
        return {row["label"] for row in rows} == set(self.classes)

    def scores(self, rows: list[Row]) -> Scores:
        if not self._has_both(rows):
            return super().scores(rows)
        binary = metrics.scores(self.annotated(rows), *metrics.BINARY)
        return super().scores(rows) | binary | {"positive": self.positive}

    def draw(self, rows: list[Row], report: Path) -> None:
        from trainway.evaluation import figures

        super().draw(rows, report)
        if self._has_both(rows):
            curve = ranking.curve(*metrics.positive_probabilities(self.annotated(rows)))
            figures.draw_ranking_curves({self.positive: curve}, report)

    def columns_to_decide(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {self.positive: labels == self.classes.index(self.positive)}


class MultiLabel(Supervised):
    """The problem of predicting any number of labels."""

    name, metrics, view = "multi-label classification", multi_label.METRICS, "labels"
    prediction_key = "predicted"

    def scorer(self, rows: Sequence[Row], metric: str) -> Scorer:
        return metrics.mean_loss(rows) if metric == "loss" else multi_label.scorer(rows, metric)

    def per_sample(self, rows: Sequence[Row]) -> tuple[str, np.ndarray]:
        pairs = [(set(row["labels"]), set(row["predicted"])) for row in rows]
        return "f1", np.array(
            [2 * len(a & b) / (len(a) + len(b)) if a | b else 1 for a, b in pairs]
        )

    def baseline(self, rows: Sequence[Row]) -> Scores:
        return baselines.multi_label_baseline(rows)

    def may_be_luck(
        self, rows: Sequence[Row], metric: str, confidence: float, groups: Mapping[str, str]
    ) -> bool:
        return baselines.may_be_luck(rows, baselines.agreement_of_tags, confidence, groups)

    def restore(self, row: Row) -> Row:
        def listed(cell: object) -> list[str]:
            return str(cell).split("|") if cell else []

        return row | {"labels": listed(row["labels"]), "predicted": listed(row["predicted"])}

    def scores(self, rows: list[Row]) -> Scores:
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
        figures.draw_ranking_curves(curves, report)

    def arrays(self, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
        results = multi_label.Results.of_rows(rows, self.classes)
        return results.truth.astype(int), results.probabilities

    def columns_to_decide(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.classes, labels.T > 0, strict=True))


def problem_of(sizes: Mapping[str, int], is_multi_label: bool, positive: str | None) -> Supervised:
    """Choose the problem that suits a dataset's classes.

    `sizes` counts the training samples of each class, in the classes' order.
    """
    if is_multi_label:
        return MultiLabel(list(sizes))
    if len(sizes) == 2:
        return Binary(list(sizes), ranking.positive_class(sizes, positive))
    return MultiClass(list(sizes)) if sizes else Regression()


def choose_thresholds(
    problem: Supervised,
    labels: np.ndarray,
    probabilities: np.ndarray,
    precision: float | None,
    recall: float | None,
) -> tuple[dict[str, float], list[str]]:
    """Choose each class's decision threshold, and list the classes that miss the goal."""
    chosen, missed = {}, []
    for name, is_positive in problem.columns_to_decide(labels).items():
        of_class = probabilities[:, problem.classes.index(name)]
        chosen[name], is_reached = ranking.choose_threshold(
            of_class, is_positive, precision, recall
        )
        if not is_reached:
            missed.append(name)
    return chosen, missed
