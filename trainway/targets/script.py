"""The shell lines that start a job's runner, on any target."""

from __future__ import annotations

import shlex
from pathlib import PurePosixPath

from trainway.runtime.job import Job

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def job_variables(job: Job) -> dict[str, str]:
    variables = dict.fromkeys(THREAD_VARIABLES, str(job.topology.threads))
    variables |= {"TORCH_DEVICE": job.topology.device, "PYTHONUNBUFFERED": "1"}
    if job.topology.device == "cpu":
        variables["ACCELERATE_USE_CPU"] = "true"  # or under Accelerate each rank trains alone
    return variables | job.env


def start_runner(job: Job) -> list[str]:
    return [
        *(f"export {name}={shlex.quote(value)}" for name, value in job_variables(job).items()),
        f'export PATH={shlex.quote(str(PurePosixPath(job.python).parent))}:"$PATH"',
        f'export PYTHONPATH={shlex.quote(job.library)}"${{PYTHONPATH:+:$PYTHONPATH}}"',
        "",
        f"cd {shlex.quote(job.folder)}",
        f"exec {shlex.quote(job.python)} -m trainway.runtime.runner .",
    ]
