"""Queueing the trials that are known in advance as one throttled job array.

Each element runs its trial's ordinary job script. So a trial joins its element as any run joins
its job, and the array goes on while no flow is attached.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from trainway.core.errors import BadInput
from trainway.pipeline.lifecycle import begin_tracking
from trainway.recipes.registry import recipe_of
from trainway.runs import cost
from trainway.runs.job_files import JobFiles
from trainway.runs.record import JobEntry
from trainway.runs.run import Run
from trainway.runtime.job import Job
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.studies import trial_runs
from trainway.targets.base import JobArrays


def submit_waiting(
    run: Run, arrays: JobArrays, spec_for: Callable[[Tree], Spec], at_once: int
) -> None:
    """Submit the trials that need a job as one array.

    Trials of different sizes, a single one, or those of a refused array are left to go one by one.
    """
    known = run.read().jobs
    # An earlier driver may have died as it submitted one.
    begun = next((name for name, one in known.items() if not one.id and not one.closed), None)
    name = begun or f"array-{len(known) + 1}"
    members = (
        [Run(run.home, id) for id in known[name].members]
        if begun
        else _prepare_trials(run, spec_for)
    )
    jobs = [_job_of(child) for child in members]
    if len(jobs) < 2 or len({(job.topology, job.launcher, job.seconds) for job in jobs}) > 1:
        return
    if not begun:
        for child, job in zip(members, jobs, strict=True):
            (files := JobFiles(child.target.storage, job.folder)).read_records()
            entry = JobEntry(folder=job.folder, first_attempt=max(files.starts, default=0) + 1)
            child.cancellation.withdraw()
            child.store.put_job(job.name, entry)
            child.store.expect_driver(status="pending")
        run.store.put_job(
            name, JobEntry(folder=run.job_folder(name), members=[child.id for child in members])
        )
    run.cancellation.check()
    try:
        array_id, ids = arrays.submit_array(run.read().jobs[name].folder, jobs, at_once)
    except BadInput as refusal:  # a site may limit arrays, and PBS before 2021 cannot throttle them
        run.store.close_job(name)
        return run.log.warning(f"The trials are a job each, and not an array. {refusal.cause}")
    for child, job_id in zip(members, ids, strict=True):
        child.store.set_job_id("train", job_id)
    run.store.set_job_id(name, array_id)
    run.log.info(f"Queued {len(jobs)} trials as the array {array_id}, {at_once} at a time.")


def _prepare_trials(run: Run, spec_for: Callable[[Tree], Spec]) -> list[Run]:
    """Prepare and return the trials that need a job.

    One that cannot be prepared fails when its turn comes.
    """
    due, ready = [trial for trial in run.read().trials if not trial.is_over], []
    for done, trial in enumerate(due):
        run.progress("Preparing the trials", done, len(due))
        try:
            child = trial_runs.open_child(run, trial, spec_for(trial.params))
            if trial_runs.was_cancelled(trial, child):
                continue
            record = child.read()
            entry = record.jobs.get("train")
            if record.stages["training"].state == "succeeded" or (
                entry and entry.id and not entry.closed
            ):
                continue
            child.cancellation.withdraw()
            begin_tracking(child)
            trial_runs.prepare(child)
        except BadInput:
            continue
        ready.append(child)
    return ready


def _job_of(child: Run) -> Job:
    record = child.read()
    job = recipe_of(child.spec).training_job(child)
    budget = cost.seconds_left(record, job.topology.nodes)
    return replace(job, budget_seconds=budget, submitted=time.time())
