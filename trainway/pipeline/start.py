"""Checking a spec, and storing a new run of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home
from trainway.data.sources.download import require_available
from trainway.environments import snapshots
from trainway.pipeline import scale_sizes
from trainway.pipeline.git_origin import record_git
from trainway.pipeline.permissions import require_permissions
from trainway.pipeline.references import pinning_overrides
from trainway.pipeline.stages.compute import default_python, resolve_topology
from trainway.pipeline.validation import flow_issues, load_spec, sources_of
from trainway.recipes.registry import recipe_of
from trainway.recipes.settings import settings_in_use
from trainway.runs.control import identity_of
from trainway.runs.record import DATASET_STAGES, STAGES, STAGES_OF, Record, Stage
from trainway.runs.run import Run, new_run_id
from trainway.spec.fields import check_name, to_name
from trainway.spec.load import unchecked_spec
from trainway.spec.model import Spec
from trainway.targets.kinds import load_profile, open_target, stored_profile
from trainway.tracking import mlflow_store


def open_run(
    home: Home,
    spec: str,
    target: str | None = None,
    overrides: Sequence[str] = (),
    run_id: str | None = None,
    flow: str = "train",
) -> Run:
    """Return the run called `run_id` if there is one.

    Otherwise, check the spec and store a new run.

    Raises:
        BadInput: If the spec, its data or its target would make the run fail.
    """
    run = run_called(home, run_id)
    if run.exists() and run.read().is_refused:  # Prefect retries it, and the spec may be mended.
        run.store.path.unlink()
    if not run.exists():
        create(run, draft(home, spec, target, overrides, run.id, flow))
        record_git(run, spec)
    return run


@contextmanager
def record_refusal(home: Home, spec: str, run_id: str, flow: str) -> Iterator[None]:
    """Store a failed run with the cause if the block refuses the spec, since nobody watches a schedule."""
    try:
        yield
    except TrainwayError as error:
        named = Spec(name=to_name(Path(spec).stem))
        with suppress(BadInput):
            named = Spec(name=unchecked_spec(spec).name)
        if not (run := run_called(home, run_id)).exists():
            run.store.create(build_record(home, named, run.id, flow, is_refused=True))
            run.log.info(f"The run could not start. {error}")
            run.store.end("failed", error)
        raise


def run_called(home: Home, run_id: str | None) -> Run:
    """Return the `Run` with this id, or with a new one. It need not exist yet."""
    try:
        return Run(home, check_name(run_id or new_run_id()))
    except ValueError as error:
        raise BadInput(f"run_id = {run_id!r}: {error}", code="run.bad_id") from error


def draft(
    home: Home,
    spec: str,
    target: str | None,
    overrides: Sequence[str],
    run_id: str,
    flow: str = "train",
) -> Record:
    """Check a spec, and build its run's record without storing it."""
    # A sweep and a scaling study each read only their own section.
    unread = {"sweep": ["scale=null"], "scale": ["sweep=null"]}.get(flow, [])
    lines = [*overrides, *unread]
    lines += pinning_overrides(home, spec, lines)
    checked = load_spec(spec, lines, target, partial(flow_issues, flow, home))
    return build_record(home, checked, run_id, flow)


def build_record(home: Home, spec: Spec, run_id: str, flow: str, **fields: Any) -> Record:
    """Build a new run's record, and take the snapshot of Trainway that its jobs will run."""
    profile = load_profile(spec.compute.target, home)
    stages = DATASET_STAGES if recipe_of(spec).output_dataset(spec) else STAGES
    return Record(
        run_id=run_id,
        created=time.time(),
        flow=flow,
        stages={name: Stage() for name in STAGES_OF.get(flow, stages)},
        spec=settings_in_use(profile.applied_to(spec), trains="uses" not in fields),
        profile=profile.model_dump(mode="json"),
        library=snapshots.take_snapshot(home, snapshots.library_files()).name,
        owner=identity_of(),
        **fields,
    )


def create(run: Run, record: Record) -> None:
    """Store the record, after the checks that need a network."""
    spec = Spec.model_validate(record.spec)
    target = open_target(stored_profile(record.profile), run.home)
    for source in sources_of(spec):
        if "dataset" in record.stages and source.lower().startswith(("http://", "https://")):
            require_available(source, run.home / "downloads")
    if "registration" in record.stages:
        mlflow_store.require_aliases(mlflow_store.tracking_uri(run.home))
    require_permissions(run.home, record, mlflow_store.tracking_uri(run.home))
    # A request that could never run is refused before any data is read or any environment built.
    if not target.is_this_machine:
        if record.flow == "scale":
            spec = scale_sizes.trial_spec(spec, scale_sizes.params_of(spec)[-1])
        largest, _ = resolve_topology(spec, target, default_python(target))
        target.provision(spec.compute, largest, only_check=True)
    run.store.create(record)
