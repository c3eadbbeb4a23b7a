"""Telling whether a run belongs to the project whose model it names.

Model names are global to a registry, and a spec's is by default that of its file. So two people may
well choose the same one for models that have nothing to do with each other.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput
from trainway.data.splits import leakage
from trainway.environments import snapshots
from trainway.models.registry import Registry
from trainway.pipeline.gate.unseen import UnseenSamples
from trainway.pipeline.model_card import stored_facts
from trainway.recipes.registry import recipe_of
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.gate import as_list
from trainway.tracking.mlflow_store import find_mlflow_run
from trainway.tracking.tag_names import (
    CODE_DIGEST_TAG,
    DATASET_DIGEST_TAG,
    PROMOTIONS_TAG,
    RECIPE_TAG,
    USER_TAG,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

SHARED_MODEL = "shared_model"
MIN_COMMON_SAMPLES = 0.1  # of the smaller training set; fewer may be the same by chance
# What one person's runs of one project have in common.
MARKS = ("data.source", "data.label", "script.command")


def require_own_project(run: Run) -> None:
    """Raise `BadInput` if the model that the run would add a version to seems another project's."""
    if not run.read().parent and (clash := find_clash(run)):
        raise BadInput(*clash, code="gate.model_of_another_project")


def find_clash(run: Run) -> tuple[str, str] | None:
    """Return the cause and the advice, if nothing links the run to its model's champion.

    Without a champion, the first version stands for the project.
    """
    spec, tracking = run.spec, Tracking(run)
    is_settled = SHARED_MODEL in spec.gate.accept or "registration" not in run.read().stages
    if is_settled or not tracking.is_shared:
        return None

    def find() -> tuple[str, str] | None:
        registry, name = Registry(run.home, tracking.uri), spec.registered_name
        if not (versions := registry.versions(name)):
            return None
        champion = registry.champion(name)
        version = next((one for one in versions if int(one.version) == champion), versions[0])
        # Releases that name no user also checked no link, so their promotions show none.
        former = [one for one in versions if {PROMOTIONS_TAG, USER_TAG} <= one.tags.keys()]
        if any(map(registry.owners.is_from_this_home, [version, *former])):
            return None
        colleague = registry.owners.colleague_of(version)
        if _has_same_origin(run, registry, version):
            return None
        if not colleague and _resembles(run, registry, version):
            return None
        whose = f"belongs to {colleague}" if colleague else "comes from another home"
        return (
            f"{name}/{version.version} {whose}, and has no data or code in common with this run, "
            "so it may be another project's.",
            "To keep them apart, set model_name to a name of your own. To share the model, set "
            f"gate.accept={as_list([*spec.gate.accept, SHARED_MODEL])}.",
        )

    return tracking.with_retries(find)


def _has_same_origin(run: Run, registry: Registry, version: ModelVersion) -> bool:
    """Tell whether a version trained on this run's data, or else, if only that reads the data, ran its code."""
    dataset, digest = run.read().dataset, version.tags.get(DATASET_DIGEST_TAG)
    if not (dataset and digest):
        return _has_same_code(run, version)
    unseen = UnseenSamples(run, registry)
    if any(one.digest == digest for one in unseen.store.versions_ever(dataset.name)):
        return True
    if not unseen.knows_samples:  # One script may well serve several projects.
        return _has_same_code(run, version) and _shares_a_setting(
            run, registry, version, ["data.source"]
        )
    with suppress(BadInput):  # Its artifacts may be closed to this person.
        if theirs := unseen.stored_digests(version, digest):
            ours = leakage.digest_training_samples(unseen.samples(dataset.digest))
            return leakage.common_share(ours, theirs) >= MIN_COMMON_SAMPLES
    return False


def _has_same_code(run: Run, version: ModelVersion) -> bool:
    digest = version.tags.get(CODE_DIGEST_TAG)
    if copy := run.read().inputs.get("code"):  # whose original may have changed since
        return PurePosixPath(copy).name == digest
    files = recipe_of(run.spec).code_files(run.spec, run.home)
    return files is not None and snapshots.digest(files) == digest


def _resembles(run: Run, registry: Registry, version: ModelVersion) -> bool:
    """Tell whether a version from another of this person's homes was made for the same task."""
    if version.tags.get(RECIPE_TAG) != run.spec.recipe:
        return False
    if dataset := run.read().dataset:
        classes = UnseenSamples(run, registry).store.find(str(dataset)).classes
        if classes and (known := stored_facts(registry, version).get("per_class")):
            return not set(known).isdisjoint(classes)
    return _shares_a_setting(run, registry, version, MARKS)


def _shares_a_setting(
    run: Run, registry: Registry, version: ModelVersion, keys: Sequence[str]
) -> bool:
    """Tell whether the version's run had the same value in any of these settings, but for its folder."""
    try:
        logged = find_mlflow_run(registry.client, version.run_id or "")
    except BadInput:  # This person may not read it.
        return False
    params, settings = logged.data.params if logged else {}, run.spec.flat()
    for key in keys:
        theirs, ours = params.get(f"spec.{key}", params.get(key)), settings.get(key)
        if ours and theirs:
            text = ours if isinstance(ours, str) else json.dumps(ours)
            if PurePosixPath(text).name == PurePosixPath(theirs).name:
                return True
    return False
