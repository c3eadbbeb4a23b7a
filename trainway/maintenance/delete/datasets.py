"""Deleting a dataset's version, or all of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from trainway.core.caches import discard
from trainway.core.errors import BadInput, DamagedFile
from trainway.core.formatting import counted
from trainway.core.home import Home
from trainway.data.kind import DataKind
from trainway.data.store.versions import CLEANING_LOCK, Store, Version
from trainway.maintenance.clean import dataset_being_registered
from trainway.maintenance.delete.plan import (
    Deletion,
    Item,
    kept_models,
    reference_of,
    remove_from_target,
    size_of,
)
from trainway.models.lineage import used_datasets_of
from trainway.models.registry import Registry
from trainway.recipes.data_kinds import kind_named
from trainway.runs.record import UNFINISHED
from trainway.runs.run import Run
from trainway.runs.run_index import all_records
from trainway.spec.references import all_references_in
from trainway.tracking.tag_names import DATASET_DIGEST_TAG, DATASET_TAG

RUNS_NAMED = 5


def plan(home: Home, reference: str, leave_target: bool = False) -> Deletion:
    """List what deleting `NAME:3`, or all of `NAME`, would remove. Refuse if a model or a run needs it."""
    store = Store(home)
    name, is_whole = store.find(reference).name, ":" not in reference
    versions = store.versions(name, strict=True) if is_whole else [store.find(reference)]
    _refuse_if_needed(home, versions)
    digests = {one.digest for one in versions} - {one.digest for one in _others(store, versions)}
    items = [] if leave_target else list(_on_target(home, digests))
    notes, users = ["Your own source files are not touched."], _runs_on(home, versions)
    if users:
        ids = ", ".join(run.id for run in users[:RUNS_NAMED])
        if len(users) > RUNS_NAMED:
            ids += ", …"
        notes.append(f"{counted(len(users), 'run')} on it can no longer be reproduced: {ids}.")
    if any(record.status in UNFINISHED for record in all_records(home)):
        notes.append("Packed copies stay while a run is going; `trainway clean` frees them later.")
    elif packed := _packed_folders(home, kind_named(versions[0].kind), digests):
        what = "the cache of prepared samples, which other datasets fill again when they train"
        items.append(Item("home", what, partial(_discard, packed), size_of(packed)))
    files = _unshared_files(store, versions)
    what = counted(len(files), "file") + " that no other version holds"
    # They are found again under the lock, since another version may hold them by then.
    items.append(
        Item("home", what, lambda: _discard(_unshared_files(store, versions)), size_of(files))
    )
    for version in versions:
        forget = partial(store.forget, version, version.digest in digests)
        items.append(Item("home", f"the version {name}:{version.version}", forget))

    @contextmanager
    def guard() -> Iterator[None]:
        with home.lock(CLEANING_LOCK):
            if busy := dataset_being_registered(home):
                raise BadInput(
                    f"{busy} is being registered.",
                    "Try again when that has ended.",
                    code="delete.dataset_being_registered",
                )
            _refuse_if_needed(home, versions)
            for run in _runs_on(home, versions):
                run.store.add_warnings(f"Its dataset, {run.read().dataset}, has been deleted.")
            yield
            if is_whole:
                store.forget_history(name)

    subject = name if is_whole else f"{name}:{versions[0].version}"
    return Deletion(f"the dataset {subject}", items, notes, guard)


def _runs_on(home: Home, versions: list[Version]) -> list[Run]:
    doomed = {f"{one.name}:{one.version}": one.digest for one in versions}
    return [
        Run(home, one.run_id)
        for one in all_records(home)
        if one.dataset and doomed.get(str(one.dataset)) == one.dataset.digest
    ]


def _others(store: Store, versions: list[Version]) -> list[Version]:
    doomed = {(one.name, one.version) for one in versions}
    everything = (one for name in store.names() for one in store.versions(name, strict=True))
    return [one for one in everything if (one.name, one.version) not in doomed]


def _refuse_if_needed(home: Home, versions: list[Version]) -> None:
    doomed = {f"{one.name}:{one.version}": one.digest for one in versions}
    for model in kept_models(Registry(home)):
        own = {model.tags.get(DATASET_TAG, ""): model.tags.get(DATASET_DIGEST_TAG, "")}
        needed = own | used_datasets_of(model)
        if dataset := next((name for name in needed if doomed.get(name) == needed[name]), None):
            raise BadInput(
                f"The model {reference_of(model)} was trained on {dataset}.",
                f"Delete that first, with `trainway delete model {reference_of(model)}`.",
                code="delete.dataset_has_model",
            )
    for record in (one for one in all_records(home) if one.status in UNFINISHED):
        source = str((record.spec["data"] or {}).get("source"))
        named = {*record.request.get("inputs", []), *all_references_in(record.spec)}
        if used := {str(record.dataset), source, *named} & set(doomed):
            raise BadInput(
                f"The run {record.run_id} is using {used.pop()}.",
                "Wait, or cancel it.",
                code="delete.in_use_by_run",
            )


def _unshared_files(store: Store, versions: list[Version]) -> list[Path]:
    """List the stored files that only these versions hold."""

    def files_of(some: Iterable[Version]) -> set[Path]:
        manifests = (store.manifest(one.digest) for one in some)
        return {store.path_of(file) for one in manifests for file in one.files.values()}

    held: set[Path] = set()
    for version in versions:
        with suppress(DamagedFile):  # `clean` finds the files of a version that is damaged.
            held |= files_of([version])
    return [path for path in held - files_of(_others(store, versions)) if path.exists()]


def _packed_folders(home: Home, kind: DataKind, digests: set[str]) -> list[Path]:
    """List the cached folders that may hold these versions' samples.

    Packed data is filed under a digest of its request, so all of this kind goes.
    """
    prefixes = [kind.cache_prefix, *kind.shared_cache_prefixes] if kind.has_samples else []
    # A script may have read a version of any kind as files.
    patterns = [f"{one}-*" for one in prefixes] + [f"files-{one[:32]}" for one in digests]
    found = {path for pattern in patterns for path in (home / "cache").glob(pattern)}
    for record in all_records(home):
        if record.dataset and record.dataset.digest in digests and "train" in record.inputs:
            found.add(home / record.inputs["train"])
    return sorted(path for path in found if path.exists())


def _on_target(home: Home, digests: set[str]) -> Iterator[Item]:
    """Yield the packed data that these versions' runs have put on their targets."""
    seen = set()
    for record in all_records(home):
        if not (record.dataset and record.dataset.digest in digests and record.jobs):
            continue
        run = Run(home, record.run_id)
        for name in filter(None, map(record.inputs.get, ("train", "data"))):
            folder = run.target.storage.path(name)
            if not run.target.is_this_machine and (record.profile["kind"], folder) not in seen:
                seen.add((record.profile["kind"], folder))
                yield Item("target", folder, partial(remove_from_target, run, folder))


def _discard(paths: Iterable[Path]) -> None:
    for path in paths:
        discard(path)
