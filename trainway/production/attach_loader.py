"""Attaching a loading function to a version that exists, so that it can predict."""

import json
import tempfile
from pathlib import Path

from trainway.core.home import Home
from trainway.models import loaders
from trainway.models.owners import Named
from trainway.models.packages import model_files_in
from trainway.pipeline.model_card import refresh_card
from trainway.production.model_runs import RegisteredVersion
from trainway.spec.load import revise
from trainway.tracking import permissions
from trainway.tracking.tag_names import DATASET_DIGEST_TAG


def attach_loader(
    home: Home, model: str, function: str, code: Path, overrides: list[str], owner: Named = ()
) -> str:
    """Store `module:function` of the folder `code` with a version, and return its `NAME/VERSION`.

    Raises:
        BadInput: If the model's recipe takes no loader, the function is not there, or the version
            is a colleague's who is not named as its `owner`.
    """
    registered = RegisteredVersion.find(home, model)
    registry, version = registered.registry, registered.version
    settings = registered.recipe.loader_settings(function, code)
    permissions.require_change(registry.client, version.name)
    registry.owners.require_named([version], owner, "attach a loader to it")
    lines = [*overrides, *(f"{key}={json.dumps(value)}" for key, value in settings.items())]
    spec = revise(registered.trained_with(), lines, registered.reference)
    files = model_files_in(registry.download(version))
    with tempfile.TemporaryDirectory() as scratch:
        digest = registered.tag(DATASET_DIGEST_TAG)
        registered.recipe.write_loader(spec, home, digest, files, Path(scratch))
        loaders.store_loader(registry, version, function, Path(scratch))
    refresh_card(registry, registered.reference)
    return registered.reference
