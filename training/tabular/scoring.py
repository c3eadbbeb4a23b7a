"""Scoring and predicting with a packaged estimator."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from training.classification.results import decider_of
from training.engine.observations import observation, sample_numbers
from training.engine.scoring import Scoring
from training.tabular.rows import Rows, results
from trainway.core.errors import BadInput
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row
from trainway.models.inference.categories import category
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.tabular.inference import NUMERIC, Estimator, tidy

if TYPE_CHECKING:
    from trainway.spec.model import Spec

BATCH = 16_384
REFERENCE_SAMPLES, MAX_REFERENCE_CELLS = 10_000, 500_000
ROWS_SHUFFLED, SHUFFLES, MAX_ROWS_SCORED = 2000, 3, 500_000


def _read_tidy(model: Estimator, rows: Rows, numbers: np.ndarray) -> pandas.DataFrame:
    """Read rows as the model's encoder takes them. An older model may have other columns than the data."""
    if absent := [name for name in model.features if name not in rows.features]:
        raise BadInput(
            f"The model needs the column {absent[0]}, which the data lacks or leaves out.",
            code="model.missing_column",
        )
    return tidy(rows.frame(numbers), model.features, category)


def score(model: Estimator, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the result row of each of this rank's samples."""
    rows = Rows(data)
    ids, labels = rows.column("id"), rows.column("label")
    for start in range(rank * BATCH, len(rows), ranks * BATCH):
        numbers = np.arange(start, min(start + BATCH, len(rows)))
        outputs = model.outputs(_read_tidy(model, rows, numbers))
        yield from results(ids[numbers], labels[numbers], outputs, decider_of(model))


def explain(model: Estimator, data: Path) -> dict[str, float]:
    """Return the permutation importance: how much the loss grows when each column is shuffled."""
    rows = Rows(data)
    random = np.random.default_rng(0)
    count = min(ROWS_SHUFFLED, max(100, MAX_ROWS_SCORED // (SHUFFLES * len(model.features))))
    numbers = np.sort(np.argsort(rows.column("draw"), kind="stable")[:count])
    tidied, labels = _read_tidy(model, rows, numbers), rows.column("label")[numbers]
    right = labels[:, None] == np.array(model.classes, object)

    def loss(frame: pandas.DataFrame) -> float:
        outputs = model.outputs(frame).reshape(len(frame) // len(numbers), len(numbers), -1)
        if model.classes:
            return float(-np.log((outputs * right).sum(2).clip(1e-12)).mean())
        return float(((outputs[..., 0] - labels) ** 2).mean())

    def shuffled(column: str) -> pandas.DataFrame:
        orders = (random.permutation(len(numbers)) for _ in range(SHUFFLES))
        values = tidied[column].to_numpy()
        return pandas.concat([tidied.assign(**{column: values[order]}) for order in orders])

    usual = loss(tidied)
    return {name: loss(shuffled(str(n))) - usual for n, name in enumerate(model.features)}


def predict(model: Estimator, items: list[Item], options: PredictOptions) -> list[Answer]:
    frame = pandas.DataFrame([item["values"] for item in items], columns=list(model.features))
    numeric = [name for name, kind in model.features.items() if kind in NUMERIC]
    frame = frame.astype(dict.fromkeys(numeric, float))
    if options.probabilities:
        outputs = model.outputs(tidy(frame, model.features, category))
        return [decider_of(model).answer(row, by_class=True) for row in outputs]
    rows = model.predict(frame).to_dict("records")
    return [{"probability": None} | row for row in rows]


def sampled_items(model: Estimator, data: Path, count: int) -> Iterator[Item]:
    rows = Rows(data)
    count = min(count, max(100, MAX_REFERENCE_CELLS // len(model.features)))
    frame = rows.frame(np.array(sample_numbers(len(rows), count)))[list(model.features)]
    cells = frame.astype(object).where(frame.notna(), None)
    return ({"values": values} for values in cells.to_numpy().tolist())


def observe(model: Estimator, items: list[Item]) -> Iterator[Observation]:
    """Yield each row's cells and prediction, for drift. A column of free text is measured by its length."""
    for item, answer in zip(items, predict(model, items, PredictOptions()), strict=True):
        cells = zip(model.features.items(), item["values"], strict=True)
        measures = {name: len(v) if kind == "text" and v else v for (name, kind), v in cells}
        yield observation(measures, answer)


def cross_validate(
    model: Any, spec: Spec, package: Path, data: Path
) -> tuple[list[str], np.ndarray, str]:
    from training.tabular import audit  # noqa: PLC0415 (scoring needs none of training's libraries)

    return audit.cross_validate(model, spec, package, data)


SCORING = Scoring(
    score=score,
    predict=predict,
    observe=observe,
    sampled_items=sampled_items,
    reference_samples=REFERENCE_SAMPLES,
    cross_validate=cross_validate,
    explain=explain,
)
