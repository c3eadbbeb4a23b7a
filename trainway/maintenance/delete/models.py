"""Deleting a model's version, or all of them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from trainway.core.caches import discard
from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.evaluation import drift_reference
from trainway.maintenance.delete.plan import Deletion, Item, kept_models, reference_of, size_of
from trainway.models import loaders
from trainway.models.lineage import parents_of
from trainway.models.owners import Named
from trainway.models.registry import REFERENCE, Registry
from trainway.models.served_versions import is_served
from trainway.pipeline.model_card import artifact_stem
from trainway.runs.record import UNFINISHED
from trainway.runs.run import Run
from trainway.runs.run_index import all_records
from trainway.spec.references import all_references_in
from trainway.tracking import mlflow_store, permissions
from trainway.tracking.tag_names import EXPORT_TAG, RUN_ID_TAG, STARTED_FROM_TAG, WEIGHTS_SHA256_TAG

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


def plan(home: Home, reference: str, owner: Named = ()) -> Deletion:
    """List what deleting `NAME/3`, or all of `NAME`, would remove.

    It refuses a version that is in use, and a colleague's unless they are named as its `owner`.
    """
    registry, match = Registry(home), REFERENCE.fullmatch(reference)
    is_whole = bool(match and not (match[2] or match[3]))
    if match and is_whole:
        name = registry.describe(match[1])["name"]  # which refuses an unknown one
        versions = registry.versions(name)
    else:
        versions = [registry.find(reference)]
        name = versions[0].name
    permissions.require_removal(registry.client, name)
    for version in (one for one in versions if RUN_ID_TAG in one.tags):
        permissions.require_run_removal(
            registry.client, version.run_id or "", reference_of(version)
        )
    registry.owners.require_named(versions, owner, "delete it")
    _refuse_if_needed(registry, name, versions)
    items = [item for version in versions for item in _items_of(registry, version)]

    @contextmanager
    def guard() -> Iterator[None]:
        with registry.locked(name):
            _refuse_if_needed(registry, name, versions)
            yield
        if is_whole and not registry.versions(name):  # Its lock is one of its tags.
            with mlflow_store.explain_errors(registry.uri):
                registry.client.delete_registered_model(name)

    subject = f"the model {name}" if is_whole else f"the model {reference_of(versions[0])}"
    return Deletion(subject, items, list(_notes(home, versions)), guard)


def _refuse_if_needed(registry: Registry, name: str, versions: list[ModelVersion]) -> None:
    doomed = set(map(reference_of, versions))
    if (champion := f"{name}/{registry.champion(name)}") in doomed:
        advice = f"Promote another version first, or run `trainway models retire {name}`."
        raise BadInput(f"{champion} is the champion.", advice, code="delete.champion")
    for version in versions:
        if is_served(registry.home, name, int(version.version)):
            raise BadInput(
                f"{reference_of(version)} is being served.",
                "Stop that server first.",
                code="delete.model_being_served",
            )
    for other in kept_models(registry):
        base = next((parent for parent in parents_of(other) if parent in doomed), None)
        if base and reference_of(other) not in doomed:
            how = "from the weights of" if base == other.tags.get(STARTED_FROM_TAG) else "with"
            cause = f"{reference_of(other)} was trained {how} {base}."
            raise BadInput(cause, "Delete that one first.", code="delete.model_has_descendant")
    for record in all_records(registry.home):
        used = {*record.parents, *all_references_in(record.spec)} & doomed
        if used and record.status in UNFINISHED:
            raise BadInput(
                f"The run {record.run_id} is using {used.pop()}.",
                "Wait, or cancel it.",
                code="delete.in_use_by_run",
            )


def _items_of(registry: Registry, version: ModelVersion) -> Iterator[Item]:
    home, reference, run_id = registry.home, reference_of(version), version.run_id or ""
    exports = [
        json.loads(v)["artifact"] for k, v in version.tags.items() if k.startswith(EXPORT_TAG)
    ]
    model_path = (version.source or "").removeprefix(f"runs:/{run_id}/")
    copies = [
        registry.cache_for(version, f"runs:/{run_id}/{path}") for path in (model_path, *exports)
    ]
    copies += loaders.cached_copies(registry, version)
    copies += [copy.with_name(f"{copy.name}-spec") for copy in copies]
    copies += (home / "audits").glob(f"{version.name}-{version.version}-*")
    if copies := [path for path in copies if path.exists()]:
        what = f"copies and audits of {reference}"
        yield Item("home", what, lambda: list(map(discard, copies)), size_of(copies))
    if RUN_ID_TAG in version.tags:  # Another tool's files are not ours to delete.
        paths = [
            model_path,
            *exports,
            *(f"{artifact_stem(version)}.{end}" for end in ("json", "md")),
        ]
        paths.append(drift_reference.artifact_name(version.tags[WEIGHTS_SHA256_TAG]))
        if loaders.loader_of(version):
            paths.append(loaders.artifact_folder(version))
        remove = partial(mlflow_store.delete_artifacts, home, registry.uri, run_id, paths)
        yield Item("MLflow", f"the files, exports and card of {reference}", remove)
    yield Item("MLflow", f"the version {reference}", partial(_delete_version, registry, version))


def _delete_version(registry: Registry, version: ModelVersion) -> None:
    if (run := Run(registry.home, version.tags.get(RUN_ID_TAG, "none"))).exists():
        for one in (run, Run(run.home, run.read().parent or run.id)):
            one.store.set_fingerprint({})  # or `retrain` would take the model for up to date
            if str(one.read().model) == reference_of(version):  # An extended run has a later one.
                one.store.add_warnings(f"Its model, {reference_of(version)}, has been deleted.")
    registry.client.delete_model_version(version.name, str(version.version))
    registry.owners.notify(version, "deleted")


def _notes(home: Home, versions: list[ModelVersion]) -> Iterator[str]:
    for version in versions:
        if (run := Run(home, version.tags.get(RUN_ID_TAG, "none"))).exists():
            model = run.read().model
            yield f"The run {run.read().parent or run.id} stays, with its checkpoints and weights."
            if model and model.on_target:
                yield f"{model.on_target} stays in the target's registry, which deletes no models."
