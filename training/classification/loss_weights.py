"""How much each class counts in the loss."""

from __future__ import annotations

import numpy as np

from trainway.spec.model import Train


def class_weights(train: Train, classes: list[str], labels: np.ndarray) -> np.ndarray:
    """Return each class's weight in the loss, as `train.class_weights` sets it."""
    if train.class_weights == "balanced":
        sizes = np.bincount(labels, minlength=len(classes))
        return (sizes.mean() / sizes.clip(1)).astype(np.float32)
    named = train.class_weights if isinstance(train.class_weights, dict) else {}
    return np.array([named.get(label, 1) for label in classes], np.float32)
