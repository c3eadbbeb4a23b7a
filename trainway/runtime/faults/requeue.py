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
OF_THIS_JOB = re.compile(r"SLURM_(?!CONF)|TRAINWAY_(JOB|FIRST)")


def requeue(
    scheduler: str, job_id: str, folder: Path, is_stopping: Callable[[], bool]
) -> str | None:
    """Requeue the job, or else submit a successor.

    Return the scheduler's refusal if there is one, as where a user may have only one job at a time.
    """
    if (folder / CANCEL_FILE).exists():
        return None
    if scheduler == "slurm" and not subprocess.run(["scontrol", "requeue", job_id]).returncode:
        deadline = time.monotonic() + WAIT_SECONDS
        while not is_stopping() and time.monotonic() < deadline:
            time.sleep(0.1)
    elif not is_stopping():
        env = {name: value for name, value in os.environ.items() if not OF_THIS_JOB.match(name)}
        # A PBS job's own PATH may lack qsub, which that of the shell that submitted it had.
        folders = [*os.get_exec_path(), *env.get("PBS_O_PATH", "").split(os.pathsep)]
        env["PATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
        argv = [SUBMIT[scheduler], "job.sh"]
        try:
            done = subprocess.run(argv, cwd=folder, env=env, stderr=subprocess.PIPE, text=True)
        except FileNotFoundError:
            return f"{argv[0]} is not on the node's PATH."
        if done.returncode:
            return " ".join(done.stderr.split()).rstrip(".") + "."
    return None
