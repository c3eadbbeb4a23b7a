"""A run's curves: every point from MLflow, and the few that a chart needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trainway.core.home import Home
from trainway.runs.record import Record
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.tracking.metric_history import histories

MAX_POINTS = 600
NOT_CURVES = ("evaluation/", "system/total/", "system/step_time/")
EPOCH = "epoch"


@dataclass(frozen=True, eq=False)
class Curve:
    """A metric's values in the order of their steps. The arrays have one length.

    Attributes:
        steps: The optimizer step of each value.
        values: With NaN where one was not finite.
        seconds: Since the run's first point.
        epochs: None if the run does not say where its epochs end.
    """

    steps: np.ndarray
    values: np.ndarray
    seconds: np.ndarray
    epochs: np.ndarray | None

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def non_finite_steps(self) -> np.ndarray:
        return self.steps[np.isnan(self.values)]

    def between(self, first: float, last: float) -> Curve:
        """Return the part of the curve between two steps, including both."""
        return self._at((self.steps >= first) & (self.steps <= last))

    def smoothed(self, weight: float) -> Curve:
        """Return an exponential moving average. `weight`, from 0 to below 1, is the decay of earlier values."""
        import pandas  # noqa: PLC0415 (start-up time)

        averages = pandas.Series(self.values).ewm(alpha=1 - weight, ignore_na=True).mean()
        return replace(self, values=averages.to_numpy())

    def thinned(self, points: int = MAX_POINTS) -> Curve:
        """Keep the ends, and the lowest and highest value of each stretch, so that no spike is lost."""
        finite = self._at(~np.isnan(self.values))
        if len(finite) <= points:
            return finite
        width = -(-len(finite) // (points // 2 - 1))
        rows = np.pad(finite.values, (0, -len(finite) % width), "edge").reshape(-1, width)
        starts, last = np.arange(len(rows)) * width, len(finite) - 1
        extremes = np.concatenate([starts + rows.argmin(1), starts + rows.argmax(1), [0, last]])
        return finite._at(np.unique(extremes))

    def _at(self, index: np.ndarray) -> Curve:
        epochs = None if self.epochs is None else self.epochs[index]
        return Curve(self.steps[index], self.values[index], self.seconds[index], epochs)


def curves_of(run: Run) -> dict[str, Curve]:
    """Read the curves of one of this home's runs from MLflow, by metric."""
    return read_curves(run.home, Tracking(run).uri, run.read())


def read_curves(home: Home, uri: str, record: Record) -> dict[str, Curve]:
    """Read any run's curves from the store at `uri`, by metric.

    A metric's `/min` and `/max` over the ranks are left out.
    """
    if not record.mlflow:
        return {}
    found = histories(home, uri, record.mlflow.run_id, record.status, NOT_CURVES)
    began = min((points[:, 2].min() for points in found.values()), default=0)
    per_epoch = record.step_time.steps_per_epoch if record.step_time else None
    if EPOCH in found and not per_epoch:
        per_epoch = _steps_per_epoch(found[EPOCH])
    return {
        name: Curve(steps, values, times - began, steps / per_epoch if per_epoch else None)
        for name, (steps, values, times) in ((name, found[name].T) for name in sorted(found))
        if name != EPOCH and not (name.endswith(("/min", "/max")) and name[:-4] in found)
    }


def _steps_per_epoch(logged: np.ndarray) -> float | None:
    """Infer an epoch's steps from the logged epoch numbers.

    Scripts count their epochs from 0 or from 1, so it goes by where the count changes.
    """
    epochs, firsts = np.unique(logged[:, 1], return_index=True)
    steps = logged[firsts, 0]
    if len(epochs) == 1:
        return steps[0] / epochs[0] if epochs[0] > 0 else None
    pace = (steps[-1] - steps[-2]) / (epochs[-1] - epochs[-2])
    return pace if pace > 0 else None
