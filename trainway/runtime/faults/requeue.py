"""Asking the scheduler, from inside a job, whether the job goes on, and for another allocation."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from trainway.runtime.shared_files import wait_until

WAIT_SECONDS = 120  # for Slurm to end a job that it has requeued
ANSWER_SECONDS = 120
RETRY_SECONDS = 2
# PBS lets only operators rerun a job, so there it always queues a successor under the same name.
# Slurm then runs one job of that name at a time.
SUBMIT = {"slurm": ["sbatch", "--dependency=singleton"], "pbs": ["qsub"]}
OF_THIS_JOB = re.compile(r"SLURM_(?!CONF)|TRAINWAY_(JOB|FIRST)")
# A controller that is down, is failing over, or has a full table of jobs.
UNREACHABLE = re.compile(
    r"Unable to contact|timed out|Connection refused|Zero Bytes|standby mode|connection failure"
    r"|Unexpected message|temporarily unavailable",
    re.I,
)
FORGOTTEN = re.compile(r"Invalid job id|Unknown Job|has finished")
SLURM_AT_WORK = ("RUNNING", "RESIZING", "SIGNALING", "SUSPENDED", "STOPPED")


def holds_allocation(scheduler: str, job_id: str, is_stopping: Callable[[], bool]) -> bool:
    """Tell whether the scheduler still counts this process's allocation as the job's.

    A node that was cut off may not know that its job has been requeued. It waits for Slurm's
    controller, without which no rank could start. PBS's mpiexec needs no server.
    """
    if scheduler == "pbs":
        done = _run(["qstat", "-f", "-F", "json", job_id])
        is_elsewhere = re.search(r'"job_state":\s*"[QHWEF]"', done.stdout)
        return not (is_elsewhere or FORGOTTEN.search(done.stderr))
    while not is_stopping():
        done = _run(["squeue", "-h", "-t", "all", "-j", job_id, "-O", "State,RestartCnt"])
        if not done.returncode:
            restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
            return any(done.stdout.split() == [state, restarts] for state in SLURM_AT_WORK)
        if not UNREACHABLE.search(done.stderr):
            return not FORGOTTEN.search(done.stderr)
        time.sleep(RETRY_SECONDS)
    return False


def requeue(
    scheduler: str, job_id: str, folder: Path, is_stopping: Callable[[], bool]
) -> str | None:
    """Requeue the job, or submit a successor where the scheduler does not allow that.

    Return the scheduler's refusal if there is one, as where a user may have only one job at a time.
    """
    may_requeue = scheduler == "slurm"
    # Slurm also refuses to requeue a job that it has requeued already, so each refusal asks anew.
    while holds_allocation(scheduler, job_id, is_stopping) and not is_stopping():
        if not may_requeue:
            done = _run([*SUBMIT[scheduler], "job.sh"], folder)
            return " ".join(done.stderr.split()).rstrip(".") + "." if done.returncode else None
        done = _run(["scontrol", "requeue", job_id])
        if not done.returncode:
            wait_until(is_stopping, WAIT_SECONDS)
            return None
        if may_requeue := bool(UNREACHABLE.search(done.stderr)):
            time.sleep(RETRY_SECONDS)
    return None


def _run(argv: list[str], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run one of the scheduler's commands as from outside the job."""
    env = {name: value for name, value in os.environ.items() if not OF_THIS_JOB.match(name)}
    # A PBS job's own PATH may lack qsub, which that of the shell that submitted it had.
    folders = [*os.get_exec_path(), *env.get("PBS_O_PATH", "").split(os.pathsep)]
    env["PATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    try:
        return subprocess.run(
            argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=ANSWER_SECONDS
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(argv, 127, "", f"{argv[0]} is not on the node's PATH.")
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, 124, "", f"{argv[0]} timed out.")
