"""Environments on Azure ML, which builds an image when the first job needs it."""

# ruff: noqa: PLC0415 (Azure's SDK is optional)

import shutil
import tempfile
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.progress import Progress
from trainway.environments import resolver
from trainway.environments.definition import Definition, Environment
from trainway.spec.fields import AZURE_ASSET
from trainway.spec.model import Compute
from trainway.targets.azure import documents
from trainway.targets.azure.agent import PYTHON
from trainway.targets.azure.workspace import Workspace, explain_errors, if_it_exists
from trainway.targets.base import EnvironmentBuilder

MAX_CONTEXT_FILES, MAX_CONTEXT_BYTES = 100, 2**20


class AzureEnvironments(Workspace, EnvironmentBuilder):
    """Registers environments in the workspace."""

    def locate(self, definition: Definition) -> tuple[str, str]:
        if definition.image and definition.image.startswith("azureml:"):
            return PYTHON, definition.image
        return PYTHON, f"azureml:trainway:{self._version(definition)}"

    def refusal(self, definition: Definition) -> str | None:
        size = sum(path.stat().st_size for path in definition.files.values())
        if definition.inherit:
            return "an image cannot see this interpreter's packages. Unset environment.inherit."
        if definition.outside or (definition.conda and len(definition.files) > 1):
            return "it names other files, which Azure's build would not have."
        if len(definition.files) >= MAX_CONTEXT_FILES or size > MAX_CONTEXT_BYTES:
            return f"Azure builds from at most {MAX_CONTEXT_FILES} files and 1 MB. Give it a folder of its own."
        return definition.gap

    def build(self, definition: Definition, compute: Compute, progress: Progress) -> Environment:
        _, image = self.locate(definition)
        named = AZURE_ASSET.fullmatch(image)
        with explain_errors("Registering the environment"):
            is_ours_to_check = named and named[2] and not image.startswith("azureml:AzureML-")
            if is_ours_to_check and not self._exists(*image.split(":")[1:]):
                if image == definition.image:
                    raise BadInput(
                        f"The workspace has no environment {image}.",
                        code="azure.no_such_environment",
                    )
                self._register(definition)
        return Environment(
            digest=digest_of(image), python=PYTHON, packages=self._pins(definition), image=image
        )

    def _exists(self, name: str, version: str) -> bool:
        return bool(if_it_exists(lambda: self.client.environments.get(name, version)))

    def _register(self, definition: Definition) -> None:
        from azure.ai.ml import load_environment

        with tempfile.TemporaryDirectory() as folder:
            self.write(definition, Path(folder))
            self.client.environments.create_or_update(
                load_environment(Path(folder, "environment.yml"))
            )

    def write(self, definition: Definition, folder: Path) -> None:
        """Write `environment.yml`, and the build context that it names."""
        document, added = documents.environment(self.profile, definition, self._pins(definition))
        document["version"] = self._version(definition)
        (folder / "environment.yml").write_text(documents.to_yaml(document))
        if "build" in document:
            for name, path in definition.files.items():
                (folder / "context" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / "context" / name)
        for name, text in added.items():
            (folder / "context" / name).write_text(text)

    def _wanted(self, definition: Definition) -> list[str]:
        # azureml-mlflow chooses the release of MLflow's client.
        needs = [need for need in definition.needs if not need.startswith("mlflow")]
        needs += documents.TRACKING
        if limit := documents.limit_on_torch(self.profile, definition):
            needs.append(limit)
        return needs

    def _pins(self, definition: Definition) -> list[str]:
        """Resolve the default environment's packages for Azure's nodes.

        Any other environment has no pins.
        """
        if definition.is_built or definition.image:
            return []
        return resolver.resolve(self._wanted(definition), self.home)

    def _version(self, definition: Definition) -> str:
        """Compute the environment's version.

        It follows from what is asked for, so that naming an environment needs no network.
        """
        asked = resolver.with_installed_pins(self._wanted(definition))
        return documents.environment(self.profile, definition, asked)[0]["version"]
