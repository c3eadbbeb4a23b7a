"""An estimator for tables, with its treatment of missing values, categories and texts.

This file is copied into each packaged model, beside `model.json`, `categories.py` and `estimator.pickle`.
"""

from __future__ import annotations

import json
import pickle
import runpy
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import pandas

NUMERIC = ("number", "date")


def tidy(
    frame: pandas.DataFrame, features: dict[str, str], category: Callable[[object], str]
) -> pandas.DataFrame:
    """Convert the features to columns named by number: texts, or floats with NaN if missing.

    Dates become days since 1970.
    """
    import pandas  # noqa: PLC0415 (start-up time)

    columns = {}
    for number, (name, kind) in enumerate(features.items()):
        column = frame[name]
        if kind not in NUMERIC:
            column = column.astype(object).map(category).astype(object)
        elif not pandas.api.types.is_numeric_dtype(column):
            words = column.astype(object).map(
                lambda v: None if category(v) in ("", "none") else str(v).strip()
            )
            if kind == "number":
                column = pandas.to_numeric(words)
            else:
                moments = pandas.to_datetime(words, format="ISO8601", utc=True)
                column = (moments - pandas.Timestamp(0, tz="UTC")) / pandas.Timedelta(days=1)
        if kind in NUMERIC:
            column = column.astype(float).replace([float("inf"), -float("inf")], float("nan"))
        columns[str(number)] = column
    return pandas.DataFrame(columns)


class Estimator:
    """A packaged estimator with its encoder, loaded for prediction."""

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        folder = Path(folder)
        config = json.loads((folder / "model.json").read_text())
        self.classes: list[str] = config["classes"]
        self.features: dict[str, str] = config["features"]
        self.decider = runpy.run_path(str(folder / "decisions.py"))["Decider"](config)
        self.category = runpy.run_path(str(folder / "categories.py"))["category"]
        if (folder / "code").is_dir():
            sys.path.append(str(folder / "code"))
        self.encoder, self.estimator = pickle.loads((folder / "estimator.pickle").read_bytes())

    def outputs(self, tidied: pandas.DataFrame) -> np.ndarray:
        """Predict on rows that `tidy` has converted."""
        return outputs_of(self.encoder, self.estimator, tidied, len(self.classes))

    def predict(self, frame: pandas.DataFrame, params: Any = None) -> pandas.DataFrame:
        """Predict for MLflow. For regression, `label` is the number."""
        import pandas  # noqa: PLC0415 (start-up time)

        outputs = self.outputs(tidy(frame, self.features, self.category))
        if not self.classes:
            return pandas.DataFrame({"label": outputs})
        return pandas.DataFrame([self.decider.answer(row) for row in outputs])


def outputs_of(encoder: Any, estimator: Any, tidied: pandas.DataFrame, classes: int) -> np.ndarray:
    """Predict a number for each row; or with `classes`, a probability for each of them."""
    import numpy as np  # noqa: PLC0415 (start-up time)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names|Found unknown categ")
        encoded = encoder.transform(tidied)
        if not classes:
            return np.asarray(estimator.predict(encoded), float).reshape(-1)
        probabilities = np.zeros((len(tidied), classes))
        probabilities[:, np.asarray(estimator.classes_, int)] = estimator.predict_proba(encoded)
    return probabilities


load = _load_pyfunc = Estimator
