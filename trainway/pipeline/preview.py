"""What a run would submit, without storing, building or submitting anything."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict, cast

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.pipeline.stages.compute import default_python, plan_compute, prepare_inputs
from trainway.pipeline.stages.dataset import register_dataset
from trainway.pipeline.stages.environment import definition_for
from trainway.pipeline.start import draft
from trainway.pipeline.validation import sources_of
from trainway.recipes.registry import recipe_of
from trainway.runs.results import Environment
from trainway.runs.run import Run, new_run_id
from trainway.runtime.job import Topology
from trainway.runtime.launch.launchers import command_for
from trainway.spec.fields import AZURE_ASSET, ON_TARGET
from trainway.spec.migrations import Tree
from trainway.targets.job_export import export
from trainway.targets.kinds import open_target, stored_profile


class PreviewJson(TypedDict):
    """A `Preview` as `--json` prints it."""

    spec: Tree
    environment: dict[str, str | None]
    compute: dict[str, int | str]
    batch: dict[str, float | None]
    warnings: list[str]
    launcher: list[str]
    program: list[str]
    files: dict[str, str]
    commands: list[str]


@dataclass(frozen=True)
class Preview:
    """The resolved spec, and the job that would train it."""

    spec: Tree
    environment: dict[str, str | None]
    compute: Topology
    batch: dict[str, float | None]
    warnings: list[str]
    launcher: list[str]  # the command that the runner starts
    program: list[str]  # what each rank runs
    files: dict[str, str]  # the job's, by name
    commands: list[str]  # that submit the files which were written to a folder

    def to_dict(self) -> PreviewJson:
        """Return what `trainway train --dry-run --json` prints."""
        return cast(PreviewJson, asdict(self))


def preview(
    home: Home, spec: str, target: str | None, overrides: Sequence[str], into: Path | None = None
) -> Preview:
    """Check a spec, and build the job that `train` would submit.

    `RUN` stands for the run's id, and the inputs, which need the dataset, are left out.

    To write a whole job `into` a folder, its data is registered and packed here first.
    """
    record = draft(home, spec, target, overrides, new_run_id() if into else "RUN")
    with tempfile.TemporaryDirectory() as folder:
        run = Run(home, record.run_id, Path(folder))
        run.store.create(record)
        run.target = open_target(stored_profile(record.profile), home, offline=True)
        definition = definition_for(run.spec, run.target)
        python, image = run.target.environments.locate(definition)
        environment = Environment(digest=definition.digest, python=python, image=image)
        compute = plan_compute(run, default_python(run.target))
        run.store.save(environment)
        run.store.save(compute)
        warnings = run.read().warnings
        if into:
            _prepare_inputs_here(run)
        job = recipe_of(run.spec).training_job(run)
    return Preview(
        spec=record.spec,
        environment=environment.model_dump(),
        compute=compute.topology,
        batch=compute.batch.model_dump(),
        warnings=warnings,
        launcher=command_for(run.target.scheduler.adapt(job)).argv,
        program=job.program,
        files=run.target.scheduler.render(job),
        commands=export(partial(run.target.export, job, definition), into) if into else [],
    )


def _prepare_inputs_here(run: Run) -> None:
    for source in sources_of(run.spec):
        if source.startswith(ON_TARGET) or AZURE_ASSET.fullmatch(source):
            cause = f"--output works without the target, so it cannot read {source}."
            raise BadInput(cause, "Give a local copy.", code="cli.remote_source_in_dry_run")
    run.store.add_inputs(prepare_inputs(run, register_dataset(run)))
