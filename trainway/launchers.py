"""Launchers: pure functions from a job to the command that starts its ranks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from trainway.runtime import brisk
from trainway.runtime.job import Job

# Every rank starts in this module, which reads the program from the job's file. So no launcher
# ever parses or expands the user's arguments.
RANK_MODULE = "trainway.runtime.rank"


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)


def torchrun(job: Job) -> Command:
    # Port 0 lets the system choose one, so two jobs on a machine never clash.
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    size = [f"--nnodes={job.topology.nodes}", f"--nproc-per-node={job.topology.processes_per_node}"]
    return Command(
        [*brisk.command(job.python, "torch.distributed.run"), *size, *rendezvous, "-m", RANK_MODULE]
    )


LAUNCHERS: dict[str, Callable[[Job], Command]] = {"torchrun": torchrun}


def command_for(job: Job) -> Command:
    return LAUNCHERS[job.launcher](job)
