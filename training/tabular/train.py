"""The training job's program for tables. Each fold, and the last fit, is one step."""

from __future__ import annotations

import math
import os
import pickle
import shutil
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.utils.validation import has_fit_parameter

from training.classification.thresholds import choose_thresholds
from training.engine import plugins
from training.engine.packages import add_code, describe_package, providers_of
from training.programs.entry import run_as_rank
from training.tabular import estimators
from training.tabular.digest import learned_digest
from training.tabular.rows import Rows, results
from trainway.core.errors import BadInput
from trainway.core.files import read_json_or, write_json
from trainway.evaluation.problems import problem_of
from trainway.models.config import ModelConfig
from trainway.models.inference import categories, values
from trainway.models.inference.decisions import Decider
from trainway.recipes.common.job_settings import training_settings
from trainway.recipes.tabular import inference
from trainway.recipes.tabular.estimators import library_of
from trainway.runtime import checkpoint_files, placement, staging
from trainway.runtime.events import EventLog
from trainway.runtime.job import Job
from trainway.spec.model import Spec

ROWS_FOR_ENCODER = 200_000  # where the table is not read whole
THRESHOLD_FOLDS = 5
LIBRARIES = ("scikit-learn", "pandas", "numpy", "scipy")


class Fitter:
    """Fits, cross-validates and packages the spec's estimator. With a Dask `client`, it fits there."""

    def __init__(self, job: Job, spec: Spec, rows: Rows, client: Any) -> None:
        self.job, self.spec, self.rows, self.client = job, spec, rows, client
        self.settings = training_settings(job)
        code = self.settings["inputs"].get("code")
        self.code = Path(code) if code else None
        self.labels = rows.column("label")
        number_of = {name: number for number, name in enumerate(rows.classes)}
        self.targets = np.array([number_of[c] for c in self.labels]) if number_of else self.labels
        sizes = np.bincount(self.targets, minlength=len(number_of)).tolist() if number_of else []
        positive = spec.train.threshold.positive if spec.train.threshold else None
        self.problem = problem_of(dict(zip(rows.classes, sizes, strict=True)), False, positive)
        self.custom_metrics = plugins.load_metrics(spec.train.metrics, self.code)

    def _weights(self, numbers: np.ndarray) -> np.ndarray | None:
        given, classes = self.spec.train.class_weights, self.rows.classes
        if isinstance(given, dict):
            return np.array([given.get(name, 1.0) for name in classes])[self.targets[numbers]]
        if not given:
            return None
        targets = self.targets[numbers]
        return len(numbers) / (len(classes) * np.bincount(targets)[targets])

    def fit(self, numbers: np.ndarray) -> tuple[Any, Any]:
        """Fit the encoder and the estimator to these rows, and return both."""
        model, seed, rows = self.spec.model, self.spec.train.seed, self.rows
        threads = self.job.topology.threads // (self.settings["workers"] if self.client else 1)
        estimator = estimators.build(
            model.name,
            model.args,
            bool(rows.classes),
            seed,
            threads,
            self.settings["inputs"].get("code"),
        )
        some = numbers[:: math.ceil(len(numbers) / ROWS_FOR_ENCODER)] if self.client else numbers
        tidied, weights = rows.tidied(some), self._weights(numbers)
        encoder = estimators.encoder_for(estimator, rows.features, tidied, seed, bool(self.client))
        if self.client:
            from training.tabular import on_dask  # noqa: PLC0415 (optional package)

            targets = self.targets[numbers]
            return encoder, on_dask.fit(
                self.client, estimator, encoder, rows.folder, numbers, targets, weights
            )
        if weights is not None and not has_fit_parameter(estimator, "sample_weight"):
            raise BadInput(
                f"{model.name} takes no weights.",
                "Unset train.class_weights.",
                code="training.class_weights_unsupported",
            )
        weighted = {} if weights is None else {"sample_weight": weights}
        estimator.fit(encoder.transform(tidied), self.targets[numbers], **weighted)
        return encoder, estimator

    def folds(self, count: int | None) -> list[tuple[np.ndarray, np.ndarray]]:
        """Split the rows into `count` folds, each a pair of the rows to fit and to score.

        They run forward in time, or keep groups whole, or else balance the classes.

        Rows are sorted by their draw, so their order in the file does not matter.
        """
        if not count:
            return []
        if "time" in self.rows.file.schema_arrow.names:
            return _forward_folds(self.rows.column("time"), count)
        order = np.argsort(self.rows.column("draw"), kind="stable")
        groups = self.rows.column("group")
        splitter = StratifiedKFold if self.rows.classes else KFold
        if groups[0]:
            splitter = GroupKFold
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about a class that is smaller than the count
                folds = splitter(count, shuffle=True, random_state=self.spec.train.seed)
                parts = list(folds.split(order, self.targets[order], groups[order]))
        except ValueError as error:
            raise BadInput(
                f"Cannot make {count} folds: {error}",
                "Lower train.folds.",
                code="training.too_many_folds",
            ) from error
        return [(np.sort(order[fitted]), np.sort(order[scored])) for fitted, scored in parts]

    def _outputs(self, fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
        return inference.outputs_of(
            *self.fit(fitted), self.rows.tidied(scored), len(self.rows.classes)
        )

    def validate(self, fitted: np.ndarray, scored: np.ndarray) -> dict[str, float]:
        """Fit one fold, and return its scores."""
        outputs, decider = self._outputs(fitted, scored), Decider({"classes": self.rows.classes})
        scores = self.problem.scores(list(results(scored, self.labels[scored], outputs, decider)))
        scores |= {
            name: score(self.targets[scored], outputs)
            for name, score in self.custom_metrics.items()
        }
        return {name: value for name, value in scores.items() if isinstance(value, float)}

    def calibration(self, log: Callable[[str], None]) -> ModelConfig:
        """Choose any thresholds, from each training row's out-of-fold prediction."""
        if not (goal := self.spec.train.threshold):
            return {}
        folds = self.folds(self.spec.train.folds or THRESHOLD_FOLDS)
        labels = np.concatenate([self.targets[scored] for _, scored in folds])
        outputs = np.concatenate([self._outputs(*fold) for fold in folds])
        return choose_thresholds(self.problem, goal, labels, outputs, log)

    def package(self, fitted: tuple[Any, Any], folder: Path, calibration: ModelConfig) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "estimator.pickle").write_bytes(pickle.dumps(fitted, protocol=5))
        add_code(folder, self.code)
        name, rows = self.spec.model.name, self.rows
        config: ModelConfig = {"recipe": "tabular", "name": name, "label": rows.label}
        config |= {"classes": rows.classes, "features": rows.features, "styles": rows.styles}
        if rows.missing is not None:
            config["missing"] = rows.missing
        if rows.cased:
            config["cased"] = rows.cased
        config["weights_sha256"] = learned_digest([fitted, rows.classes, calibration])
        config |= calibration | (
            {"metrics": self.spec.train.metrics} if self.custom_metrics else {}
        )
        describe_package(
            folder,
            inference,
            config,
            {*LIBRARIES, *providers_of([library_of(name)])},
            [categories, values],
        )


def _forward_folds(times: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Make time-series folds, each scored on one stretch of time and fitted to all before it.

    Rows with the same time stay together.
    """
    ordered = np.sort(times)
    starts = [ordered[len(times) * number // (count + 1)] for number in range(1, count + 1)]
    if len({ordered[0], *starts}) <= count:
        raise BadInput(
            f"data.time has too few different values for {count} folds.",
            "Lower train.folds.",
            code="training.too_many_folds",
        )
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end)))
        for start, end in pairwise([*starts, math.inf])
    ]


def train(fitter: Fitter, folder: Path, events: EventLog) -> None:
    """Score the folds, fit all rows, and package the model.

    A fold's scores are its checkpoint, so a restart repeats only the fit that was under way.
    """
    folds = fitter.folds(fitter.spec.train.folds)
    started = time.perf_counter()
    kept = folder / checkpoint_files.FOLDER
    markers = (
        kept / one.name / checkpoint_files.MARKER for one in checkpoint_files.list_complete(kept)
    )
    # From a damaged one on, the folds are scored again.
    scores: list[dict[str, float]] = list(takewhile(bool, (read_json_or(m, {}) for m in markers)))

    def emit(kind: str, **fields: Any) -> None:
        events.write(kind, seconds=time.perf_counter() - started, **fields)

    emit("start", step=len(scores), total=len(folds) + 1)
    for step, fold in list(enumerate(folds, 1))[len(scores) :]:
        scores.append(fitter.validate(*fold))
        emit("metrics", step=step, values={f"val/{k}": value for k, value in scores[-1].items()})
        events.make_durable()
        write_json(
            kept / checkpoint_files.CheckpointId(step, step).name / checkpoint_files.MARKER,
            scores[-1],
        )
    calibration = fitter.calibration(lambda text: emit("message", text=text))
    fitter.package(
        fitter.fit(np.arange(len(fitter.rows))), folder / "output" / "model", calibration
    )
    write_json(folder / "output" / "folds.json", scores)
    emit("end", step=len(folds) + 1)


def main(job: Job) -> None:
    spec = Spec.model_validate(training_settings(job)["spec"])
    place = placement.detect()
    rows = Rows(Path(os.environ.get(staging.VARIABLE, training_settings(job)["inputs"]["train"])))
    with ExitStack() as stack:
        client = None
        if (
            library_of(spec.model.name) == "xgboost"
            and training_settings(job)["workers"] * place.size > 1
        ):
            from training.tabular import on_dask  # noqa: PLC0415 (optional package)

            client = stack.enter_context(on_dask.start_cluster(job, place))
        if place.rank == 0:
            events = EventLog.of_this_job()
            assert events
            if client:
                events.write(
                    "message", text=f"XGBoost trains on {len(client.nthreads())} Dask workers."
                )
            train(Fitter(job, spec, rows, client), Path(job.folder), events)


if __name__ == "__main__":
    run_as_rank(main)
