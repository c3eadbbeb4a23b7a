"""Out-of-fold probabilities for texts."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from training.classification import cross_validation
from training.language import prepare, tokens
from trainway.core.files import read_json
from trainway.spec.model import Spec


def cross_validate(
    model: Any, spec: Spec, package: Path, data: Path
) -> tuple[list[str], np.ndarray, str]:
    """Return the samples' ids, their out-of-fold probabilities, and a sentence on the method."""
    about, documents = read_json(data / "texts.json"), list(tokens.read_documents(data))
    with tempfile.TemporaryDirectory() as start, tempfile.TemporaryDirectory() as packed:
        settings, classes = spec.model.model_dump(mode="json"), about["classes"]
        prepare.write_initial_model(
            settings, classes, model.length, spec.train.seed, start, about.get("task")
        )
        prepare.tokenize(start, str(data), classes, model.length, packed)
        inputs = {"start": Path(start), "train": Path(packed), "code": package / "code"}
        draws = np.array([document["draw"] for document in documents])
        table, method = cross_validation.retrain_per_fold(spec, inputs, draws)
    return [document["id"] for document in documents], table, method
