"""Registering and packing a run's dataset, whose files are in the home or only on the target."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput, DamagedFile
from trainway.core.files import write_json
from trainway.data.kind import DataKind, Packing
from trainway.data.report.findings import Findings
from trainway.data.store.manifest import Manifest
from trainway.data.store.register import register_source
from trainway.data.store.versions import Store, Version
from trainway.environments import snapshots
from trainway.execution.workers import Plan
from trainway.recipes.base import HeldOut
from trainway.recipes.common import data_ops
from trainway.recipes.common.data_ops import DataOps, RemoteDataOps
from trainway.recipes.data_kinds import kind_named
from trainway.runs.run import Run
from trainway.spec.fields import AZURE_ASSET, ON_TARGET
from trainway.targets.worker_plans import plan_for


def register_for(run: Run, kind: DataKind) -> Version:
    """Register the spec's source, wherever it lies."""
    data, target = run.spec.data, run.target
    assert data
    name, source = data.name or run.spec.name, str(data.source)
    held_out = run.read().flow == "evaluate"
    if AZURE_ASSET.fullmatch(source) and target.data_assets:
        run.progress(f"Downloading {source}")
        data = data.model_copy(update={"source": str(target.data_assets.download(source))})
    elif source.startswith(ON_TARGET):
        data = data.model_copy(update={"source": source.removeprefix(ON_TARGET)})
    if not source.startswith(ON_TARGET) or target.is_this_machine:
        return register_source(run.home, name, data, [kind], run.progress, _plan(run), held_out)
    found = _on_login_node(run).register(kind, name, data, held_out)
    store, manifest = Store(run.home), Manifest.from_json(found["manifest"])
    write_json(store.path_of_traits(manifest.digest), found["traits"])
    if found["sheet"]:
        store.write_contact_sheet(manifest.digest, base64.b64decode(found["sheet"]))
    with run.home.lock(f"dataset-{name}"):
        return store.publish(name, manifest, source, Findings(**found["findings"]))


def dataset_of(run: Run) -> Version:
    return Store(run.home).find(str(run.read().dataset))


def ids_in(run: Run, held_out: HeldOut) -> list[str]:
    """List the ids of the samples to score."""
    manifest = Store(run.home).manifest(held_out.dataset.digest)
    return [sample.id for sample in manifest.select(held_out.splits, held_out.without)]


def groups_in(run: Run, held_out: HeldOut | None) -> dict[str, str]:
    """Return, by id, the group of each sample that has one."""
    samples = Store(run.home).manifest(held_out.dataset.digest).samples if held_out else []
    return {sample.id: sample.group for sample in samples if sample.group}


def is_on_target(run: Run, dataset: Version | None = None) -> bool:
    """Tell whether a dataset's files are only on the target.

    Raises:
        BadInput: If they are not here, and the target is this machine.
    """
    dataset = dataset or dataset_of(run)
    if Store(run.home).has_bytes_of(dataset.digest):
        return False
    if run.target.is_this_machine:
        raise BadInput(
            f"The files of {dataset.name}:{dataset.version} are not here, but at {dataset.source}.",
            "Train on that target, or register a copy on this machine.",
            code="dataset.files_elsewhere",
        )
    return True


def operations_for(run: Run, dataset: Version | None = None) -> DataOps | RemoteDataOps:
    """Return what works on a dataset, by default the run's, where its bytes are."""
    if is_on_target(run, dataset):
        return _on_login_node(run)
    return DataOps(run.home, run.progress, _plan(run))


def pack(
    run: Run,
    kind: DataKind,
    splits: Sequence[str] = (),
    without: Sequence[str] = (),
    **options: int | str | None,
) -> Path:
    """Pack splits of the run's dataset, and return their folder. It may exist only on the target.

    Files of the dataset that turn out to be damaged are taken from its source again.
    """
    dataset = dataset_of(run)
    request = Packing(dataset.digest, list(splits), list(without), options)
    try:
        return run.home / operations_for(run).pack(kind, request)
    except DamagedFile as damage:
        try:
            register_for(run, kind_named(dataset.kind))
        except BadInput:  # The source has gone.
            raise damage from None
        run.log.info(f"{damage.cause} Its source was read again.")
    return run.home / operations_for(run).pack(kind, request)


def pack_held_out(run: Run, held_out: HeldOut, kind: DataKind) -> Path:
    """Pack the samples to score as data of this kind, and return their folder."""
    dataset = held_out.dataset
    if dataset.digest == dataset_of(run).digest:
        return pack(run, kind, held_out.splits, held_out.without)
    request = Packing(dataset.digest, list(held_out.splits), list(held_out.without))
    return run.home / operations_for(run, dataset).pack(kind, request)


def call_on_login_node(run: Run, module: str, request: Mapping[str, object], label: str) -> Any:
    """Call a program on the target's login node, and return its reply.

    Raises:
        BadInput: If the target has none.
    """
    if not run.target.login_node:
        raise BadInput(
            "This target has no login node on which to read data.", code="data.no_login_node"
        )
    return run.target.login_node.call(module, request, run.python, label, run.progress)


def _plan(run: Run, on_login_node: bool = False) -> Plan:
    assert run.spec.data
    return plan_for(run.home, run.spec.data.dask, run.spec.data.workers, on_login_node)


def _on_login_node(run: Run) -> RemoteDataOps:
    """Return the operations on data on the login node.

    This release runs them, not the run's snapshot.
    """

    def send(operation: str, kind: str, arguments: list[object]) -> Any:
        storage = run.target.storage
        library = storage.put(snapshots.take_snapshot(run.home, snapshots.library_files()))
        request = {
            "home": storage.path(""),
            "plan": asdict(_plan(run, on_login_node=True)) | {"library": library},
            "operation": operation,
            "kind": kind,
            "arguments": arguments,
        }
        return call_on_login_node(run, data_ops.__name__, request, "Working on the data there")

    return RemoteDataOps(send)
