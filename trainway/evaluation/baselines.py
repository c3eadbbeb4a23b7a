"""The scores of a model that ignores its input.

The constant is the best one for the held-out samples themselves, so no constant does better.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trainway.evaluation import metrics, multi_label
from trainway.evaluation.rows import Row, Scores

# How well the labels agree with the outputs in a given order, and the number of terms in that sum.
Agreement = tuple[Callable[[np.ndarray], float], int]
RARE = 4  # A class is rare if the commonest has more than this many times its samples.
PERMUTATIONS, MIN_PERMUTATIONS, MAX_CELLS_PERMUTED = 1999, 199, 20_000_000


def multi_label_baseline(rows: Sequence[Row]) -> Scores:
    """Score the multi-label baseline, which predicts each label by its frequency."""
    classes = multi_label.classes_in(rows)
    shares = multi_label.multi_hot([row["labels"] for row in rows], classes).mean(0)
    return {
        "predicts": "each label by its frequency",
        "mean_average_precision": float(shares.mean()),
    }


def regression_baseline(labels: list[float]) -> Scores:
    """Score the regression baseline, which predicts the mean."""
    mean = float(np.mean(labels))
    scores = metrics.regression([{"label": label, "prediction": mean} for label in labels])
    return {"predicts": f"the mean, {mean:.6g}"} | scores


def classification_baseline(labels: list[str]) -> Scores:
    """Score the classification baseline, which predicts the commonest class."""
    ranked = Counter(labels).most_common()
    shares = [count / len(labels) for _, count in ranked]
    return {
        "predicts": f"the commonest class, {ranked[0][0]}",
        "accuracy": shares[0],
        "macro_f1": 2 * shares[0] / (1 + shares[0]) / len(shares),
        "loss": _entropy(shares),
        "roc_auc": 0.5,
    }


def has_rare_class(rows: Sequence[Row]) -> bool:
    counts = Counter(row["label"] for row in rows).values()
    return bool(counts) and max(counts) > RARE * min(counts)


def balanced_accuracy(rows: Sequence[Row]) -> tuple[float, float]:
    """Return the mean of the classes' recalls, and that of any constant."""
    counts = Counter(row["label"] for row in rows)
    right = (1 / counts[row["label"]] for row in rows if row["label"] == row["prediction"])
    return math.fsum(right) / len(counts), 1 / len(counts)


def may_be_luck(
    rows: Sequence[Row],
    agreement_of: Callable[[Sequence[Row]], Agreement],
    confidence: float,
    groups: Mapping[str, str],
) -> bool:
    """Tell whether predictions that are dealt to the samples at random would often do as well.

    A group counts once.
    """
    rows = list({groups.get(row["id"]) or (row["id"],): row for row in rows}.values())
    agreement, cells = agreement_of(rows)
    count = max(MIN_PERMUTATIONS, min(PERMUTATIONS, MAX_CELLS_PERMUTED // cells))
    random, observed = np.random.default_rng(0), agreement(np.arange(len(rows)))
    bar = observed - 1e-9 * abs(observed)
    as_good = sum(agreement(random.permutation(len(rows))) >= bar for _ in range(count))
    return as_good > 0 and (1 + as_good) / (1 + count) > 1 - confidence


def agreement_of_tags(rows: Sequence[Row]) -> Agreement:
    """Build the permutation test's statistic for multi-label rows."""
    results = multi_label.Results.of_rows(rows, multi_label.classes_in(rows))
    truth, outputs = results.truth.astype(float), results.probabilities
    return lambda order: float((truth * outputs[order]).sum()), truth.size


def agreement_of_quantities(rows: Sequence[Row]) -> Agreement:
    """Build the permutation test's statistic for regression."""
    labels, outputs = (np.array([row[key] for row in rows]) for key in ("label", "prediction"))
    labels = labels - labels.mean()
    return lambda order: float(labels @ outputs[order]), len(rows)


def agreement_of_classes(metric: str, rows: Sequence[Row]) -> Agreement:
    """Build the permutation test's statistic for classification."""
    labels, outputs = (np.array([row[key] for row in rows]) for key in ("label", "prediction"))
    names, numbers = np.unique(np.concatenate([labels, outputs]), return_inverse=True)
    labels, outputs = numbers.reshape(2, -1)
    if metric in ("roc_auc", "loss") and len(names) == 2 and "probability" in rows[0]:
        confidence = np.array([row["probability"] for row in rows])
        ranks = np.unique(np.where(outputs, confidence, 1 - confidence), return_inverse=True)[1]
        return lambda order: float(labels @ ranks[order]), len(rows)
    weights = 1 / np.bincount(labels)[labels]
    return lambda order: float(weights @ (labels == outputs[order])), len(rows)


def unigram_baseline(tokens: np.ndarray) -> Scores:
    """Score the unigram baseline of a language model."""
    shares = np.unique(tokens, return_counts=True)[1] / len(tokens)
    loss = _entropy(shares.tolist())
    return {
        "predicts": "tokens by their frequency alone",
        "accuracy": float(shares.max()),
        "loss": loss,
        "perplexity": math.exp(loss),
    }


def _entropy(shares: Sequence[float]) -> float:
    return max(0.0, -math.fsum(share * math.log(share) for share in shares))
