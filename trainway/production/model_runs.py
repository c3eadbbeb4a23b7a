"""Runs that use a registered model, and train none: those of `evaluate` and `predict`."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import yaml

from trainway.core.caches import build_cached_folder, discard, is_cached
from trainway.core.errors import BadInput, DamagedFile
from trainway.core.extras import require
from trainway.core.files import check_format, read_json
from trainway.core.home import Home, starting_folder
from trainway.evaluation import drift_reference
from trainway.evaluation.drift_reference import DriftReference
from trainway.models import exporters
from trainway.models.config import ModelConfig, read_config
from trainway.models.loaders import download_with_loader
from trainway.models.packages import model_files_in
from trainway.models.registry import Registry
from trainway.pipeline import start, validation
from trainway.pipeline.gate.checks import gate_issues
from trainway.production.predict import outputs, parts
from trainway.production.predict.request import PredictRequest
from trainway.recipes.base import RecipeDriver
from trainway.recipes.registry import recipe_named
from trainway.runs.record import Record
from trainway.runs.results import UsedModel
from trainway.runs.run import Run
from trainway.spec.fields import DATASET_VERSION, URL, to_name
from trainway.spec.issues import ValidationIssue, missing_path_problem
from trainway.spec.load import Check, revise
from trainway.spec.migrations import Tree, migrate_spec
from trainway.spec.model import Spec
from trainway.tracking.mlflow_store import download_artifact, explain_errors
from trainway.tracking.tag_names import (
    CODE_DIGEST_TAG,
    DATASET_DIGEST_TAG,
    RECIPE_TAG,
    RUN_ID_TAG,
    WEIGHTS_SHA256_TAG,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

KEPT = ("name", "recipe", "script", "environment", "env", "experiment", "model_name")
KEPT_OF_DATA = (
    "source",
    "label",
    "text",
    "id",
    "group",
    "decimal",
    "dates",
    "encoding",
    "missing",
    "read_as",
    "multi_label",
    "prompt",
    "completion",
)


@dataclass(frozen=True)
class RegisteredVersion:
    """A model version that Trainway has registered, with its files downloaded into the home."""

    registry: Registry
    version: ModelVersion
    folder: Path  # the MLflow model

    @classmethod
    def find(cls, home: Home, reference: str) -> RegisteredVersion:
        """Find and download `NAME@champion` or `NAME/3`."""
        registry = Registry(home)
        version = registry.find(reference)
        if RECIPE_TAG not in version.tags:
            raise BadInput(
                f"{reference} was not made by Trainway.",
                "Load it with MLflow itself.",
                code="model.not_from_trainway",
            )
        return cls(registry, version, download_with_loader(registry, version))

    @property
    def reference(self) -> str:
        return f"{self.version.name}/{self.version.version}"

    @property
    def package(self) -> Path:
        """The folder of the packaged model."""
        return model_files_in(self.folder)

    @property
    def recipe(self) -> RecipeDriver:
        return recipe_named(self.tag(RECIPE_TAG))

    def tag(self, name: str) -> str:
        return self.version.tags.get(name, "")

    @property
    def predictor(self) -> Path:
        """The folder whose `inference.py` predicts."""
        return self.recipe.predictor_in(self.folder)

    def predictor_for(self, export: str | None) -> Path:
        """Return the package of the export in that format, or else the model's own."""
        return exporters.download(self.registry, self.version, export) if export else self.predictor

    @property
    def interpreter(self) -> str:
        """The Python that trained the model, whose packages its code may need, or else this one."""
        run = Run(self.registry.home, self.tag(RUN_ID_TAG))
        environment = run.read().environment if run.exists() else None
        is_here = environment and os.path.exists(environment.python)
        return environment.python if environment and is_here else sys.executable

    def interpreter_for(self, export: str | None) -> str:
        """Choose the Python that runs the model or an export.

        An export needs nothing of the environment that trained it.
        """
        if export in exporters.BUILT_IN:
            require("onnxruntime", "onnx", "An ONNX model")
        return sys.executable if export else self.interpreter

    def stored_drift_reference(self) -> DriftReference | None:
        """Download the version's drift reference, if it has an intact one."""
        name = drift_reference.artifact_name(self.tag(WEIGHTS_SHA256_TAG))
        client, run_id = self.registry.client, self.version.run_id or ""
        with explain_errors(self.registry.uri), tempfile.TemporaryDirectory() as scratch:
            if name not in (artifact.path for artifact in client.list_artifacts(run_id)):
                return None
            try:
                stored = read_json(download_artifact(client, run_id, name, scratch))
            except DamagedFile:  # It can be made again from the dataset.
                return None
        return cast(DriftReference, check_format(stored, drift_reference.FORMAT, name))

    def config(self) -> ModelConfig:
        return read_config(self.predictor)

    def trained_with(self) -> Tree:
        """Return the spec that the model was trained with, in today's keys."""
        kept = self.folder.with_name(f"{self.folder.name}-spec")
        if not (is_cached(kept) and (kept / "spec.yaml").exists()):
            discard(kept)
            with explain_errors(self.registry.uri), build_cached_folder(kept) as scratch:
                run_id = self.version.run_id or ""
                download_artifact(self.registry.client, run_id, "spec.yaml", scratch)
        with suppress(yaml.YAMLError):
            if isinstance(spec := yaml.safe_load((kept / "spec.yaml").read_bytes()), dict):
                return migrate_spec(spec)
        discard(kept)
        raise DamagedFile(
            f"The artifact spec.yaml of MLflow's run {self.version.run_id} is damaged."
        )

    def spec_for(
        self, target: str | None, overrides: Sequence[str], check: Check | None = None
    ) -> Spec:
        """Build a spec for using the model: what still counts of its training spec, and then the overrides."""
        trained = self.trained_with()
        tree = {key: trained[key] for key in KEPT if key in trained}
        if trained.get("data"):
            tree["data"] = {
                key: value for key, value in trained["data"].items() if key in KEPT_OF_DATA
            }
        tree["gate"] = trained["gate"] | {"min": None, "require": {}, "datasets": []}
        tree = self.recipe.settings_to_reuse(self.package, tree)
        chosen = [f"compute.target={target}"] if target else []
        return revise(tree, [*overrides, *chosen], self.reference, check)


def _issues(home: Home, with_data: bool, spec: Spec) -> Iterator[ValidationIssue]:
    yield from validation.path_issues(spec, "environment.")
    if with_data:
        yield from validation.source_issues(home, spec)
        if spec.gate.has_bounds or spec.gate.datasets:
            yield from gate_issues(home, spec)
    yield from validation.target_issues(home, spec)


def open_evaluation(
    home: Home,
    model: str,
    source: str,
    target: str | None = None,
    overrides: Sequence[str] = (),
    run_id: str | None = None,
) -> Run:
    """Store a new run that scores a model on `source`, or return the run `run_id` if it exists."""
    run = start.run_called(home, run_id)
    if not run.exists():
        start.create(run, draft_evaluation(home, model, source, target, overrides, run.id))
    return run


def draft_evaluation(
    home: Home, model: str, source: str, target: str | None, overrides: Sequence[str], run_id: str
) -> Record:
    """Check a request to score a model, and build its run's record without storing it."""
    registered = RegisteredVersion.find(home, model)
    name = to_name(f"{registered.version.name[:80]}-evaluation")
    settings = [f"data.source={source}", f"data.name={name}", *overrides]
    spec = registered.spec_for(target, settings, partial(_issues, home, True))
    inputs = {"model": registered.package} | registered.recipe.inputs_to_reuse(
        spec, home, registered.folder, registered.tag(CODE_DIGEST_TAG)
    )
    return start.build_record(
        home,
        spec,
        run_id,
        "evaluate",
        request={"model": registered.reference, "source": source},
        inputs={name: str(path.relative_to(home.root)) for name, path in inputs.items()},
        uses=UsedModel(
            model=registered.reference, dataset_digest=registered.tag(DATASET_DIGEST_TAG)
        ),
    )


def open_prediction(
    home: Home, asked: PredictRequest, target: str | None = None, run_id: str | None = None
) -> Run:
    """Check a request and store a new run that predicts, or return the run `run_id` if it exists."""
    run, base = start.run_called(home, run_id), starting_folder()
    if run.exists():
        return run
    inputs, output = asked.inputs, asked.output
    file = base / Path(output).expanduser() if output else run.folder / "predictions.parquet"
    registered = RegisteredVersion.find(home, asked.model)
    config = registered.config()
    asked = outputs.settle_request(asked, config)
    if not inputs:
        raise BadInput(
            "There is nothing to predict on.", "Give at least one input.", code="predict.no_inputs"
        )
    for one in inputs:
        is_a_path = not (
            parts.reader_for(config).takes_typed_text
            or URL.match(one)
            or DATASET_VERSION.fullmatch(one)
        )
        if is_a_path and (problem := missing_path_problem(str(base / Path(one).expanduser()))):
            raise BadInput(f"{one}: {problem}", code="predict.missing_input")
    spec = registered.spec_for(target, asked.overrides, partial(_issues, home, False))
    request = {"model": registered.reference, "inputs": list(inputs), "output": str(file)}
    record = start.build_record(
        home,
        spec,
        run.id,
        "predict",
        request={**request, **asked.options.to_json(), "output_format": asked.output_format},
        inputs={"model": str(registered.predictor.relative_to(home.root))},
        uses=UsedModel(
            model=registered.reference,
            dataset_digest=registered.tag(DATASET_DIGEST_TAG),
            base=str(base),
        ),
    )
    start.create(run, record)
    return run
