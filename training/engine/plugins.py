"""The functions and callbacks that a spec names in `train`. Importing this needs no torch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trainway.core.errors import BadInput, suggest
from trainway.distributed.recipe import Callback
from trainway.distributed.user_code import blaming, load

HOOKS = [name for name in vars(Callback) if name.startswith("on_")]

Metric = Callable[[np.ndarray, np.ndarray], float]


def load_plugin(key: str, path: str | None, code: Path | None) -> Any:
    """Import the object at `module:name`, if there is a `path`. An error names the setting `key`."""
    if path is None:
        return None
    with blaming(key, path, code):
        return load(path, code)


def load_loss(path: str | None, code: Path | None) -> Any:
    """Load the function that `train.loss` names, or an instance of the class."""
    loss = load_plugin("train.loss", path, code)
    with blaming("train.loss", str(path), code):
        return loss() if isinstance(loss, type) else loss


def check_sample_losses(losses: Any, count: int, advice: str = "") -> Any:
    """Check that a custom loss has a row for each of `count` samples, and return each row's mean.

    A sample may have several losses, as for its labels or pixels. `advice` is added to the error's.
    """
    shape = tuple(getattr(losses, "shape", ()))
    if shape[:1] != (count,):
        found = f"a tensor of shape {shape}" if hasattr(losses, "shape") else type(losses).__name__
        raise BadInput(
            f"A loss is one number for each sample, and for {count} samples this gives {found}.",
            f'Use reduction="none", and take no mean over the batch. {advice}'.strip(),
            code="plugin.bad_loss_shape",
        )
    return losses.flatten(1).mean(1) if len(shape) > 1 else losses


def load_metrics(paths: Mapping[str, str], code: Path | None) -> dict[str, Metric]:
    """Load the functions of `train.metrics`, each wrapped so that its errors name the setting."""

    def metric(key: str, path: str) -> Metric:
        function = load_plugin(key, path, code)

        def score(labels: np.ndarray, probabilities: np.ndarray) -> float:
            with blaming(key, path, code):
                value = function(labels.copy(), probabilities.copy())
                if np.ndim(value) or isinstance(value, str | dict | None):
                    raise BadInput(
                        f"A metric is one number, and this gives {type(value).__name__}.",
                        code="plugin.bad_metric_value",
                    )
                return float(value)

        return score

    return {name: metric(f"train.metrics.{name}", path) for name, path in paths.items()}


class Callbacks:
    """The spec's callbacks, in its order."""

    def __init__(self, paths: list[str], code: Path | None) -> None:
        self.members = [_load_callback(path, code) for path in paths]
        self.watchers: list[Callback] = []  # Trainway's own, which have no state to save

    def call(self, hook: str, *arguments: Any) -> None:
        """Call a hook on each callback that has it."""
        for member in (*self.members, *self.watchers):
            if method := getattr(member, hook, None):
                method(*arguments)

    def state_dict(self) -> list[Any]:
        return [one.state_dict() if hasattr(one, "state_dict") else None for one in self.members]

    def load_state_dict(self, states: list[Any]) -> None:
        for member, state in zip(self.members, states, strict=True):
            if hasattr(member, "load_state_dict"):
                member.load_state_dict(state)


def _load_callback(path: str, code: Path | None) -> Any:
    """Instantiate a callback, and refuse one whose hooks are misspelt or take other arguments."""
    with blaming("train.callbacks", path, code):
        callback = load(path, code)()
        hooks = [
            name
            for name in dir(callback)
            if name.startswith("on_") and callable(getattr(callback, name))
        ]
        if unknown := set(hooks) - set(HOOKS):
            name = min(unknown)
            raise BadInput(
                f"{name} would never be called.", suggest(name, HOOKS), code="plugin.unknown_hook"
            )
        if not hooks:
            raise BadInput(
                "It has none of the methods of a callback.",
                suggest("", HOOKS),
                code="plugin.no_hooks",
            )
        if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
            raise BadInput(
                "It needs both state_dict and load_state_dict, or neither.",
                code="plugin.incomplete_state",
            )
        for name in hooks:
            inspect.signature(getattr(callback, name)).bind(
                *range(3 if name == "on_epoch_end" else 1)
            )
        return callback
