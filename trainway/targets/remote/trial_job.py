"""The small job with which `trainway doctor` proves that a target's nodes reach each other."""

import json
import uuid
from dataclasses import replace

from trainway.core.errors import TrainwayError
from trainway.core.progress import silent
from trainway.runtime.job import Job, Topology, attempt_name
from trainway.runtime.protocol import CURRENT
from trainway.spec.model import Compute
from trainway.targets import launcher_settings
from trainway.targets.base import Scheduler
from trainway.targets.checks import Finding, all_reduce_finding
from trainway.targets.remote.storage import RemoteStorage

SECONDS = 300


def all_reduce_job(files: RemoteStorage, python: str, topology: Topology, compute: Compute) -> Job:
    folder = files.path(f"doctor/{uuid.uuid4().hex[:12]}")
    program = [*CURRENT.command(python, "training.programs.all_reduce"), "result.json"]
    job = Job("doctor", "all-reduce", folder, python, files.library(), program, topology)
    return replace(job, seconds=SECONDS, **launcher_settings.for_job(compute))


def run_all_reduce(jobs: Scheduler, files: RemoteStorage, job: Job, remedy: str) -> Finding:
    """Run the job, and return its finding. A failure raises an error with `remedy` as its advice."""
    status = jobs.wait(job.folder, jobs.submit_when_there_is_room(job, silent), "", silent)
    if status.failure:
        raise TrainwayError(
            status.failure.cause, status.failure.advice, code="target.trial_job_failed"
        )
    record = f"{job.folder}/{attempt_name(1)}/exit.json"
    outcome = json.loads(files.read(record)) if files.has_result(record, status) else {}
    if error := outcome.get("error"):
        who = "" if error.get("rank") is None else f"Rank {error['rank']} on {error['host']}: "
        raise TrainwayError(
            who + error["cause"], f"{remedy} See {job.folder}.", code="target.trial_job_failed"
        )
    if outcome.get("state") != "succeeded":
        raise TrainwayError(
            f"The job did not finish: {files.site.last_lines(job.folder)}",
            remedy,
            code="target.trial_job_failed",
        )
    return all_reduce_finding(json.loads(files.read(f"{job.folder}/result.json")), remedy)
