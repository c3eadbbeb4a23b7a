"""Scores from per-sample results.

Each metric is written once, with a weight for each sample, so that a bootstrap resamples cheaply.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trainway.evaluation import ranking
from trainway.evaluation.metric_names import lower_is_better
from trainway.evaluation.rows import Row, Scores

CALIBRATION_BINS = 15

Scorer = Callable[[np.ndarray], float]  # from a weight for each row


def lead(metric: str, score: float, other: float, direction: str = "auto") -> float:
    """Return how much better `score` is than `other`."""
    return other - score if lower_is_better(metric, direction) else score - other


def confusion(rows: Sequence[Row], classes: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the classes' names and the confusion matrix, with true classes in rows.

    An older model may predict further classes.
    """
    seen = {row[key] for row in rows for key in ("label", "prediction")}
    names = [*classes, *sorted(seen - set(classes))]
    number = {name: index for index, name in enumerate(names)}
    table = np.zeros((len(names), len(names)), np.int64)
    np.add.at(
        table, ([number[r["label"]] for r in rows], [number[r["prediction"]] for r in rows]), 1
    )
    return names, table


CLASSIFICATION = ("accuracy", "top5_accuracy", "macro_f1", "calibration_error", "loss")
BINARY = ("roc_auc", "average_precision", "precision", "recall", "f1")
REGRESSION = ("r2", "rmse", "mae", "loss")


def scores(rows: Sequence[Row], *metrics: str) -> Scores:
    """Compute these metrics of classification, with each row counted once."""
    return {metric: classification_scorer(rows, metric)(np.ones(len(rows))) for metric in metrics}


def classification(rows: Sequence[Row], classes: Sequence[str]) -> Scores:
    """Compute every metric of multi-class classification."""
    return agreement(rows, classes) | scores(rows, "top5_accuracy", "calibration_error", "loss")


def agreement(rows: Sequence[Row], classes: Sequence[str]) -> Scores:
    """Compute the scores that need only each sample's label and prediction."""
    names, table = confusion(rows, classes)
    hits, actual, predicted = table.diagonal(), table.sum(1), table.sum(0)
    precision, recall = hits / predicted.clip(1), hits / actual.clip(1)
    f1 = _f1(hits, actual + predicted)
    per_class = {
        name: {"precision": float(p), "recall": float(r), "f1": float(f), "samples": int(n)}
        for name, p, r, f, n in zip(names, precision, recall, f1, actual, strict=True)
    }
    return scores(rows, "accuracy", "macro_f1") | {"per_class": per_class}


def regression(rows: Sequence[Row]) -> Scores:
    """Compute every metric of regression."""
    scorers = _regression_scorers(_column(rows, "label"), _column(rows, "prediction"))
    return {metric: scorers[metric](np.ones(len(rows))) for metric in REGRESSION}


def mean_loss(rows: Sequence[Row]) -> Scorer:
    """Build the scorer of the rows' `loss`."""
    return _mean(_column(rows, "loss"))


def regression_scorer(rows: Sequence[Row], metric: str) -> Scorer:
    """Build a function from the rows' weights to a metric of regression.

    Raises:
        KeyError: If there is no such metric.
    """
    return _regression_scorers(_column(rows, "label"), _column(rows, "prediction"))[metric]


def classification_scorer(rows: Sequence[Row], metric: str) -> Scorer:
    """Build a function from the rows' weights to a metric of classification.

    Raises:
        KeyError: If the metric does not follow from these rows.
    """
    if metric in ("loss", "top5_accuracy"):
        return _mean(_column(rows, "loss" if metric == "loss" else "in_top5"))
    labels, predictions = _column(rows, "label"), _column(rows, "prediction")
    if metric == "accuracy":
        return _mean(labels == predictions)
    if metric == "macro_f1":
        return _macro_f1(labels, predictions)
    confidence = _column(rows, "probability")
    if metric == "calibration_error":
        return _calibration_error(confidence, labels == predictions)
    if metric == "roc_auc":
        positive = max(labels.tolist())  # Either class gives the same area.
        probability = np.where(predictions == positive, confidence, 1 - confidence)
        return _roc_auc(probability, labels == positive)
    if metric in BINARY:
        return _of_positive_class(rows, metric)
    raise KeyError(metric)


def positive_probabilities(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Return each binary row's probability of its `positive` class, and whether that is its label."""
    positive, confidence = rows[0]["positive"], _column(rows, "probability")
    is_chosen = _column(rows, "prediction") == positive
    return np.where(is_chosen, confidence, 1 - confidence), _column(rows, "label") == positive


def _of_positive_class(rows: Sequence[Row], metric: str) -> Scorer:
    probability, actual = positive_probabilities(rows)
    if metric == "average_precision":
        return ranking.average_precision(probability, actual)
    chosen = _column(rows, "prediction") == rows[0]["positive"]
    whole = {"precision": chosen, "recall": actual, "f1": (chosen.astype(int) + actual) / 2}[metric]
    return lambda weights: float(weights @ (chosen & actual) / max(weights @ whole, 1e-12))


def _column(rows: Sequence[Mapping[str, object]], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows])


def _mean(values: np.ndarray) -> Scorer:
    return lambda weights: float((weights * values).sum() / weights.sum())


def _regression_scorers(labels: np.ndarray, predictions: np.ndarray) -> dict[str, Scorer]:
    errors = predictions.astype(float) - labels
    squared_error = _mean(errors**2)

    def r2(weights: np.ndarray) -> float:
        loss = squared_error(weights)
        variance = _mean((labels - _mean(labels)(weights)) ** 2)(weights)
        return 1 - loss / variance if variance else float(loss == 0)

    return {
        "r2": r2,
        "rmse": lambda weights: squared_error(weights) ** 0.5,
        "mae": _mean(np.abs(errors)),
        "loss": squared_error,
    }


def _f1(hits: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
    """Compute each class's F1. `occurrences` counts the labels and the predictions together."""
    return 2 * hits / np.where(occurrences > 0, occurrences, 1)


def _macro_f1(labels: np.ndarray, predictions: np.ndarray) -> Scorer:
    names, numbers = np.unique(np.concatenate([labels, predictions]), return_inverse=True)
    actual, predicted = numbers.reshape(2, -1)

    def score(weights: np.ndarray) -> float:
        hits = np.bincount(actual, weights * (actual == predicted), len(names))
        occurrences = np.bincount(numbers, np.concatenate([weights, weights]), len(names))
        return float(_f1(hits, occurrences)[occurrences > 0].mean())

    return score


def _calibration_error(confidence: np.ndarray, correct: np.ndarray) -> Scorer:
    """Build the scorer of the expected calibration error, with bins of equal width."""
    bins = (confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    residuals = correct - confidence
    return lambda weights: float(
        np.abs(np.bincount(bins, weights * residuals)).sum() / weights.sum()
    )


def _roc_auc(probability: np.ndarray, is_positive: np.ndarray) -> Scorer:
    """Build the scorer of the ROC AUC, in which ties count as halves."""
    ranks = np.unique(probability, return_inverse=True)[1]

    def score(weights: np.ndarray) -> float:
        positives = np.bincount(ranks, weights * is_positive)
        negatives = np.bincount(ranks, weights * ~is_positive)
        pairs = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else 0.5

    return score
