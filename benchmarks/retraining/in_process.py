"""A stand-in for the jobs of a run, which fits and scores scikit-learn's estimators in this process.

Registering the data, the splits, the evaluation stage, the verdict and the registry are Trainway's own.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

from training.tabular import estimators
from training.tabular.rows import Rows, results
from trainway.core.files import read_json, write_json
from trainway.data.kind import DataKind
from trainway.evaluation.rows import Row
from trainway.models.inference.categories import category
from trainway.models.inference.decisions import Decider
from trainway.recipes.base import Champion, HeldOut, Scored
from trainway.recipes.common import data_access, supervised
from trainway.recipes.image.data.shards import Shards
from trainway.recipes.image.driver import ImageDriver
from trainway.recipes.tabular.driver import TabularDriver
from trainway.recipes.tabular.inference import tidy
from trainway.runs.run import Run


@dataclass
class Fitted:
    classes: list[str]
    features: dict[str, str]  # none for images
    estimator: Any
    encoder: Any = None

    def encode(self, frame: pandas.DataFrame) -> np.ndarray:
        if not self.features:
            return np.stack(frame.pixels).reshape(len(frame), -1) / 255
        # A column that the inputs lack is missing in every row, as a leak is in production.
        return self.encoder.transform(
            tidy(frame.reindex(columns=list(self.features, category)), self.features)
        )

    def predict(self, frame: pandas.DataFrame) -> np.ndarray:
        return self.estimator.predict(self.encode(frame))

    def score(self, frame: pandas.DataFrame) -> list[Row]:
        predict = self.estimator.predict_proba if self.classes else self.estimator.predict
        outputs, decider = predict(self.encode(frame)), Decider({"classes": self.classes})
        return list(results(frame["id"].to_numpy(), frame["label"].to_numpy(), outputs, decider))


class InProcess:
    """Takes the place of a recipe's jobs. It keeps the models by the id of their run."""

    data_kind: DataKind

    def __init__(self) -> None:
        self.models: dict[str, Fitted] = {}
        self.held_out = pandas.DataFrame()  # of the last run

    def _read(self, run: Run, samples: HeldOut) -> tuple[pandas.DataFrame, dict[str, str]]:
        folder = data_access.pack_held_out(run, samples, self.data_kind)
        if self.data_kind.name == "table":
            rows = Rows(folder)
            frame = rows.frame(np.arange(len(rows)))
            return frame.assign(id=rows.column("id"), label=rows.column("label")), rows.features
        shards = Shards(folder)
        numbers = range(len(shards))
        pixels, labels = [shards.pixels(n)[:, :, 0] for n in numbers], map(shards.label_of, numbers)
        return pandas.DataFrame({"id": shards.ids(), "pixels": pixels, "label": list(labels)}), {}

    def fit(self, run: Run) -> Fitted:
        dataset = data_access.dataset_of(run)
        frame, features = self._read(run, HeldOut(dataset, ("train",)))
        boosting = (
            HistGradientBoostingClassifier if dataset.classes else HistGradientBoostingRegressor
        )
        estimator = boosting(random_state=0) if features else LogisticRegression(max_iter=300)
        model = Fitted(sorted(set(frame["label"])) if dataset.classes else [], features, estimator)
        if features:
            model.encoder = estimators.encoder_for(
                estimator, features, tidy(frame, features, category), 0, True
            )
        estimator.fit(model.encode(frame), frame["label"].to_numpy())
        self.models[run.id] = model
        return model

    def evaluate(
        self, run: Run, held_out: HeldOut, champion: Champion | None, report: Path
    ) -> Scored:
        frame, problem = self._read(run, held_out)[0], supervised.problem_for(run, held_out.dataset)
        if held_out.is_reported:
            self.held_out = frame

        def scores(model: Fitted) -> dict[str, Any]:
            rows = model.score(frame)
            about = {
                "split": held_out.split,
                "samples": len(rows),
                "per_sample": problem.annotated(rows),
            }
            return about | problem.scores(rows)

        own = scores(self.models[run.id])
        if not champion:
            return Scored(own, None, problem)
        model = self.models[read_json(champion.package / "model.json")["run"]]
        if absent := [name for name in model.features if name not in frame]:
            return Scored(
                own,
                None,
                problem,
                champion_error=f"The model needs the column {absent[0]}, which the data lacks.",
            )
        return Scored(own, scores(model), problem)

    def export(self, run: Run, into: Path, lineage: dict[str, Any]) -> str:
        config = {"run": run.id, "classes": self.models[run.id].classes}
        write_json(into / "data/model/model.json", config)
        (into / "data/model/inference.py").touch()
        return run.id


class Tables(InProcess, TabularDriver):
    pass


class Images(InProcess, ImageDriver):
    pass
