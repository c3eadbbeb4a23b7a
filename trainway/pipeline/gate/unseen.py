"""Choosing the samples to score: those that the models in question have not trained on."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from typing import TYPE_CHECKING

from trainway.core.errors import DamagedFile
from trainway.data.splits import leakage
from trainway.data.splits.identity import Samples, load_samples
from trainway.data.store.versions import Store
from trainway.models.lineage import parents_of, walk_ancestors
from trainway.models.registry import Registry
from trainway.recipes.base import HeldOut
from trainway.recipes.data_kinds import kind_named
from trainway.recipes.registry import recipe_of
from trainway.runs.run import Run
from trainway.tracking.mlflow_store import download_artifact, explain_errors
from trainway.tracking.tag_names import DATASET_DIGEST_TAG

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

ENOUGH_LEFT = 30  # samples, or half of those that there were


def artifact_name(dataset_digest: str) -> str:
    """Return the name, among an MLflow run's artifacts, of the digests of its training samples."""
    return f"training-samples-{dataset_digest[:12]}.bin"


def are_too_few(held_out: HeldOut) -> bool:
    """Tell whether leaving samples out has left too few to judge by."""
    whole = held_out.count + len(held_out.without)
    return held_out.count < min(ENOUGH_LEFT, whole / 2)


class UnseenSamples:
    """Narrows held-out samples to those that a model has not trained on.

    It caches the dataset versions that it loads for that.
    """

    def __init__(self, run: Run, registry: Registry) -> None:
        self.run, self.registry, self.store = run, registry, Store(run.home)
        # A user's own code picks its held-out samples from the files.
        self.knows_samples = recipe_of(run.spec).data_kind_for(run).has_samples
        self._loaded: dict[str, Samples] = {}

    def samples(self, digest: str) -> Samples:
        """Load a dataset version.

        Raises:
            DamagedFile: If this home has no manifest of it.
        """
        if digest not in self._loaded:
            manifest = self.store.manifest(digest)
            self._loaded[digest] = load_samples(self.store, kind_named(manifest.kind), manifest)
        return self._loaded[digest]

    def by_run_model(self, held_out: HeldOut) -> tuple[HeldOut, bool]:
        """Leave out what the run's model has trained on. The result is like that of `by_version`."""
        record = self.run.read()
        if record.uses:
            return self.by_version(held_out, self.registry.find(record.uses.model))
        if self.knows_samples and record.dataset:
            trained, scored = map(self.samples, (record.dataset.digest, held_out.dataset.digest))
            held_out = _without(held_out, leakage.find_seen(trained, scored, held_out.splits))
        for version in walk_ancestors(self.registry.find, record.parents):
            held_out = self._by_one_version(held_out, version)[0]
        return held_out, True

    def by_version(self, held_out: HeldOut, version: ModelVersion) -> tuple[HeldOut, bool]:
        """Leave out what a model, or any that it builds on, has trained on.

        Returns:
            The remaining samples, and whether it is known what the model trained on.
        """
        held_out, is_known = self._by_one_version(held_out, version)
        for earlier in walk_ancestors(self.registry.find, parents_of(version)):
            held_out = self._by_one_version(held_out, earlier)[0]
        return held_out, is_known

    def _by_one_version(self, held_out: HeldOut, version: ModelVersion) -> tuple[HeldOut, bool]:
        digest = version.tags.get(DATASET_DIGEST_TAG)
        if not (digest and self.knows_samples):
            return held_out, True
        scored = self.samples(held_out.dataset.digest)
        try:
            trained = self.samples(digest)
        except DamagedFile:  # It was registered in another home, or has been deleted.
            if (digests := self.stored_digests(version, digest)) is None:
                return held_out, False
            found = leakage.find_seen_by_digests(digests, scored, held_out.splits)
            return _without(held_out, found), True
        if digest != held_out.dataset.digest and len(self._loaded) > 3:
            del self._loaded[digest]  # A lineage may be long.
        if trained.kind.has_samples and trained.kind is not scored.kind:
            return held_out, True  # A script in between has used a model of other data.
        is_known = not leakage.shares_unsplit_files(trained, scored.manifest)
        return _without(held_out, leakage.find_seen(trained, scored, held_out.splits)), is_known

    def stored_digests(self, version: ModelVersion, dataset_digest: str) -> bytes | None:
        """Download the digests of a version's training samples, if it has any."""
        client, name, run_id = self.registry.client, artifact_name(dataset_digest), version.run_id
        with explain_errors(self.registry.uri), tempfile.TemporaryDirectory() as scratch:
            if not run_id or name not in (one.path for one in client.list_artifacts(run_id)):
                return None
            return download_artifact(client, run_id, name, scratch).read_bytes()


def _without(held_out: HeldOut, ids: set[str]) -> HeldOut:
    return replace(held_out, without=tuple(sorted({*held_out.without, *ids})))
