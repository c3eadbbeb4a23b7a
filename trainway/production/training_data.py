"""The dataset that a registered model was trained on, for work that has no run of its own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.progress import Progress
from trainway.data.kind import Packing
from trainway.data.store.versions import Store, Version
from trainway.production.model_runs import RegisteredVersion
from trainway.recipes.common.data_ops import DataOps
from trainway.recipes.data_kinds import kind_named
from trainway.tracking.tag_names import DATASET_DIGEST_TAG, DATASET_TAG


def dataset_of(registered: RegisteredVersion, advice: str) -> Version:
    """Find the model's training dataset in this home, under whatever name.

    Raises:
        BadInput: With the `advice`, if the home lacks the version or its files.
    """
    store, digest = Store(registered.registry.home), registered.tag(DATASET_DIGEST_TAG)
    versions = (one for name in store.names() for one in store.versions(name))
    version = next((one for one in versions if one.digest == digest), None)
    if not (version and store.has_bytes_of(digest)):
        name = registered.tag(DATASET_TAG)
        raise BadInput(
            f"The dataset of {registered.reference}, {name}, is not in this home.",
            advice,
            code="model.missing_dataset",
        )
    return version


def pack(home: Home, version: Version, splits: Sequence[str], progress: Progress) -> Path:
    """Pack these splits as evaluation reads them, and return their folder."""
    request = Packing(version.digest, list(splits))
    return home / DataOps(home, progress).pack(kind_named(version.kind), request)
