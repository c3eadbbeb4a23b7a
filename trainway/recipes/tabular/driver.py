"""The driver of the recipe `tabular`."""

# ruff: noqa: PLC0415 (matplotlib is slow to import)

import json
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from trainway.core.errors import BadInput, suggest
from trainway.core.extras import install_command
from trainway.core.files import file_digest, write_json
from trainway.core.home import Home
from trainway.data.store.versions import Version
from trainway.evaluation import metrics
from trainway.evaluation.problems import Problem
from trainway.evaluation.rows import Scores
from trainway.execution.workers import DASK_NEEDS
from trainway.models import packages
from trainway.models.config import FILE, read_config
from trainway.models.descriptions import Lineage
from trainway.recipes.base import Champion, HeldOut, RecipeDriver, Scored
from trainway.recipes.common import builtin, data_access, plugins, supervised
from trainway.recipes.common.objectives import Objective
from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.tabular.data_kind import KIND
from trainway.recipes.tabular.estimators import library_of
from trainway.recipes.tabular.explanation import open_columns, unpack_explanation
from trainway.recipes.tabular.inputs import RowReader
from trainway.recipes.tabular.suggest import draft_for
from trainway.runs.jobs import one_process_per_node
from trainway.runs.run import Run
from trainway.runtime.job import Job
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.base import Target

TRIAL_FOLDS = 5
MAX_CELLS_ON_DASK = 5_000_000


class FoldObjective(Objective):
    """The mean score over cross-validation folds of the training split."""

    @classmethod
    def metric_of(cls, run: Run) -> str:
        metric, known = (
            super().metric_of(run),
            supervised.problem_for(run, data_access.dataset_of(run)).metrics,
        )
        known += tuple(run.spec.train.metrics)
        if metric not in ("auto", *known):
            raise BadInput(
                f"This table has no {metric} to rank by.",
                suggest(metric, known),
                code="evaluation.unknown_metric",
            )
        return known[0] if metric == "auto" else metric

    @classmethod
    def validate(cls, spec: Spec, section: str) -> Iterator[ValidationIssue]:
        if section == "scale" and spec.scale and spec.scale.goal is not None:
            problem = "a table is fitted in one go, with no scores on the way."
            yield ValidationIssue("scale.goal", spec.scale.goal, problem)

    @classmethod
    def trial_overrides(cls, spec: Spec) -> list[str]:
        return [f"train.folds={spec.train.folds or TRIAL_FOLDS}"]

    @classmethod
    def scaling_settings(cls, spec: Spec) -> Tree:
        return {"train.folds": spec.train.folds}

    def so_far(self, logged: list[float]) -> float:
        return statistics.fmean(logged)


class TabularDriver(RecipeDriver):
    """The driver that fits and scores estimators on tables."""

    data_kind = KIND
    libraries = (
        "sklearn.ensemble",
        "sklearn.compose",
        "pandas",
        "pyarrow.parquet",
        "pydantic.main",
    )
    settings = (
        *("data.missing", "data.read_as"),
        *("data.label", "data.text", "data.splits", "data.val_fraction", "data.group", "data.id"),
        *("data.task", "data.columns", "data.decimal", "data.dates", "data.encoding", "data.time"),
        *("model.name", "model.args", "model.code"),
        *("train.seed", "train.folds", "train.class_weights", "train.metrics", "train.threshold"),
    )
    settings_advice = "An estimator's settings go in model.args."
    objective = FoldObjective
    input_reader = RowReader
    keeps_drift_reference = is_auditable = True
    main_settings = ("data.label", "model.name")
    needs_shared_storage = True  # workers on other nodes read the table by the first one's path
    needs_every_checkpoint = True  # they are the scores of its folds
    dask_trial_module = "training.tabular.dask_trial"

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        return {"model.name": "boosting", "gate.metric": "auto", "compute.device": "cpu"}

    def requirements(self, spec: Spec, home: Home, target: Target) -> tuple[str, ...]:
        library = library_of(spec.model.name)
        for_estimator = () if library == "sklearn" or spec.model.code else (library,)
        return (
            "scikit-learn",
            "pandas",
            "pyarrow",
            "numpy",
            "pydantic",
            *DASK_NEEDS,
            *for_estimator,
            *plugins.requirements(spec, home),
        )

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        known = (
            "auto",
            *metrics.CLASSIFICATION,
            *metrics.BINARY,
            *metrics.REGRESSION,
            *spec.train.metrics,
        )
        yield from builtin.issues(spec, list(dict.fromkeys(known)))
        yield from plugins.issues(spec)
        if spec.data and spec.data.multi_label:
            yield ValidationIssue(
                "data.multi_label", True, "this needs the recipe image or language."
            )
        if spec.data and spec.data.time and spec.data.group_rule:
            problem = "a group may span both sides of a moment, so set this or data.time."
            yield ValidationIssue("data.group", spec.data.group, problem)
        library = library_of(spec.model.name)
        if not (spec.environment.is_custom or spec.model.code or find_spec(library)):
            advice = install_command(library) if library == "xgboost" else "Install it with pip."
            yield ValidationIssue("model.name", spec.model.name, f"this needs {library}. {advice}")
        if spec.compute.nodes > 1 and library != "xgboost":
            yield ValidationIssue(
                "compute.nodes", spec.compute.nodes, "only xgboost trains on several."
            )

    def prepare(self, run: Run, dataset: Version | None) -> dict[str, Path]:
        assert dataset
        spec = run.spec
        if spec.train.class_weights and not dataset.classes:
            raise BadInput(
                "This is regression, which has no classes for train.class_weights.",
                code="recipe.class_weights_not_applicable",
            )
        builtin.training_splits(spec, dataset)
        inputs = {}
        if (files := self.code_files(spec, run.home)) is not None:
            inputs["code"] = self.copy_code(run, files)
        supervised.prepare(run, dataset, inputs.get("code"))
        # A trial costs about as much as trying its model out.
        if (spec.model.args or spec.model.name != "boosting") and not run.read().parent:
            request = spec.model.model_dump(include={"name", "args"})
            request |= {
                "classifies": bool(dataset.classes),
                "code": inputs.get("code") and str(inputs["code"]),
            }
            builtin.call_in_environment(
                run, "training.tabular.estimators", request, "Trying the model"
            )
        return inputs | {"train": data_access.pack(run, KIND, ["train"])}

    def training_job(self, run: Run) -> Job:
        job = builtin.training_job(run, "training.tabular.train")
        return one_process_per_node(replace(job, data=None))  # it is not staged on nodes' disks

    def evaluate(
        self, run: Run, held_out: HeldOut | None, champion: Champion | None, report: Path
    ) -> Scored:
        from trainway.evaluation import figures

        assert held_out
        data = data_access.pack_held_out(run, held_out, self.data_kind)
        scores, problem = supervised.evaluate(run, held_out, data, champion, report)
        figures.draw_importance(unpack_explanation(report), report / "feature-importance.png")
        return Scored(
            scores["challenger"] | _read_fold_scores(run), scores.get("champion"), problem
        )

    def problem_of(self, run: Run) -> Problem:
        return supervised.evaluated_problem(run)

    def suggest_for_data(self, found: FoundData) -> Draft | None:
        return draft_for(found) if found.kind.samples_are_rows else None

    def export(self, run: Run, into: Path, lineage: Lineage) -> str:
        package = builtin.fetch_package(run, into)
        config = read_config(package)
        config["open_columns"] = open_columns(run.folder / "report")
        write_json(package / FILE, config)
        outputs = builtin.LABELS if config["classes"] else {"label": "double"}
        packages.save_for_mlflow(
            package, into, dict.fromkeys(config["features"], "any"), outputs, lineage
        )
        # A run that began under an earlier release has left no digest.
        return config.get("weights_sha256") or file_digest(package / "estimator.pickle")

    def settings_to_reuse(self, package: Path, kept: Tree) -> Tree:
        config = read_config(package)
        task = "classification" if config["classes"] else "regression"
        data = kept["data"] | {"columns": config["features"], "task": task}
        return kept | {
            "data": data,
            "model": {"name": config["name"]},
            "compute": {"device": "cpu"},
        }

    def is_small(self, dataset: Version) -> bool:
        return sum(dataset.splits.values()) * len(dataset.report["columns"]) <= MAX_CELLS_ON_DASK


def _read_fold_scores(run: Run) -> Scores:
    if not run.spec.train.folds:
        return {}
    folds = json.loads(run.target.storage.read(f"{run.job_folder('train')}/output/folds.json"))
    scores: Scores = {}
    for name in (name for name in folds[0] if all(name in fold for fold in folds)):
        values = [fold[name] for fold in folds]
        if not all(map(math.isfinite, values)):  # as a user's own metric may be
            continue
        scores |= {
            f"cv_{name}": statistics.fmean(values),
            f"cv_{name}_std": statistics.stdev(values),
        }
    return scores


DRIVER = TabularDriver()
