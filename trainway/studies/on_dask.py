"""Small trials as tasks of Dask, whose workers import their libraries only once."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainway.core.files import write_atomically
from trainway.execution.workers import Workers
from trainway.pipeline.sweep_space import trial_count
from trainway.recipes.common.data_access import dataset_of
from trainway.recipes.registry import recipe_of
from trainway.runs import reservations
from trainway.runs.run import Run
from trainway.runtime.job import CANCEL_FILE, JOB_FILE, Job, JobState
from trainway.runtime.protocol import CURRENT
from trainway.studies.slots import REMOTE_AT_ONCE, Slots
from trainway.targets.base import JobStatus, Scheduler
from trainway.targets.local import LocalScheduler
from trainway.targets.worker_plans import plan_for


class DaskScheduler(LocalScheduler):
    """A scheduler that runs each job as a Dask task, which leaves the files that a job does.

    A task ends with the flow, and so is then submitted again.
    """

    def __init__(self, workers: Workers, module: str) -> None:
        self.workers, self.module = workers, module
        self.tasks: dict[str, Any] = {}

    def submit(self, job: Job) -> str:
        job_id = f"dask-{uuid.uuid4().hex[:8]}"
        Path(job.folder, CANCEL_FILE).unlink(missing_ok=True)
        write_atomically(Path(job.folder, JOB_FILE), job.to_json())
        self.tasks[job_id] = self.workers.submit(self.module, "run", job.folder, job_id)
        return job_id

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        task = self.tasks.get(job_id)
        if task and not task.done():
            self.workers.require_alive()
            return JobStatus(JobState.RUNNING)
        if task and task.status == "error":
            return JobStatus(JobState.FAILED, f"Dask reports {task.exception()}")
        return super().status(folder, job_id, ending)

    def cancel(self, folder: str, job_id: str | None) -> None:
        Path(folder, CANCEL_FILE).touch()


def _suits(run: Run) -> bool:
    """Tell whether the sweep's trials should run on Dask."""
    spec, profile = run.spec, run.target.profile
    assert spec.sweep
    need_a_process = ("compute.", "env.", "environment.", "model.code")
    # The workers run this release, which an older run's snapshot cannot be mixed with.
    if run.protocol is not CURRENT or any(
        key.startswith(need_a_process) for key in spec.sweep.space
    ):
        return False
    if spec.sweep.dask != "auto":
        return spec.sweep.dask != "off"
    is_plain = not (spec.environment.is_custom or spec.env or profile.env or profile.python)
    is_alone = spec.compute.processes_per_node in ("auto", 1) and spec.compute.device == "cpu"
    return (
        run.target.is_this_machine
        and is_plain
        and is_alone
        and recipe_of(spec).is_small(dataset_of(run))
    )


@contextmanager
def start_dask_if_suitable(run: Run, slots: Slots) -> Iterator[tuple[Scheduler | None, Slots]]:
    """Start Dask if it suits the sweep, and yield its scheduler or None, with the slots for trials."""
    module = recipe_of(run.spec).dask_trial_module
    if not (module and _suits(run)):
        yield None, slots
        return
    sweep = run.spec.sweep
    assert sweep
    is_local = sweep.dask in ("auto", "local")
    if not is_local:
        wanted = REMOTE_AT_ONCE if sweep.parallel == "auto" else sweep.parallel
        slots = Slots(min(wanted, trial_count(sweep)), slots.settings | {"compute.threads": 1})
    plan = plan_for(run.home, "local" if is_local else sweep.dask, slots.count)
    snapshot = str(run.library)
    plan = replace(plan, threads=slots.settings.get("compute.threads", 1), library=snapshot)
    place = reservations.reserve_here(run, slots.count) if is_local else nullcontext()
    with place, Workers(plan, run.home / "scratch") as workers:
        workers.require_alive()
        run.log.info("The trials run on Dask.")
        yield DaskScheduler(workers, module), slots
