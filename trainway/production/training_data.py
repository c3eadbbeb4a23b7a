"""The dataset that a registered model was trained on, for work that has no run of its own."""

from __future__ import annotations

from collections.abc import Sequence

from trainway.core.errors import BadInput
from trainway.data.store.versions import Store, Version
from trainway.production.model_runs import RegisteredVersion
from trainway.recipes.common.data_ops import DataOps


def dataset_of(registered: RegisteredVersion, advice: str) -> Version:
    """Its version in this home, under whatever name.

    Raises:
        BadInput: With the `advice`, if the home lacks the version or its files.
    """
    store, digest = Store(registered.registry.home), registered.tag("dataset_digest")
    versions = (one for name in store.names() for one in store.versions(name))
    version = next((one for one in versions if one.digest == digest), None)
    if not (version and store.has_bytes_of(digest)):
        name = registered.tag("dataset")
        raise BadInput(
            f"The dataset of {registered.reference}, {name}, is not in this home.", advice
        )
    return version


def packed(operations: DataOps, version: Version, splits: Sequence[str]) -> str:
    """The folder in the home that has these splits, as evaluation reads them."""
    if version.kind == "images":
        return operations.pack_images(version.digest, list(splits), None)
    pack = operations.pack_texts if version.kind == "text" else operations.pack_table
    return pack(version.digest, list(splits))
