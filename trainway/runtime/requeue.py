"""Asking the scheduler for another allocation, from inside a job."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from trainway.runtime.job import CANCEL_FILE

WAIT_SECONDS = 120
# PBS lets only operators rerun a job, so there it always queues a successor under the same name.
SUBMIT = {"slurm": "sbatch", "pbs": "qsub"}
OWN = re.compile(r"SLURM_(?!CONF)|TRAINWAY_(JOB|FIRST)")


def requeue(scheduler: str, job_id: str, folder: Path, told_to_stop: Callable[[], bool]) -> None:
    if (folder / CANCEL_FILE).exists():
        return
    if scheduler == "slurm" and not subprocess.run(["scontrol", "requeue", job_id]).returncode:
        deadline = time.monotonic() + WAIT_SECONDS
        while not told_to_stop() and time.monotonic() < deadline:
            time.sleep(0.1)
    elif not told_to_stop():
        env = {name: value for name, value in os.environ.items() if not OWN.match(name)}
        subprocess.run([SUBMIT[scheduler], "job.sh"], cwd=folder, env=env)
