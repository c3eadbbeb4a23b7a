"""An estimator for tables, with its treatment of missing values, categories and texts.

This file is copied into each packaged model, beside `model.json`, `estimator.pickle` and its helpers.
"""

from __future__ import annotations

import json
import pickle
import runpy
import sys
import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas

    from trainway.models.predictions import Answer

NUMERIC = ("number", "date")


def tidy(
    frame: pandas.DataFrame,
    features: dict[str, str],
    category: Callable[..., str],
    cased: Collection[str] = (),
) -> pandas.DataFrame:
    """Convert parsed features to columns named by number: texts, or floats with NaN if missing.

    Dates are days since 1970 already. The `cased` columns keep their letter case.
    """
    import pandas  # noqa: PLC0415 (start-up time)

    columns: dict[str, Any] = {}
    for number, (name, kind) in enumerate(features.items()):
        if kind in NUMERIC:
            values = frame[name].to_numpy(float, na_value=np.nan)
            columns[str(number)] = np.where(np.isinf(values), np.nan, values)
        else:
            codes, words = _distinct(frame[name])
            spell = partial(category, keeps_case=True) if name in cased else category
            texts = np.array([*map(spell, words), ""], object)[codes]
            columns[str(number)] = pandas.Series(texts, dtype=object)
    return pandas.DataFrame(columns)


def _distinct(column: pandas.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's place among the column's different texts, or -1 if it is null, and those."""
    import pandas  # noqa: PLC0415 (start-up time)

    codes, words = pandas.factorize(column.astype(object).astype(str))
    return np.where(column.isna(), -1, codes), list(words)


class Estimator:
    """A packaged estimator with its encoder, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        folder = Path(folder)
        config = json.loads((folder / "model.json").read_text())
        self.classes: list[str] = config["classes"]
        self.features: dict[str, str] = config["features"]
        self.missing: list[str] | None = config.get("missing")
        self.cased: list[str] = config.get("cased", [])
        self.styles: dict[str, str] = config.get("styles", {})
        self.excused: list[str] = config.get("open_columns", [])
        self.decider = runpy.run_path(str(folder / "decisions.py"))["Decider"](config)
        self.rules = runpy.run_path(str(folder / "categories.py"))
        self.values = runpy.run_path(str(folder / "values.py"))
        self.category = partial(self.rules["category"], missing=self.missing)
        if (folder / "code").is_dir():
            sys.path.append(str(folder / "code"))
        self.encoder, self.estimator = pickle.loads((folder / "estimator.pickle").read_bytes())
        names = [name for name, kind in self.features.items() if kind == "category"]
        seen = self.encoder.named_transformers_["categories"].categories_ if names else []
        self.vocabularies = {
            name: self.rules["Vocabulary"](name, known)
            for name, known in zip(names, seen, strict=True)
        }

    def outputs(self, tidied: pandas.DataFrame) -> np.ndarray:
        """Predict on rows that `tidy` has converted."""
        return outputs_of(self.encoder, self.estimator, tidied, len(self.classes))

    def respell(self, tidied: pandas.DataFrame) -> dict[int, Answer]:
        """Spell the categories as in training, in place.

        Returns:
            By row, the columns whose category is `unknown`, or the `error` of an ambiguous one.
        """
        import pandas  # noqa: PLC0415 (start-up time)

        notes: dict[int, Any] = {}
        for number, name in enumerate(self.features):
            if name not in self.vocabularies:
                continue
            codes, words = pandas.factorize(tidied[str(number)].to_numpy())
            remarks: dict[int, str | None] = {}  # by code, its error or None if it is unknown
            for code, word in enumerate(words):
                try:
                    if word and (found := self.vocabularies[name].find(word)) is None:
                        remarks[code] = None
                    elif word:
                        words[code] = found
                except ValueError as error:
                    remarks[code] = str(error)
            tidied[str(number)] = pandas.Series(words[codes], dtype=object)
            for row in np.flatnonzero(np.isin(codes, list(remarks))).tolist():
                if remark := remarks[codes[row]]:
                    notes.setdefault(row, {})["error"] = remark
                else:
                    notes.setdefault(row, {}).setdefault("unknown", []).append(name)
        return notes

    def answers(self, frame: pandas.DataFrame, by_class: bool = False) -> list[Answer]:
        """Answer each row of parsed features. `by_class` adds each class's probability."""
        tidied = tidy(frame, self.features, self.category, self.cased)
        notes, outputs = self.respell(tidied), self.outputs(tidied)
        answers: list[Answer]
        if self.classes:
            answers = [self.decider.answer(row, by_class) for row in outputs]
        else:
            answers = [{"label": value} for value in outputs.tolist()]
        for row, note in notes.items():
            answers[row] = {"error": note["error"]} if "error" in note else answers[row] | note
        return answers

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. For regression, `label` is the number.

        A row that cannot be read has an `error`. If none can, this raises ValueError.
        """
        import pandas  # noqa: PLC0415 (start-up time)

        errors: dict[int, str] = {}
        parsed = {
            name: self._parse(frame[name], kind, errors) for name, kind in self.features.items()
        }
        answers = self.answers(pandas.DataFrame(parsed))
        for row, error in errors.items():
            answers[row] = {"error": error}
        return pandas.DataFrame(self.rules["settle_frame"](answers, self.excused))

    def _parse(self, column: pandas.Series, kind: str, errors: dict[int, str]) -> np.ndarray:
        """Parse a column as `trainway serve` does, and add the rows that it cannot read to `errors`."""
        if kind not in NUMERIC:
            codes, words = _distinct(column)
            return np.array([*map(self.values["tidy"], words), None], object)[codes]
        if kind == "number" and column.dtype.kind in "iuf" and self.missing is None:
            return column.to_numpy(float, na_value=np.nan)
        name, settle = str(column.name), self.values["with_one_reading"]
        written = column.astype(object).map(
            lambda v: v if isinstance(v, str) else settle(str(v)), na_action="ignore"
        )
        codes, words = _distinct(written)
        values, failures = np.full(len(words) + 1, np.nan), {}
        for code, word in enumerate(map(self.values["tidy"], words)):
            if not any(
                self.rules["is_missing"](w, self.missing) for w in (word, word.removesuffix(".0"))
            ):
                style = self.styles.get(name) or self.values["usual_style"](kind, word)
                try:
                    values[code] = self.values["read_value"](name, kind, word, style)
                except ValueError as error:
                    failures[code] = str(error)
        for row in np.flatnonzero(np.isin(codes, list(failures))).tolist():
            errors.setdefault(row, failures[codes[row]])
        return values[codes]


def outputs_of(encoder: Any, estimator: Any, tidied: pandas.DataFrame, classes: int) -> np.ndarray:
    """Predict a number for each row; or with `classes`, a probability for each of them."""
    return predict_encoded(estimator, encode(encoder, tidied), classes)


def encode(encoder: Any, tidied: pandas.DataFrame) -> Any:
    """Encode rows as the matrix that the estimator takes."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names|Found unknown categ")
        return encoder.transform(tidied)


def predict_encoded(estimator: Any, encoded: Any, classes: int) -> np.ndarray:
    """Predict as `outputs_of` does, on rows that are encoded already."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        if not classes:
            return np.asarray(estimator.predict(encoded), float).reshape(-1)
        probabilities = np.zeros((encoded.shape[0], classes))
        probabilities[:, np.asarray(estimator.classes_, int)] = estimator.predict_proba(encoded)
    return probabilities


load = _load_pyfunc = Estimator
