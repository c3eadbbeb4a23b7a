"""Choosing the samples that are scored after each epoch, and collecting their scores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from training.engine.task import MicroBatch
from trainway.core.errors import BadInput
from trainway.distributed.world import World
from trainway.spec.model import EarlyStopping, Train

BatchScores = torch.Tensor | np.ndarray | list[Any]  # with a row or an item for each sample


def choose_validation(
    index: np.ndarray, settings: Train, strata: np.ndarray
) -> tuple[np.ndarray, str | None, np.ndarray]:
    """Return the samples to train on, and the name and samples of the split to validate on.

    The index holds `val` only if training may see it. When early stopping or a threshold has no
    other validation data, `tune` is taken from each class of `train`, with identical samples kept together.
    """
    rule = settings.early_stopping or (EarlyStopping() if settings.threshold else None)
    train = np.flatnonzero(index["split"] == b"train")
    val = np.flatnonzero(index["split"] == b"val")
    if len(val) or not rule:
        return train, "val" if len(val) else None, val
    chosen = []
    for stratum in np.unique(strata[train]):
        draws = np.unique(index["draw"][train[strata[train] == stratum]])
        chosen.append(draws[: min(max(1, round(len(draws) * rule.fraction)), len(draws) - 1)])
    carved = np.isin(index["draw"][train], np.concatenate(chosen))
    if carved.all() or not carved.any():
        raise BadInput(
            "There are too few training samples to set some aside for validation.",
            "Add samples, or do without train.early_stopping and train.threshold.",
            code="training.too_few_samples",
        )
    return train[~carved], "tune", train[carved]


class SampleScores:
    """Collects a recipe's scores for each validation sample, from all ranks."""

    def __init__(self) -> None:
        self._parts: list[dict[str, np.ndarray]] = []

    def add(self, micro_batch: MicroBatch, scores: Mapping[str, BatchScores]) -> None:
        """Keep a micro-batch's scores, without those of its padding."""
        if scores:
            is_real = micro_batch.counts > 0
            part = {name: as_array(values)[is_real] for name, values in scores.items()}
            self._parts.append(part | {"": micro_batch.samples[is_real]})

    def gather(self, world: World) -> dict[str, np.ndarray]:
        """Gather all ranks' scores, with each sample once and in order."""
        if not self._parts:
            return {}
        parts = [part for of_rank in world.all_gather(self._parts) for part in of_rank]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.unique(joined.pop(""), return_index=True)[1]
        return {name: values[order] for name, values in joined.items()}


def as_array(values: BatchScores) -> np.ndarray:
    """Convert a batch's scores to an array on the host.

    A list becomes a one-dimensional array of objects, whatever the shapes of its items, which may
    be anything that can be pickled. Tensors within them become arrays.
    """
    if isinstance(values, list):
        items = (tree_map_only(torch.Tensor, as_array, item) for item in values)
        return np.fromiter(items, object, len(values))
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).cpu().numpy()
