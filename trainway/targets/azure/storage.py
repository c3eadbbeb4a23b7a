"""A workspace's datastore, its data assets and its model registry."""

# ruff: noqa: PLC0415 (Azure's SDK is optional)

import re
from collections.abc import Mapping
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.files import build_folder, digest_of
from trainway.core.home import Home
from trainway.runtime.shared_files import LATE_SECONDS
from trainway.spec.fields import AZURE_ASSET
from trainway.targets.azure import documents
from trainway.targets.azure.agent import ROOT
from trainway.targets.azure.blobs import Blobs
from trainway.targets.azure.settings import AzureProfile
from trainway.targets.azure.workspace import Workspace, entity, explain_errors, if_it_exists
from trainway.targets.base import Storage


class AzureStorage(Workspace, Storage):
    """The datastore as a target's storage.

    Its paths start with `ROOT`, which a job replaces by its mounts.
    """

    late_seconds = LATE_SECONDS  # A mount uploads in the background.

    def __init__(self, profile: AzureProfile, home: Home, offline: bool) -> None:
        super().__init__(profile, home)
        self.offline, self.blobs = offline, Blobs(profile, profile.datastore)

    def path(self, name: str) -> str:
        return f"{ROOT}/{name}"

    def blob_name(self, path: str) -> str:
        return f"{self.profile.storage}{path.removeprefix(ROOT)}"

    def put(self, folder: Path) -> str:
        """Upload a folder and register it as a data asset.

        Trainway's code is skipped, since it goes as each job's `code`.
        """
        name = folder.relative_to(self.home.root).as_posix()
        if not self.offline and not (folder / "trainway/targets/azure/agent.py").exists():
            with explain_errors("Registering the data"), self.home.lock(f"put-{folder.name}"):
                if not if_it_exists(lambda: self.client.data.get(*documents.asset_of(name))):
                    folder.stat()
                    self.blobs.upload(folder, self.blob_name(self.path(name)))
                    document = documents.data(name, documents.uri_of(self.profile, name))
                    self.client.data.create_or_update(entity("data", documents.to_yaml(document)))
        return self.path(name)

    def sizes(self, folder: str, pattern: str = "") -> dict[str, int]:
        found = self.blobs.sizes(self.blob_name(folder))
        return {
            name: size for name, size in found.items() if re.search(pattern, f"{folder}/{name}")
        }

    def read(self, path: str, offset: int = 0) -> bytes:
        return self.blobs.read(self.blob_name(path), offset)

    def fetch(self, path: str, into: Path) -> None:
        self.blobs.download(self.blob_name(path), into)

    def remove(self, folder: str) -> None:
        self.blobs.remove(self.blob_name(folder))

    def download(self, source: str) -> Path:
        match = AZURE_ASSET.fullmatch(source)
        assert match
        with explain_errors(f"Finding {source}"):
            asset = (
                self.client.data.get(match[1], match[2])
                if match[2]
                else self.client.data.get(match[1], label="latest")
            )
        if not (place := re.search(r"datastores/(\w+)/paths/(.*)", asset.path)):
            raise BadInput(
                f"{source} lies at {asset.path}, and not in a datastore.",
                "Give that address as data.source.",
                code="azure.asset_outside_datastore",
            )
        folder = self.home / "downloads" / f"azureml-{digest_of(asset.id)[:32]}"
        if not folder.exists():
            with build_folder(folder) as scratch:
                Blobs(self.profile, place[1]).download(
                    place[2].rstrip("/"), scratch / Path(place[2]).name
                )
        return folder / Path(place[2]).name

    def register(self, name: str, model: Path, tags: Mapping[str, str]) -> str:
        from azure.ai.ml.entities import Model

        name, azure_tags = (
            name.replace(".", "-"),
            {key.replace(".", "_")[:100]: text[:1000] for key, text in tags.items()},
        )
        same = {key: azure_tags[key] for key in ("trainway_run_id", "trainway_weights_sha256")}
        with explain_errors("Registering the model in the workspace"):
            versions = if_it_exists(lambda: list(self.client.models.list(name))) or []
            found = next((v for v in versions if same.items() <= (v.tags or {}).items()), None)
            if not found:
                place = f"models/{digest_of(same)[:32]}"
                self.blobs.upload(model, self.blob_name(self.path(place)))
                kind = (
                    "mlflow_model"
                    if "python_function" in (model / "MLmodel").read_text()
                    else "custom_model"
                )
                new = Model(
                    name=name,
                    path=documents.uri_of(self.profile, place),
                    type=kind,
                    tags=dict([*azure_tags.items()][-50:]),
                )
                found = self.client.models.create_or_update(new)
        return f"azureml:{found.name}:{found.version}"
