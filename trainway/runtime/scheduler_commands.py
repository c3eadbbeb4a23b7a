"""Running Slurm's or PBS's commands from inside a job."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

ANSWER_SECONDS = 120
# What describes this job, and a user's filters, which would hide it.
NOT_PASSED_ON = re.compile(r"SLURM_(?!CONF|JWT)|TRAINWAY_(JOB|FIRST)|SQUEUE_|SINFO_")
# A controller that is down, is failing over, or has a full table of jobs.
UNREACHABLE = re.compile(
    r"Unable to contact|timed out|Connection refused|Zero Bytes|standby mode|connection failure"
    r"|Unexpected message|temporarily unavailable",
    re.I,
)


def ask_scheduler(*argv: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a command as from outside the job. One that is absent or hangs has a failure's status."""
    env = {name: value for name, value in os.environ.items() if not NOT_PASSED_ON.match(name)}
    # A PBS job's own PATH may lack qsub, which that of the shell that submitted it had.
    folders = [*os.get_exec_path(), *env.get("PBS_O_PATH", "").split(os.pathsep)]
    env["PATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    try:
        return subprocess.run(
            argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=ANSWER_SECONDS
        )
    except (FileNotFoundError, PermissionError):
        return subprocess.CompletedProcess(argv, 127, "", f"{argv[0]} is not on the node's PATH.")
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, 124, "", f"{argv[0]} timed out.")
