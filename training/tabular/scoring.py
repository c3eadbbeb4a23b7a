"""Scoring and predicting with a packaged estimator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas
import pyarrow

from training.classification.results import decider_of
from training.engine.observations import observation, sample_numbers
from training.engine.scoring import Scoring
from training.tabular.importance import SHUFFLES, permutation_importance
from training.tabular.rows import Rows, results
from trainway.core.errors import BadInput
from trainway.evaluation.drift_reference import Observation
from trainway.evaluation.rows import Row
from trainway.models.inference.categories import category
from trainway.models.predictions import Answer, Item, PredictOptions
from trainway.recipes.tabular.explanation import Explanation
from trainway.recipes.tabular.inference import Estimator, tidy

if TYPE_CHECKING:
    from trainway.spec.model import Spec

BATCH = 16_384
REFERENCE_SAMPLES, MAX_REFERENCE_CELLS = 10_000, 500_000
ROWS_SHUFFLED, MAX_ROWS_SCORED = 2000, 500_000


def _read_tidy(
    model: Estimator, rows: Rows, numbers: np.ndarray
) -> tuple[pandas.DataFrame, dict[int, Answer]]:
    """Read rows as the model's encoder takes them, with what `Estimator.respell` notes of them.

    An older model may have other columns than the data.
    """
    if absent := [name for name in model.features if name not in rows.features]:
        raise BadInput(
            f"The model needs the column {absent[0]}, which the data lacks or leaves out.",
            code="model.missing_column",
        )
    if not hasattr(model, "respell"):  # An earlier release made it.
        return tidy(rows.frame(numbers), model.features, category), {}
    tidied = tidy(rows.frame(numbers), model.features, model.category, getattr(model, "cased", ()))
    return tidied, model.respell(tidied)


def score(model: Estimator, data: Path, rank: int, ranks: int) -> Iterator[Row]:
    """Yield the result row of each of this rank's samples."""
    rows = Rows(data)
    ids, labels = rows.column("id"), rows.column("label")
    for start in range(rank * BATCH, len(rows), ranks * BATCH):
        numbers = np.arange(start, min(start + BATCH, len(rows)))
        outputs = model.outputs(_read_tidy(model, rows, numbers)[0])
        yield from results(ids[numbers], labels[numbers], outputs, decider_of(model))


def explain(model: Estimator, data: Path) -> Explanation:
    """Measure each column's permutation importance, and its share of unknown categories."""
    rows = Rows(data)
    count = min(ROWS_SHUFFLED, max(100, MAX_ROWS_SCORED // (SHUFFLES * len(model.features))))
    numbers = np.sort(np.argsort(rows.column("draw"), kind="stable")[:count])
    tidied, notes = _read_tidy(model, rows, numbers)
    unknown = Counter(name for note in notes.values() for name in note.get("unknown") or ())
    return {
        "importance": permutation_importance(model, tidied, rows.column("label")[numbers]),
        "unknown": {name: found / len(numbers) for name, found in unknown.items()},
    }


def predict(model: Estimator, items: list[Item], options: PredictOptions) -> list[Answer]:
    frame = pandas.DataFrame([item["values"] for item in items], columns=list(model.features))
    return _answers(model, frame, options)


def predict_columns(
    model: Estimator, features: pyarrow.Table, options: PredictOptions
) -> list[Answer]:
    return _answers(model, features.rename_columns(list(model.features)).to_pandas(), options)


def _answers(model: Estimator, frame: pandas.DataFrame, options: PredictOptions) -> list[Answer]:
    if hasattr(model, "answers"):
        return model.answers(frame, options.probabilities)
    # An earlier release's model has only this much.
    outputs = model.outputs(tidy(frame, model.features, category))
    if not model.classes:
        return [{"label": value} for value in outputs.tolist()]
    decider = decider_of(model)
    return [decider.answer(row, options.probabilities) for row in outputs]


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
    predict_columns=predict_columns,
    observe=observe,
    sampled_items=sampled_items,
    reference_samples=REFERENCE_SAMPLES,
    cross_validate=cross_validate,
    explain=explain,
)
