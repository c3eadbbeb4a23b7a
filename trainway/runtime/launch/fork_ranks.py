"""The launcher `fork`: it forks a wrapper for each of one node's ranks, and ends them together."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

from trainway.runtime import forks, processes
from trainway.runtime.job import ATTEMPT_VARIABLE, Job
from trainway.runtime.placement import Placement

GRACE_SECONDS = 30  # for the others, once a rank has failed; as under torchrun


def main(job: Job) -> int:
    """Run the ranks to their end, and return 1 if any has failed."""
    size, running, status = job.topology.ranks, set[int](), 0

    def stop_all(*_: object) -> None:
        for pid in running:
            processes.send(pid, signal.SIGTERM)

    for rank in range(size):
        env = os.environ | Placement("torch", rank, size, rank, size).variables()
        argv = [job.python, "-m", job.programs.rank]
        running.add(forks.start(argv, env, orphaned=signal.SIGTERM).pid)
    signal.signal(signal.SIGTERM, stop_all)
    while running:
        pid, ended = os.wait()
        running.discard(pid)
        if ended and not status:
            status = 1
            stop_all()
            signal.alarm(GRACE_SECONDS)
    return status


if __name__ == "__main__":
    sys.exit(main(Job.of_attempt(Path(os.environ[ATTEMPT_VARIABLE]))))
