"""What the targets that start an agent on each node have in common.

The first agent is the job's runner.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from dataclasses import replace

from trainway.runtime.job import Job, JobOptions
from trainway.runtime.launch import launchers
from trainway.runtime.placement import Placement
from trainway.runtime.runner import Launcher

FAILING_SECONDS = 5  # that the other launchers get to end, once one has failed
KILLED = -int(signal.SIGKILL)  # stands for the status of a launcher whose agent has gone


def agent_command(job: Job, attempt: int, agent: int, host: str, port: int) -> launchers.Command:
    """Build the command that starts one agent's ranks. Their rendezvous is at `host` and `port`."""
    tasks = launchers.tasks_per_node(job.launcher, job.topology)
    node, local = divmod(agent, tasks)
    place: JobOptions = {"host": host, "port": port, "node": node}
    command = launchers.command_for(replace(job, attempt=attempt, options=job.options | place))
    if job.launcher in ("torchrun", "accelerate") or not job.has_agents:
        return command
    variables = Placement("torch", agent, job.topology.nodes * tasks, local, tasks).variables()
    return replace(
        command, env=command.env | variables | {"MASTER_ADDR": host, "MASTER_PORT": str(port)}
    )


class AllLaunchers:
    """All agents' launchers, which the runner treats as one process.

    `others` gives the exit statuses of those on other nodes.
    """

    def __init__(self, local: Launcher, others: Callable[[], list[int | None]]) -> None:
        self.local, self.others = local, others
        self.returncode: int | None = None
        self.failing_since: float | None = None

    def poll(self) -> int | None:
        codes = [self.local.poll(), *self.others()]
        self.failing_since = self.failing_since or (time.monotonic() if any(codes) else None)
        overdue = self.failing_since and time.monotonic() - self.failing_since > FAILING_SECONDS
        if self.returncode is None and (None not in codes or overdue):
            self.returncode = next(filter(None, codes), 0)
        return self.returncode

    def terminate(self) -> None:
        self.local.terminate()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds + 2  # for the others' last records
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
