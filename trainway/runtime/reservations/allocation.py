"""The part of a machine that a scheduler, or another run, has given this process already."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainway.core.errors import TrainwayError
from trainway.core.parallel import usable_cores, usable_memory
from trainway.runtime.job import ATTEMPT_VARIABLE, Job

# Each scheduler's variables for its job's id, and for the job's cores and megabytes on this node.
SCHEDULERS = (
    ("SLURM_JOB_ID", "SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE"),
    ("PBS_JOBID", "NCPUS", ""),
    ("LSB_JOBID", "LSB_DJOB_NUMPROC", ""),
)


class Allocation(NamedTuple):
    """An enclosing job. A size of 0 is unknown, and its GPUs are those that it has left visible."""

    name: str
    cores: int = 0
    megabytes: int = 0
    has_gpus: bool = True


def enclosing_allocation(env: Mapping[str, str] = os.environ) -> Allocation | None:
    """Find the innermost job that this process runs in, if there is one."""
    if attempt := env.get(ATTEMPT_VARIABLE):
        with suppress(OSError, TrainwayError):
            job = Job.read(Path(attempt).parents[1])
            shape, megabytes = job.topology, job.options.get("megabytes", 0)
            cores = shape.processes_per_node * shape.threads
            return Allocation(attempt, cores, megabytes, shape.device != "cpu")
    for job_id, *sizes in SCHEDULERS:
        if env.get(job_id):
            cores, megabytes = (int(env[n]) if env.get(n, "").isdecimal() else 0 for n in sizes)
            return Allocation(f"{job_id}={env[job_id]}", cores, megabytes)
    return None


def capacity() -> tuple[int, int]:
    """Return the cores and the megabytes that the jobs of this queue share."""
    cores, megabytes = usable_cores(), usable_memory() // 2**20
    if allocation := enclosing_allocation():
        cores = min(cores, allocation.cores or cores)
        megabytes = min(megabytes, allocation.megabytes or megabytes)
    return cores, megabytes
