"""Permutation importance, at a cost that hardly grows with the number of columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas
import scipy.sparse
from threadpoolctl import threadpool_limits

from trainway.recipes.tabular.inference import Estimator, encode, predict_encoded

SHUFFLES = 3
MAX_GROUPS = 400  # that are shuffled at first; a table with no more columns has one for each
GROUPS_KEPT, PARTS = 50, 4


def permutation_importance(
    model: Estimator, tidied: pandas.DataFrame, labels: np.ndarray
) -> dict[str, float]:
    """Return how much the loss grows when each column is shuffled.

    A wide table's columns are shuffled in groups. Those that move the predictions most are divided
    until single columns remain, and only these are returned.
    """
    # Threads wait for each other at every tree, which on a busy machine takes twenty times as long.
    with threadpool_limits(1):
        return _measure(model, tidied, labels)


def _measure(model: Estimator, tidied: pandas.DataFrame, labels: np.ndarray) -> dict[str, float]:
    encoded, owners = encode(model.encoder, tidied), _owners(model.encoder)
    random = np.random.default_rng(0)
    orders = np.concatenate([random.permutation(len(tidied)) for _ in range(SHUFFLES)])
    right = labels[:, None] == np.array(model.classes, object)
    repeated = encoded[np.tile(np.arange(len(tidied)), SHUFFLES)]

    def outputs(matrix: Any) -> np.ndarray:
        found = predict_encoded(model.estimator, matrix, len(model.classes))
        return found.reshape(matrix.shape[0] // len(tidied), len(tidied), -1)

    def shuffled(group: range, shuffles: int) -> np.ndarray:
        chosen, size = (owners >= group.start) & (owners < group.stop), shuffles * len(tidied)
        if scipy.sparse.issparse(encoded):
            kept, moved = (scipy.sparse.diags(mask.astype(float)) for mask in (~chosen, chosen))
            return outputs(repeated[:size] @ kept + encoded[orders[:size]] @ moved)
        before = repeated[:size, chosen]
        repeated[:size, chosen] = before[orders[:size]]
        found = outputs(repeated[:size])
        repeated[:size, chosen] = before
        return found

    def loss(found: np.ndarray) -> float:
        if model.classes:
            return float(-np.log((found * right).sum(2).clip(1e-12)).mean())
        return float(((found[..., 0] - labels) ** 2).mean())

    usual, names, size = outputs(encoded), list(model.features), 1
    while len(names) > MAX_GROUPS * size:
        size *= PARTS
    groups = _divide([range(len(names))], size)
    while size > 1:
        # Not by the loss, in which one column's gain could hide another's harm.
        groups.sort(key=lambda group: -((shuffled(group, 1) - usual) ** 2).sum())
        size //= PARTS
        groups = _divide(groups[:GROUPS_KEPT], size)
    return {names[group.start]: loss(shuffled(group, SHUFFLES)) - loss(usual) for group in groups}


def _divide(groups: list[range], size: int) -> list[range]:
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]


def _owners(encoder: Any) -> np.ndarray:
    """Return, for each column of the encoded matrix, the number of the feature that it comes from."""
    owners: list[int] = []
    for name, part, columns in encoder.transformers_:
        place = encoder.output_indices_[name]
        if place.start == place.stop:
            continue
        if name == "numbers":
            owners += map(int, columns)
            if hasattr(part, "steps"):  # Its imputer adds a flag for each column that had gaps.
                owners += (int(columns[number]) for number in part[0].indicator_.features_)
        elif name == "categories":
            counts = zip(columns, part.categories_, part.infrequent_categories_, strict=True)
            for column, known, rare in counts:
                owners += [int(column)] * (len(known) - (0 if rare is None else len(rare) - 1))
        else:
            owners += [int(columns)] * (place.stop - place.start)
    return np.array(owners)
