"""The process that starts a pod's ranks.

A pod that is told to stop exits with the status `STOPPED`, which is neither a success nor a failure
of the Job.
"""

from __future__ import annotations

import os
import socket
import sys
from pathlib import Path

from trainway.runtime.agent_files import AgentFiles
from trainway.runtime.faults import diagnosis
from trainway.runtime.job import Job, JobState
from trainway.runtime.launch import launchers, network
from trainway.runtime.records import Diagnosis
from trainway.runtime.shared_agents import Follower, Leader
from trainway.targets.kubernetes import rendezvous
from trainway.targets.shell import search_paths


class FirstPod(Leader):
    """The leader, which knows an eviction from a fault of the program's."""

    def launch(
        self, command: launchers.Command, attempt: Path
    ) -> tuple[JobState, int, Diagnosis | None]:
        state, code, error = super().launch(command, attempt)
        stopped = [answer["stopped"] for answer in self.answers() if answer.get("stopped")]
        if self.is_stopping:
            stopped.append(socket.gethostname())
        if error and error["kind"] == "preempted" and stopped:
            # The program is not at fault, so this does not count against compute.max_restarts.
            cause = (
                f"Kubernetes has stopped the pod {stopped[0]}, as when it is evicted or deleted."
            )
            error = error | {"cause": cause, "will_differ": True}
        return state, code, error


def _run_agent(folder: Path) -> int:
    job, env = Job.read(folder), os.environ
    job_id = rendezvous.job_id(env[rendezvous.JOB_VARIABLE], env[rendezvous.JOB_UID_VARIABLE])
    node, pod = int(env["JOB_COMPLETION_INDEX"]), env[rendezvous.POD_UID_VARIABLE]
    files = AgentFiles(folder / rendezvous.folder_name(job_id), node, pod)
    env.update(job.env)
    env[network.HOST_VARIABLE] = rendezvous.own_address()
    for name, path in search_paths(job).items():
        env[name] = os.pathsep.join(filter(None, [path, env.get(name)]))
    if node:
        return Follower(folder, files, job_id).follow()
    return FirstPod(folder, files, job_id).lead()


def main(job_folder: str) -> int:
    """Run this pod's agent, and return its exit status.

    A pod's log goes with the pod, so the output goes to the claim.
    """
    folder = Path(job_folder)
    print(f"The output is on the claim, in {folder}. `trainway logs` shows it.", flush=True)
    pod_stderr, log = os.dup(2), (folder / "runner.log").open("ab")
    start = log.tell()
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    try:
        return _run_agent(folder)
    finally:
        os.dup2(pod_stderr, 2)
        print(diagnosis.tail(folder / "runner.log", 25, start), file=sys.stderr)
