"""Asking the scheduler, from inside a job, whether the job goes on, and for another allocation."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from trainway.runtime.scheduler_commands import UNREACHABLE, ask_scheduler
from trainway.runtime.shared_files import wait_until

WAIT_SECONDS = 120  # for Slurm to end a job that it has requeued
CLEANUP_SECONDS = 300  # for it to find one on a node that has come back
POSTPONE_SECONDS = 20
RETRY_SECONDS = 1
# PBS lets only operators rerun a job, so there it always queues a successor under the same name.
# Slurm then runs one job of that name at a time.
SUBMIT = {"slurm": ["sbatch", "--dependency=singleton"], "pbs": ["qsub"]}
FORGOTTEN = re.compile(r"Invalid job id|Unknown Job|has finished")
SLURM_AT_WORK = ("RUNNING", "RESIZING", "SIGNALING", "SUSPENDED", "STOPPED")


def holds_allocation(scheduler: str, job_id: str, is_stopping: Callable[[], bool]) -> bool:
    """Tell whether the scheduler still counts this process's allocation as the job's.

    A node that was cut off may not know that its job has been requeued. It waits for Slurm's
    controller, without which no rank could start. PBS's mpiexec needs no server.
    """
    if scheduler == "pbs":
        done = ask_scheduler("qstat", "-f", "-F", "json", job_id)
        is_elsewhere = re.search(r'"job_state":\s*"[QHWEF]"', done.stdout)
        return not (is_elsewhere or FORGOTTEN.search(done.stderr))
    while not is_stopping():
        done = ask_scheduler("squeue", "-h", "-t", "all", "-j", job_id, "-O", "State,RestartCnt")
        if not done.returncode:
            restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
            return any(done.stdout.split() == [state, restarts] for state in SLURM_AT_WORK)
        if not UNREACHABLE.search(done.stderr):
            return not FORGOTTEN.search(done.stderr)
        time.sleep(RETRY_SECONDS)
    return False


def wait_for_cleanup(job_id: str, is_stopping: Callable[[], bool]) -> None:
    """Stay until Slurm ends this process, if it no longer counts the allocation as the job's.

    Slurm drains a node as a "Duplicate jobid" if it starts a requeued job there before slurmd has
    forgotten the last run. slurmd forgets it only when it has been told to kill it, and has done so.
    So this process stays to be killed, and meanwhile keeps putting the job's next start off.
    """
    deadline = time.monotonic() + CLEANUP_SECONDS
    if holds_allocation("slurm", job_id, is_stopping):
        return
    while not is_stopping() and time.monotonic() < deadline:
        # Slurm refuses this for a job that is running elsewhere.
        ask_scheduler("scontrol", "update", f"JobId={job_id}", f"StartTime=now+{POSTPONE_SECONDS}")
        wait_until(is_stopping, POSTPONE_SECONDS / 2)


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
            done = ask_scheduler(*SUBMIT[scheduler], "job.sh", cwd=folder)
            return " ".join(done.stderr.split()).rstrip(".") + "." if done.returncode else None
        done = ask_scheduler("scontrol", "requeue", job_id)
        if not done.returncode:
            wait_until(is_stopping, WAIT_SECONDS)
            return None
        if may_requeue := bool(UNREACHABLE.search(done.stderr)):
            time.sleep(RETRY_SECONDS)
    return None
