"""Cross-validation for `audit`, which predicts each sample with a model fitted to the others."""

# ruff: noqa: PLC0415 (tables need no torch)

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trainway.core.errors import BadInput
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec

FOLDS, TRAINING_FOLDS = 5, 3  # the second where each takes a training run


def predict_out_of_fold(
    draws: np.ndarray, count: int, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return each sample's out-of-fold prediction, over `count` folds.

    `predict` fits to its first samples, and returns rows for its second. Samples with equal `draws`
    share a fold.
    """
    distinct, ranks = np.unique(draws, return_inverse=True)
    if len(distinct) < 2 * count:
        raise BadInput(
            f"An audit needs at least {2 * count} different samples or groups.",
            code="audit.too_few_samples",
        )
    folds = [np.flatnonzero(ranks % count == number) for number in range(count)]
    rows = [predict(np.setdiff1d(np.arange(len(draws)), fold), fold) for fold in folds]
    return np.concatenate(rows)[np.argsort(np.concatenate(folds))]


def retrain_per_fold(
    spec: Spec, inputs: dict[str, Path], draws: np.ndarray
) -> tuple[np.ndarray, str]:
    """Cross-validate by training the spec's model once for each fold, in this process.

    Returns:
        The out-of-fold probabilities, and a sentence on the method.
    """
    import torch

    from training.engine.loop import Trainer
    from training.engine.report import Report
    from training.engine.task import load_task
    from trainway.distributed.history.history import History
    from trainway.distributed.world import setup

    plain: Tree = {"early_stopping": None, "threshold": None, "ema": None, "metrics": {}}
    plain |= {"callbacks": [], "strategy": "ddp", "batch_size_per_process": None}
    train = spec.train.model_copy(update=plain | {"checkpoint_steps": 10**9})
    world = setup(train.seed)

    def predict(fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
        task: Any = load_task(spec.model_copy(update={"train": train}), inputs)
        task.train_samples, task.validation_split = fitted, None
        trainer = Trainer(task, train, world, torch.get_num_threads())
        with tempfile.TemporaryDirectory() as folder:
            trainer.fit(Report(History([], folder=folder, report=False)), Path(folder))
        task.validation_split, task.validation_samples, task.keeps_scores = (
            "val",
            scored,
            True,
        )
        return trainer.validate()[1]["probabilities"]

    method = f"Each was judged by one of {TRAINING_FOLDS} models that were trained without it."
    return predict_out_of_fold(draws, TRAINING_FOLDS, predict), method
