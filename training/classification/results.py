"""Turning any classifier's output for one sample into a row of evaluation results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trainway.core.errors import TrainwayError
from trainway.evaluation.rows import Row
from trainway.models.inference.decisions import Decider

# The loss for a class that an older model does not know.
UNKNOWN_CLASS_LOSS = -math.log(1e-12)


def decider_of(model: Any) -> Decider:
    """Return the model's rule for turning probabilities into labels.

    A model that release 0.1 packaged has none, and takes the likeliest class.
    """
    return getattr(model, "decider", None) or Decider({"classes": model.classes})


def classification_row(
    id: str, label: str | list[str], log_probabilities: np.ndarray, decider: Decider
) -> Row:
    """Build one sample's result row, with its prediction, loss and probabilities by class.

    For multi-label data, `label` is a list.
    """
    if not np.isfinite(log_probabilities).all():
        raise TrainwayError(
            "The model's outputs are non-finite.",
            "Train with a lower train.lr.",
            code="model.non_finite_outputs",
        )
    classes, probabilities = decider.classes, np.exp(log_probabilities)
    if isinstance(label, list):
        return _multi_label_row(id, label, probabilities, decider)
    best = np.argsort(-log_probabilities, kind="stable")[:5].tolist()
    if label not in classes:  # other data may spell it otherwise
        classes = [
            label if _normalize_label(name) == _normalize_label(label) else name for name in classes
        ]
    known, choice = label in classes, decider.choice(probabilities)
    return {
        "id": id,
        "label": label,
        "prediction": classes[choice],
        "probability": float(probabilities[choice]),
        "loss": float(-log_probabilities[classes.index(label)]) if known else UNKNOWN_CLASS_LOSS,
        "in_top5": known and classes.index(label) in best,
        "probabilities": dict(zip(classes, probabilities.tolist(), strict=True)),
    }


def _multi_label_row(
    id: str, labels: list[str], probabilities: np.ndarray, decider: Decider
) -> Row:
    answer = decider.answer(probabilities)
    known = {_normalize_label(name): name for name in decider.classes}
    labels = [known.get(_normalize_label(label), label) for label in labels]
    by_class = answer["probabilities"] or {}
    likelihoods = [
        by_class.get(c, 0) if c in labels else 1 - by_class[c]
        for c in dict.fromkeys([*by_class, *labels])
    ]
    loss = float(-np.log(np.clip(likelihoods, 1e-12, 1)).mean())
    return {
        "id": id,
        "labels": labels,
        "predicted": answer["labels"] or [],
        "loss": loss,
        "probabilities": by_class,
    }


def _normalize_label(label: str) -> str:
    """Normalise a label, so that `Cat` matches `cat`, and `1.0` matches `1`."""
    return " ".join(label.casefold().split()).removesuffix(".0")
