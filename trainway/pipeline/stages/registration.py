"""Stage 6: a model version with its lineage, and perhaps a new champion."""

import json
import shutil
import tempfile
from pathlib import Path

import yaml

from trainway.data.splits.identity import load_samples
from trainway.data.splits.leakage import digest_training_samples
from trainway.data.store.versions import Store
from trainway.evaluation import drift_reference
from trainway.models.descriptions import Lineage
from trainway.models.packages import files_digest
from trainway.models.registry import Registry
from trainway.pipeline.gate import unseen
from trainway.pipeline.gate.verdict import Verdict, judge
from trainway.pipeline.model_card import store_card
from trainway.pipeline.references import lineage_of_references
from trainway.pipeline.stages import stage
from trainway.pipeline.stages.evaluation import score_against_champion
from trainway.recipes.registry import recipe_of
from trainway.runs.git import state as git_state
from trainway.runs.record import Record
from trainway.runs.results import Evaluation, RegisteredModel, headline
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.secrets import for_sharing
from trainway.tracking.tag_names import (
    FILES_TAG,
    METRICS_TAG,
    MLFLOW_VERSION_TAG,
    REASON_TAG,
    USER_TAG,
    WEIGHTS_SHA256_TAG,
    as_tags,
)


@stage("registration", stored=lambda record: record.model)
def register_model(run: Run, evaluation: Evaluation) -> RegisteredModel | None:
    """Register the model, and promote it if the evaluation says so. A script may have left none."""
    tracking, name, record = Tracking(run), run.spec.registered_name, run.read()
    registry = Registry(run.home, tracking.uri)
    lineage = _lineage(record) | lineage_of_references(run.home, record)
    run.progress("Registering")
    tracking.tags(as_tags(lineage))
    weights, files, path = _upload(run, tracking, lineage)
    if weights is None:
        run.log.info("The run left no model to register.")
        return None
    tags = record.all_tags | as_tags(lineage)
    tags |= {WEIGHTS_SHA256_TAG: weights, METRICS_TAG: json.dumps(headline(evaluation.metrics))}
    tags[USER_TAG] = record.user
    tags |= git_state.to_tags(record.git)
    if files:
        tags[FILES_TAG] = files

    def add_and_judge() -> tuple[int, Verdict | None]:
        with registry.locked(name):
            version = registry.add(name, tracking.run_id, path, tags)
            return version, _promote_if_better(registry, run, version, evaluation)

    version, verdict = tracking.with_retries(add_and_judge)
    while verdict is None:
        run.log.info("The champion has changed since it was scored; scoring the new one.")
        evaluation = score_against_champion(run, record.dataset, record.step)
        version, verdict = tracking.with_retries(add_and_judge)
    model = RegisteredModel(name=name, version=version, weights_sha256=weights, **verdict._asdict())
    if targets_registry := run.target.registry:
        folder = tracking.with_retries(lambda: registry.download(registry.find(str(model))))
        there = targets_registry.register(name, folder, tags | {MLFLOW_VERSION_TAG: str(version)})
        model = model.model_copy(update={"on_target": there})
        run.log.info(f"Registered {there}.")
    tracking.with_retries(lambda: store_card(registry, run, str(model)))
    run.log.info(f"Registered {model}. {model.reason}")
    return model


def _promote_if_better(
    registry: Registry, run: Run, version: int, evaluation: Evaluation
) -> Verdict | None:
    """Judge a version, and make it the champion if it wins.

    It returns None if the champion is no longer the one that was scored.
    """
    name, scored = run.spec.registered_name, evaluation.champion
    champion = registry.champion(name)
    if champion == version:  # an earlier driver got this far
        return Verdict(True, registry.find(f"{name}/{version}").tags.get(REASON_TAG, ""))
    if champion != (scored.version if scored else None):
        return None
    verdict = judge(run.spec.gate, evaluation, run.read().doubts, name, version)
    kept = evaluation.model_dump(include={"gate", "champion"}) | verdict._asdict()
    # A tag's length is limited, and the reason has the doubts.
    for part in (kept, kept["gate"], kept["champion"] or {}):
        part.pop("doubts", None)
        for key in part.keys() & {"classes_added", "classes_removed"}:
            del part[key][10:]
    registry.record_verdict(name, version, verdict.reason, kept)
    if verdict.promoted:
        registry.set_champion(name, version, verdict.reason)
    return verdict


def _lineage(record: Record) -> Lineage:
    assert record.environment
    lineage: Lineage = {
        "run_id": record.run_id,
        "recipe": record.spec["recipe"],
        "environment_digest": record.environment.digest,
        "code_digest": Path(record.inputs.get("code", record.library)).name,
        "library_digest": record.library,
    }
    if record.fingerprint:
        lineage["network"] = record.fingerprint["network"]
    if record.started_from:
        lineage["started_from"] = record.started_from
    if record.dataset:
        lineage |= {"dataset": str(record.dataset), "dataset_digest": record.dataset.digest}
    return lineage


def _upload(run: Run, tracking: Tracking, lineage: Lineage) -> tuple[str | None, str | None, str]:
    """Upload the model and its companion files to MLflow.

    Returns:
        The digests of the weights and of the files, and the model's path among the run's artifacts.
    """
    with tempfile.TemporaryDirectory(dir=run.folder) as scratch:
        beside, record = Path(scratch, "artifacts"), run.read()
        spec = for_sharing(record.spec)
        weights = recipe_of(run.spec).export(run, Path(scratch, "model"), lineage | {"spec": spec})
        beside.mkdir()
        # An extended run must not overwrite the versions that it has registered already.
        earlier = [model.weights_sha256 for model in record.earlier_models]
        path = "model" if earlier[:1] in ([], [weights]) else f"model-{str(weights)[:12]}"
        files = None
        if weights is not None and weights not in earlier:
            files = files_digest(Path(scratch, "model").rename(beside / path))
        if weights and (reference := run.folder / drift_reference.FILE).exists():
            shutil.copy(reference, beside / drift_reference.artifact_name(weights))
        if record.dataset and (kind := recipe_of(run.spec).data_kind_for(run)).has_samples:
            store = Store(run.home)
            samples = load_samples(
                store, kind, store.manifest(record.dataset.digest), read_files=False
            )
            file = beside / unseen.artifact_name(record.dataset.digest)
            file.write_bytes(digest_training_samples(samples))
        (beside / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        shutil.copy(run.folder / "packages.txt", beside)
        # safetensors ignores the umask, and writes files that no other account could load.
        for file in beside.rglob("*.safetensors"):
            shutil.copymode(beside / "spec.yaml", file)
        tracking.artifacts(beside)
    return weights, files, path
