"""Calling a custom recipe's `collate`, `loss` and `scores`, and checking what they return."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from training.engine.plugins import check_sample_losses
from training.engine.validation import BatchScores, as_array
from trainway.core.errors import BadInput
from trainway.distributed.checkpoints.sampler import load_seeded
from trainway.distributed.recipe import Recipe

COLLATE_SEEDS = 2**48  # above any sample's number, so that `collate` repeats no sample's draws


def overrides(recipe: Recipe, method: str) -> bool:
    """Tell whether a recipe replaces a method of `Recipe`, in its class or with an attribute."""
    return getattr(getattr(recipe, method), "__func__", None) is not getattr(Recipe, method)


def collate(recipe: Recipe, samples: list[Any], first: int, seed: int, epoch: int) -> Any:
    """Collate samples into inputs and targets.

    Random draws follow from the seed, the epoch and `first`, which is the first sample's number.
    """
    if not (overrides(recipe, "collate") or _is_pair(samples[0])):
        raise BadInput(
            "Each item of its dataset must be a pair of inputs and targets.",
            "For other items, add a method collate(samples) that returns such a pair.",
            code="plugin.bad_sample",
        )
    (batch,) = load_seeded(
        lambda _: recipe.collate(samples), [COLLATE_SEEDS + int(first)], seed, epoch
    )
    if not _is_pair(batch):
        raise BadInput(
            f"Its method collate must return a pair of inputs and targets, and gives {_describe(batch)}.",
            "The targets may be None, if the inputs hold them.",
            code="plugin.bad_batch",
        )
    return batch


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def sample_losses(recipe: Recipe, outputs: Any, targets: Any, count: int) -> torch.Tensor:
    """Compute the recipe's loss for each of `count` samples."""
    advice = "If the model computes its own loss, leave out the method loss."
    return check_sample_losses(recipe.loss(outputs, targets), count, advice)


def model_loss(outputs: Any, is_required: bool) -> torch.Tensor | None:
    """Find the batch's mean loss in the outputs of a model that computes its own.

    That is a scalar tensor, one under the key or attribute `loss`, or the sum of a dictionary of them.

    Raises:
        BadInput: If there is none, and it `is_required`.
    """
    if not isinstance(outputs, Mapping):
        parts = [getattr(outputs, "loss", outputs)]
    else:
        parts = [outputs["loss"]] if "loss" in outputs else list(outputs.values())
    if parts and all(torch.is_tensor(part) and not part.ndim for part in parts):
        return sum((part.float() for part in parts[1:]), parts[0].float())
    if is_required:
        raise BadInput(
            f"It has no method loss, and its model returns no loss but {_describe(outputs)}.",
            "Add the method. Or give the model its targets in call_model, and have it return the "
            "batch's mean loss, or a dictionary of such losses.",
            code="plugin.no_loss",
        )
    return None


def scores(recipe: Recipe, outputs: Any, targets: Any, count: int) -> dict[str, BatchScores]:
    """Score a batch of `count` samples. The items of a list get only types that a row can store."""
    found: dict[str, BatchScores] = {}
    for name, values in recipe.scores(outputs, targets).items():
        if isinstance(values, list | tuple) and len(values) == count:
            found[name] = [_storable(name, item) for item in values]
        elif torch.is_tensor(values) and values.shape[:1] == (count,):
            found[name] = values
        else:
            raise BadInput(
                f"Its score {name} must be a tensor with a row for each sample, or a list with an "
                f"item for each. For a batch of {count} it is {_describe(values)}.",
                code="plugin.bad_score",
            )
    return found


def _storable(name: str, item: Any) -> Any:
    if torch.is_tensor(item):
        item = as_array(item.detach())
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufU":
        return np.array(item) if item.ndim else item.item()
    if isinstance(item, Mapping) and all(isinstance(key, str) for key in item):
        return {key: _storable(name, part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return [_storable(name, part) for part in item]
    if item is None or isinstance(item, str | int | float):
        return item
    raise BadInput(
        f"Its score {name} holds {_describe(item)}, which cannot be stored.",
        "Use tensors, arrays, numbers and texts, in lists and in dictionaries whose keys are texts.",
        code="plugin.bad_score",
    )


def _describe(value: Any) -> str:
    kind = type(value).__name__
    if hasattr(value, "shape"):
        return f"a value of type {kind} and shape {tuple(value.shape)}"
    if isinstance(value, Mapping):
        return f"a dictionary with the keys {list(value)[:10]}"
    return (
        f"a {kind} of {len(value)}"
        if isinstance(value, list | tuple)
        else f"a value of type {kind}"
    )
