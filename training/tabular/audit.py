"""Out-of-fold probabilities for tables."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from training.classification import cross_validation
from training.tabular import estimators
from training.tabular.rows import Rows
from trainway.recipes.tabular.inference import outputs_of
from trainway.spec.model import Spec


def cross_validate(
    model: Any, spec: Spec, package: Path, data: Path
) -> tuple[list[str], np.ndarray, str]:
    """Return the samples' ids, their out-of-fold probabilities, and a sentence on the method."""
    rows, seed = Rows(data), spec.train.seed
    labels = np.array([rows.classes.index(label) for label in rows.column("label")])

    def predict(fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
        estimator = estimators.build(
            spec.model.name, spec.model.args, True, seed, 1, str(package / "code")
        )
        tidied = rows.tidied(fitted)
        encoder = estimators.encoder_for(estimator, rows.features, tidied, seed, False)
        present, numbers = np.unique(labels[fitted], return_inverse=True)
        estimator.fit(encoder.transform(tidied), numbers)
        table = np.zeros((len(scored), len(rows.classes)))
        table[:, present] = outputs_of(encoder, estimator, rows.tidied(scored), len(present))
        return table

    groups = rows.column("group")
    table = cross_validation.predict_out_of_fold(
        groups if groups[0] else rows.column("draw"), cross_validation.FOLDS, predict
    )
    method = f"Each was judged by one of {cross_validation.FOLDS} estimators that were fitted without it."
    return rows.column("id").tolist(), table, method
