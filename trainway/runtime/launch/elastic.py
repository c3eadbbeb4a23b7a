"""The nodes that a Slurm job with `compute.min_nodes` can use now, from inside that job."""

from __future__ import annotations

import subprocess
from collections.abc import Collection

from trainway.runtime.scheduler_commands import ask_scheduler


def usable_nodes(job_id: str, lost: Collection[str]) -> list[str] | None:
    """List the nodes that the job still has, less the `lost` ones.

    Return None if Slurm does not answer.

    The job's own variables never change, and Slurm takes minutes to notice a silent node.
    """
    try:
        allocated = _words("squeue", "-h", "-j", job_id, "-o", "%N")[0]
        silent = _words("sinfo", "-h", "-N", "-n", allocated, "-t", "down,no_respond", "-o", "%N")
        names = _words("scontrol", "show", "hostnames", allocated)
    except (IndexError, OSError, subprocess.SubprocessError):
        return None
    return [name for name in names if name not in lost and name not in silent]


def _words(*argv: str) -> list[str]:
    done = ask_scheduler(*argv)
    done.check_returncode()
    return done.stdout.split()
