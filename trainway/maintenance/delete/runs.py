"""Deleting a run, with its trials."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from trainway.core.caches import discard
from trainway.core.errors import BadInput, TrainwayError
from trainway.core.formatting import counted
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.maintenance.delete.plan import (
    Deletion,
    Item,
    kept_models,
    reference_of,
    remove_from_target,
    size_of,
)
from trainway.models.registry import Registry
from trainway.runs.attempts import is_going_on
from trainway.runs.driver import acquire_driver_lock
from trainway.runs.record import ACTIVE
from trainway.runs.run import Run
from trainway.runs.run_index import find_run
from trainway.runs.tracking import Tracking
from trainway.servers import deployments, prefect_api
from trainway.tracking import mlflow_store, permissions
from trainway.tracking.tag_names import RUN_ID_TAG

UNREACHABLE = "If that target is gone for good, add --leave-target."


def plan(home: Home, name: str, leave_target: bool = False) -> Deletion:
    """List what deleting a run and its trials would remove. Refuse if it is live, or has a model."""
    run = find_run(home, name)
    if (parent := run.read().parent) and Run(home, parent).exists():
        raise BadInput(
            f"{run.id} is a trial.",
            f"`trainway delete run {parent}` deletes them all.",
            code="delete.trial",
        )
    family = [*run.trial_runs(), run]
    _refuse_if_needed(family, leave_target)
    tracked, flows = [one for one in family if one.read().mlflow], _flow_run_names(family)
    if tracked:  # Trials share their sweep's experiment.
        tracking = Tracking(tracked[-1])
        permissions.require_run_removal(tracking.client, tracking.run_id, f"the run {run.id}")
    items = [] if leave_target else list(_on_target(family))
    if flows:
        what = counted(len(flows), "flow run") + ", with tasks, logs and artifacts"
        items.append(Item("Prefect", what, partial(_delete_flow_runs, home, flows)))
    if tracked:
        what = counted(len(tracked), "run") + ", with curves and artifacts"
        items.append(Item("MLflow", what, partial(_delete_mlflow_runs, tracked)))
    for one in family:
        folder = one.folder
        items.append(Item("home", f"runs/{one.id}", partial(discard, folder), size_of([folder])))

    @contextmanager
    def guard() -> Iterator[None]:
        _refuse_if_needed(family, leave_target)
        with acquire_driver_lock(run):
            for one in family:
                one.store.mark_cleaned()  # so that half of it cannot be resumed
            yield
        for left in (home / "runs").glob(".*.partial"):  # of a deletion that was cut off
            shutil.rmtree(left, ignore_errors=True)

    dataset = run.read().dataset
    is_kept = dataset and any(
        one.digest == dataset.digest for one in Store(home).versions(dataset.name)
    )
    notes = [f"Its dataset, {dataset}, stays."] if is_kept else []
    return Deletion(f"the run {run.id}", items, notes, guard)


def _refuse_if_needed(family: list[Run], leave_target: bool) -> None:
    run = family[-1]
    if any(one.current().status in ACTIVE if leave_target else is_going_on(one) for one in family):
        raise BadInput(
            f"The run {run.id} is still going.",
            f"Run `trainway cancel {run.id}` first.",
            code="delete.run_active",
        )
    ids, stores = {one.id for one in family}, {Tracking(one).uri for one in family}
    for version in (one for uri in stores for one in kept_models(Registry(run.home, uri))):
        if version.tags.get(RUN_ID_TAG) in ids:
            model = reference_of(version)
            raise BadInput(
                f"The model {model} was made by the run {run.id}, and its files are kept with it.",
                f"Delete that first, with `trainway delete model {model}`.",
                code="delete.run_has_model",
            )


def _on_target(family: list[Run]) -> Iterator[Item]:
    for run in (one for one in family if one.read().jobs):
        target = run.target
        folder = target.storage.path(f"runs/{run.id}")
        if target.is_this_machine and Path(folder) == run.folder:
            continue
        try:
            with target.in_use():
                sizes = target.storage.sizes(folder)
        except TrainwayError as error:
            advice = f"{error.advice} {UNREACHABLE}".strip()
            raise type(error)(error.cause, advice, code=error.code) from error
        if sizes:
            yield Item(
                "target", folder, partial(remove_from_target, run, folder), sum(sizes.values())
            )


def _flow_run_names(family: list[Run]) -> list[str]:
    """List the names of the runs' flow runs, each of which is named after its run."""
    return [one.id for one in family if one.read().prefect or one.read().is_refused]


def _delete_flow_runs(home: Home, names: list[str]) -> None:
    prefect_api.prepare_environment()
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.exceptions import ObjectNotFound

    with (
        prefect_api.find_or_start_server(home) as (url, _),
        deployments.open_client(home, url) as client,
    ):
        for name in names:
            named = FlowRunFilter.model_validate({"name": {"any_": [name]}})
            while artifacts := client.read_artifacts(flow_run_filter=named):
                for artifact in artifacts:
                    client.delete_artifact(artifact.id)
            for flow_run in client.read_flow_runs(flow_run_filter=named):
                with suppress(ObjectNotFound):  # A subflow goes with its parent.
                    client.delete_flow_run(flow_run.id)


def _delete_mlflow_runs(runs: list[Run]) -> None:
    for run in runs:
        tracking = Tracking(run)
        mlflow_store.delete_run(run.home, tracking.uri, tracking.run_id)
