"""The table of exporters, and the exports that are stored with a model's version."""

from __future__ import annotations

import json
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput, suggest
from trainway.models.descriptions import ExportFacts, StoredExport
from trainway.models.packages import files_digest
from trainway.models.registry import Registry
from trainway.tracking.mlflow_store import explain_errors
from trainway.tracking.tag_names import EXPORT_TAG

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

# Each is a function that `training/export/main.py` calls.
BUILT_IN = {"onnx": "training.export.to_onnx:export", "onnx-int8": "training.export.int8:export"}
DOCKER = "docker"  # the format that leaves the model as it is


def exporter_named(name: str) -> str:
    """Return an exporter's function as `module:name`.

    An installed package may have registered it.

    Raises:
        BadInput: If there is no such format.
    """
    known = {one.name: one.value for one in entry_points(group="trainway.exporters")} | BUILT_IN
    if name not in known:
        raise BadInput(
            f"{name} is not a format.",
            suggest(name, [*known, DOCKER]),
            code="model.unknown_export_format",
        )
    return known[name]


def store(
    registry: Registry, version: ModelVersion, name: str, folder: Path, facts: ExportFacts
) -> None:
    """Upload an export to its version's MLflow run, and tag the version with it.

    The tag is written last, so that nobody finds half an export.
    """
    digest = files_digest(folder)
    path = f"exports/{version.version}-{name}-{digest[:12]}"
    stored = json.dumps({"artifact": path, "files_sha256": digest, **facts})
    with explain_errors(registry.uri):
        registry.client.log_artifacts(version.run_id or "", str(folder), path)
        registry.client.set_model_version_tag(
            version.name, str(version.version), EXPORT_TAG + name, stored
        )


def download(registry: Registry, version: ModelVersion, name: str) -> Path:
    """Download a stored export into the home's cache, and return its folder.

    Raises:
        BadInput: If the version has no such export.
    """
    if EXPORT_TAG + name not in version.tags:
        exporter_named(name)
        reference = f"{version.name}/{version.version}"
        raise BadInput(
            f"{reference} has no {name} export.",
            f"Make one with `trainway export {reference} --format {name}`.",
            code="model.no_such_export",
        )
    stored: StoredExport = json.loads(version.tags[EXPORT_TAG + name])
    source = f"runs:/{version.run_id}/{stored['artifact']}"
    return registry.download_files(version, source, stored["files_sha256"])
