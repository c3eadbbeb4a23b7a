"""Each held-out sample's result, read back from a report so that it can be explored."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from trainway.evaluation import metrics, ranking
from trainway.evaluation.problems import Problem, View
from trainway.evaluation.rows import Row

NAMES = (
    "id",
    "label",
    "prediction",
    "labels",
    "predicted",
    "split",
)  # cells that stay text, however they look


@dataclass(frozen=True)
class AtThreshold:
    """One class's true positives, false positives and false negatives at a threshold."""

    found: list[Row]
    false_alarms: list[Row]
    missed: list[Row]

    @property
    def precision(self) -> float | None:
        chosen = len(self.found) + len(self.false_alarms)
        return len(self.found) / chosen if chosen else None

    @property
    def recall(self) -> float | None:
        actual = len(self.found) + len(self.missed)
        return len(self.found) / actual if actual else None


@dataclass(frozen=True)
class SampleResults:
    """A run's result for each held-out sample, the worst first.

    Attributes:
        kind: `classes` has rows with `label` and `prediction`, and `numbers` the same for
            regression. `labels` is multi-label, with `labels`, `predicted` and `probabilities`.
            `tokens` has `tokens` and their mean `loss`. `images` has numbers for each image, whose
            picture shows truth and prediction. `other` is a user's own recipe or script.
        rows: Each has the sample's `id`.
        classes: Their names, for the first two kinds.
        positive: Of two classes, the one that precision and recall are about.
    """

    kind: View
    rows: list[Row]
    classes: list[str]
    positive: str | None = None

    @classmethod
    def of_table(cls, table: Sequence[dict[str, str]], problem: Problem) -> SampleResults:
        """Read the cells of `predictions.csv` as rows of this problem."""
        rows = sorted(
            (problem.restore(_typed(cells)) for cells in table), key=_badness, reverse=True
        )
        return cls(problem.view, rows, list(problem.classes))

    @cached_property
    def confusion(self) -> tuple[list[str], np.ndarray]:
        """The classes' names and the confusion matrix, if the `kind` is `classes`."""
        return metrics.confusion(self.rows, self.classes)

    def is_right(self, row: Row) -> bool | None:
        """Tell whether a prediction is right, or return None where it is not simply right or wrong."""
        if self.kind == "classes":
            return row["label"] == row["prediction"]
        return set(row["labels"]) == set(row["predicted"]) if self.kind == "labels" else None

    @property
    def has_probabilities(self) -> bool:
        first = self.rows[0]
        return "probabilities" in first or isinstance(first.get("probability"), float)

    @property
    def has_every_probability(self) -> bool:
        """Whether the rows give the probability of every class.

        If not, only the predicted class's is known, so a threshold can only reject a prediction.
        """
        return "probabilities" in self.rows[0] or len(self.classes) == 2

    def curve(self, name: str) -> ranking.Curve:
        """Compute a class's precision and recall at each distinct probability."""
        probabilities, truth = self._of_class(name)
        found = ranking.curve(probabilities, truth)
        return ranking.Curve(*(part[found.probability >= 0] for part in found))

    def at_threshold(self, name: str, threshold: float) -> AtThreshold:
        """Sort the rows into a class's true positives, false positives and false negatives."""
        probabilities, truth = self._of_class(name)
        chosen = probabilities >= threshold
        parts = chosen & truth, chosen & ~truth, ~chosen & truth
        return AtThreshold(*([self.rows[n] for n in np.flatnonzero(part)] for part in parts))

    def _of_class(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a class's probability in each row, or -1 if unknown, and whether it is the label."""

        def probability(row: Row) -> float:
            if "probabilities" in row:
                return row["probabilities"].get(name, 0)
            if row["prediction"] == name:
                return row["probability"]
            return 1 - row["probability"] if len(self.classes) == 2 else -1

        truth = [
            name in row["labels"] if self.kind == "labels" else name == row["label"]
            for row in self.rows
        ]
        return np.array(list(map(probability, self.rows)), float), np.array(truth)


def _typed(cells: dict[str, str]) -> Row:
    """Parse a row of `predictions.csv`, as the reverse of `flat_cells`."""
    row: dict[str, Any] = {}
    for column, cell in cells.items():
        if column.startswith("probabilities."):
            row.setdefault("probabilities", {})[column.partition(".")[2]] = float(cell or 0)
        else:
            row[column.removeprefix("scores.")] = cell if column in NAMES else _value_in(cell)
    return cast(Row, row)


def _value_in(cell: str) -> Any:
    with suppress(ValueError):
        return float(cell)
    with suppress(ValueError, RecursionError):
        return json.loads(cell.lower() if cell in ("True", "False") else cell)
    return cell


def _badness(row: Row) -> float:
    if isinstance(loss := row.get("loss"), float):
        return loss
    return float(row.get("label") != row.get("prediction"))
