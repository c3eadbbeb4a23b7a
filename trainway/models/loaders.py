"""A loading function that was attached to a version after it had been registered.

The version's own files never change. The loader is an artifact beside them, and a home joins the two.
"""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from trainway.core.caches import build_cached_folder, is_cached
from trainway.models.packages import files_digest, model_files_in, package_in
from trainway.models.registry import Registry
from trainway.tracking.mlflow_store import explain_errors
from trainway.tracking.tag_names import LOADER_TAG

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


class StoredLoader(TypedDict):
    """An attached loader, whose files are under `artifact` in the version's MLflow run."""

    function: str
    artifact: str
    files_sha256: str


def artifact_folder(version: ModelVersion) -> str:
    """Return the folder of artifacts with every loader that the version has had."""
    return f"loaders/{version.version}"


def loader_of(version: ModelVersion) -> StoredLoader | None:
    return json.loads(version.tags.get(LOADER_TAG, "null"))


def store_loader(registry: Registry, version: ModelVersion, function: str, folder: Path) -> None:
    """Upload what predicts with a version's files. The tag comes last, so nobody finds half of it."""
    digest = files_digest(folder)
    path = f"{artifact_folder(version)}/{digest[:12]}"
    stored = json.dumps(StoredLoader(function=function, artifact=path, files_sha256=digest))
    with explain_errors(registry.uri):
        registry.client.log_artifacts(version.run_id or "", str(folder), path)
        registry.client.set_model_version_tag(
            version.name, str(version.version), LOADER_TAG, stored
        )


def cached_copies(registry: Registry, version: ModelVersion) -> list[Path]:
    """List where the home keeps a version's loader: alone, and joined with the model."""
    if not (loader := loader_of(version)):
        return []
    source = f"runs:/{version.run_id}/{loader['artifact']}"
    return [registry.cache_for(version, one) for one in (source, f"{source} with its model")]


def download_with_loader(registry: Registry, version: ModelVersion) -> Path:
    """Download a version's MLflow model, laid out as if any attached loader had come with it."""
    model = registry.download(version)
    if not (loader := loader_of(version)):
        return model
    _, joined = cached_copies(registry, version)
    if not is_cached(joined):
        source = f"runs:/{version.run_id}/{loader['artifact']}"
        files = registry.download_files(version, source, loader["files_sha256"])
        with build_cached_folder(joined) as scratch:
            shutil.copytree(files, package_in(scratch).parent)
            shutil.copytree(model_files_in(model), package_in(scratch))
    joined.touch()  # `clean` goes by the last use
    return joined
