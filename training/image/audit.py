"""Out-of-fold probabilities for images."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from training.classification import cross_validation
from training.image import embeddings, network, prepare
from trainway.recipes.image.data.shards import Shards
from trainway.recipes.image.inference import BATCH
from trainway.spec.model import Spec

# A weakly regularised layer on hundreds of features would learn the wrong labels too.
REGULARISATION = 0.01


def cross_validate(
    model: Any, spec: Spec, package: Path, data: Path
) -> tuple[list[str], np.ndarray, str]:
    """Return the samples' ids, their out-of-fold probabilities, and a sentence on the method."""
    shards = Shards(data)
    if not spec.model.pretrained:
        # A file of weights may be an earlier champion's, which has seen these labels.
        fresh = spec.model.model_copy(update={"weights": None, "freeze_backbone": False})
        inputs = {"train": data, "code": package / "code"}
        spec = spec.model_copy(update={"model": fresh})
        return shards.ids(), *cross_validation.retrain_per_fold(spec, inputs, shards.index["draw"])
    features, labels = _embed_with_pretrained(spec, model, shards), shards.labels

    def predict(fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
        if labels.ndim == 1:
            return _fit_linear_probe(features, labels, fitted, scored, len(shards.classes))
        columns = (
            _fit_linear_probe(features, column.astype(int), fitted, scored, 2)
            for column in labels.T
        )
        return np.stack([column[:, 1] for column in columns], 1)

    table = cross_validation.predict_out_of_fold(
        shards.index["draw"], cross_validation.FOLDS, predict
    )
    method = (
        f"Each was judged by a linear layer on the published weights of {spec.model.name}, "
        "which was fitted without it."
    )
    return shards.ids(), table, method


def _embed_with_pretrained(spec: Spec, model: Any, shards: Shards) -> np.ndarray:
    """Embed each image with the pretrained backbone.

    The trained weights have seen the labels, so the backbone goes back to those it started from.
    """
    network.load_backbone(model.network, prepare.download_pretrained(spec.model)[0])
    batches = (
        range(start, min(start + BATCH, len(shards))) for start in range(0, len(shards), BATCH)
    )
    prepared = ([model.prepare(shards.image(number)) for number in batch] for batch in batches)
    return np.concatenate([embeddings.embed(model, batch) for batch in prepared])


def _fit_linear_probe(
    features: np.ndarray, labels: np.ndarray, fitted: np.ndarray, scored: np.ndarray, classes: int
) -> np.ndarray:
    """Fit a linear probe to the `fitted` samples, and return its probabilities for the `scored` ones."""
    table, present = np.zeros((len(scored), classes)), np.unique(labels[fitted])
    if len(present) == 1:
        table[:, present] = 1
        return table
    layer = make_pipeline(StandardScaler(), LogisticRegression(C=REGULARISATION, max_iter=500))
    table[:, present] = layer.fit(features[fitted], labels[fitted]).predict_proba(features[scored])
    return table
