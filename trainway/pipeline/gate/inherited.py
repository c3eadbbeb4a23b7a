"""Doubting the score of a user's own code whose held-out files a parent has trained on.

Trainway leaves such samples out where it knows the samples. Only the code itself could do so here.
"""

from collections.abc import Iterator
from contextlib import suppress

from trainway.core.errors import DamagedFile
from trainway.data.sources.listing import split_named_in
from trainway.data.splits.leakage import training_files
from trainway.data.store.manifest import Manifest
from trainway.data.store.versions import Store, Version
from trainway.models.lineage import walk_ancestors
from trainway.models.registry import Registry
from trainway.recipes.registry import recipe_of
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.tracking.tag_names import DATASET_DIGEST_TAG

MAX_SEEN_SHARE = 0.01  # of the held-out files
MIN_BYTES = 100  # Smaller files, such as labels, are often equal by chance.


def inherited_doubts(run: Run, dataset: Version) -> Iterator[str]:
    """Yield a doubt for each ancestor that trained on files which this run's data holds out."""
    parents, store = run.read().parents, Store(run.home)
    if not parents or recipe_of(run.spec).data_kind_for(run).has_samples:
        return
    held_out = [
        file
        for name, file in store.manifest(dataset.digest).files.items()
        if split_named_in(name) != "train" and file.size >= MIN_BYTES
    ]
    tracking = Tracking(run)
    find = Registry(run.home, tracking.uri).find
    for version in tracking.with_retries(lambda: list(walk_ancestors(find, parents))):
        with suppress(DamagedFile):  # It had no data, or another home has trained it.
            trained = _trained_files(store.manifest(version.tags.get(DATASET_DIGEST_TAG, "")))
            if (seen := sum(file in trained for file in held_out)) > MAX_SEEN_SHARE * len(held_out):
                yield from run.spec.gate.doubt(
                    "copied_files",
                    f"{version.name}/{version.version}, which this run builds on, trained on "
                    f"{seen:,} of the {len(held_out):,} held-out files. Hold out others.",
                )


def _trained_files(manifest: Manifest) -> set[object]:
    """Return the files that hold only training samples."""
    if not manifest.samples:
        return training_files(manifest)
    held_out = {sample.path for sample in manifest.samples if sample.split != "train"}
    return {manifest.files[one.path] for one in manifest.samples if one.path not in held_out}
