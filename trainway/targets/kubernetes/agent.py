"""The process that starts a pod's ranks.

The first pod leads: it is the job's runner. Before each attempt it calls the roll, so a pod that
Kubernetes has replaced joins the next one. A pod that is told to stop has all ranks save, and then
exits with the status `STOPPED`, which is neither a success nor a failure of the Job.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainway.runtime import processes
from trainway.runtime.agents import KILLED, AllLaunchers, agent_command
from trainway.runtime.faults import diagnosis
from trainway.runtime.job import SAVING_SECONDS, STOPPED, JobState, attempt_name, is_cancelled
from trainway.runtime.launch import launchers, network, rendezvous
from trainway.runtime.rank_files import signal_ranks
from trainway.runtime.records import Diagnosis, Outcome
from trainway.runtime.runner import Runner
from trainway.targets.kubernetes.rendezvous import ENDED, ORDER, Message, Rendezvous
from trainway.targets.shell import search_paths

if TYPE_CHECKING:
    from typing import Unpack

# How long the leader waits for the others, so that Kubernetes keeps their statuses.
LEAVING_SECONDS = 10


class Agent(Runner):
    """The base class of the leader and its followers."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        signal.signal(signal.SIGTERM, lambda number, frame: self.signals.append(number))
        self.rendezvous = Rendezvous(folder)
        self.job_id = self.rendezvous.job_id
        os.environ.update(self.job.env)
        os.environ[network.HOST_VARIABLE] = self.rendezvous.host
        for name, path in search_paths(self.job).items():
            os.environ[name] = os.pathsep.join(filter(None, [path, os.environ.get(name)]))

    @property
    def is_stopping(self) -> bool:
        return self.told_to_stop or signal.SIGTERM in self.signals

    def start_node_ranks(self, order: Message) -> subprocess.Popen[bytes]:
        number = order["attempt"]
        command = agent_command(
            self.job, number, self.rendezvous.node, order["host"], order["port"]
        )
        return super().start_launcher(command, self.folder / attempt_name(number))

    def pause(self) -> None:
        time.sleep(min(self.job.poll_seconds, 1))


class Leader(Agent):
    """The agent in the first pod, which is the job's runner."""

    def lead(self) -> int:
        """Run the job unless it has ended already, and return the pod's exit status."""
        (ended,) = self.rendezvous.read(ENDED)  # by the pod that this one replaces
        state = ended.get("state") or self.run()["state"]
        if state == JobState.PREEMPTED and self.is_stopping:
            return STOPPED
        self.rendezvous.write(ENDED, state=state)
        if state == JobState.SUCCEEDED:
            return 0
        deadline = time.monotonic() + LEAVING_SECONDS
        while time.monotonic() < deadline and not all(one.get("left") for one in self._answers()):
            self.pause()
        time.sleep(2)
        return 1

    def _answers(self) -> list[Message]:
        return self.rendezvous.read(*(f"node-{n}.json" for n in range(1, self.job.topology.nodes)))

    def attempt(self, number: int) -> Outcome:
        """Run an attempt, once every other pod has ended its earlier ranks and answered the roll call."""
        call, deadline = uuid.uuid4().hex, time.monotonic() + self.job.options["start_seconds"]
        self.rendezvous.write(ORDER, call=call)
        while True:
            if is_cancelled(self.folder):
                return {"state": JobState.CANCELLED.value, "restarts": False}
            if self.is_stopping:
                return {"state": JobState.PREEMPTED.value, "restarts": False}
            answers = self._answers()
            if not (absent := sum(answer.get("call") != call for answer in answers)):
                break
            if time.monotonic() > deadline:
                print(f"{absent} of the job's pods did not start in time.", flush=True)
                return {"state": JobState.FAILED.value, "restarts": False}
            self.pause()
        self.pods = [self.rendezvous.pod, *(answer["pod"] for answer in answers)]
        self.began = time.monotonic()  # Waiting for pods is not part of the time limit.
        return super().attempt(number)

    def start_launcher(self, command: launchers.Command, attempt: Path) -> Any:
        order: Message = {
            "attempt": int(attempt.name),
            "host": self.rendezvous.host,
            "pods": self.pods,
            "port": rendezvous.unused_port(),
        }
        self.rendezvous.write(ORDER, **order)
        return AllLaunchers(self.start_node_ranks(order), self._other_codes)

    def launch(
        self, command: launchers.Command, attempt: Path
    ) -> tuple[JobState, int, Diagnosis | None]:
        state, code, error = super().launch(command, attempt)
        stopped = [answer["stopped"] for answer in self._answers() if answer.get("stopped")]
        if self.is_stopping:
            stopped.append(socket.gethostname())
        if error and error["kind"] == "preempted" and stopped:
            # The program is not at fault, so this does not count against compute.max_restarts.
            cause = (
                f"Kubernetes has stopped the pod {stopped[0]}, as when it is evicted or deleted."
            )
            error = error | {"cause": cause, "will_differ": True}
        return state, code, error

    def _other_codes(self) -> list[int | None]:
        if self.rendezvous.read(ORDER)[0].get("pod", self.rendezvous.pod) != self.rendezvous.pod:
            # This pod was deleted by force, or cut off, and its replacement leads.
            processes.kill_descendants()
            os._exit(STOPPED)
        answers = zip(self.pods[1:], self._answers(), strict=True)
        return [one.get("code") if one.get("pod", pod) == pod else KILLED for pod, one in answers]


class Follower(Agent):
    """The agent in any other pod, which runs its ranks as the leader orders."""

    def follow(self) -> int:
        """Carry out the leader's orders until the job ends or the pod is stopped, and return the
        pod's exit status.
        """
        processes.adopt_orphans()
        self.answer()
        done: Message = {}
        while not self.is_stopping:
            order, ended = self.rendezvous.read(ORDER, ENDED)
            if ended:
                self.answer(left=True)
                return 0  # The leader's status says how the job has ended.
            if order != done and "call" in order:
                self.answer(call=order["call"])
            elif order != done and self.rendezvous.pod in order.get("pods", ()):
                self.take_part(order)
            done = order
            self.pause()
        self.answer(code=STOPPED, left=True)
        return STOPPED

    def answer(self, **content: Unpack[Message]) -> None:
        content["stopped"] = self.is_stopping and socket.gethostname()
        with suppress(OSError):  # The leader reports a full disk.
            self.rendezvous.write(f"node-{self.rendezvous.node}.json", **content)

    def take_part(self, order: Message) -> None:
        """Run this pod's ranks until they end, or the leader has given the attempt up."""
        launcher, deadline = self.start_node_ranks(order), None
        while (code := launcher.poll()) is None and self.rendezvous.read(ORDER, ENDED) == [
            order,
            {},
        ]:
            if self.is_stopping and not deadline:
                self.answer()
                signal_ranks(self.folder / attempt_name(order["attempt"]), signal.SIGTERM)
                deadline = time.monotonic() + SAVING_SECONDS
            if deadline and time.monotonic() > deadline:
                break
            self.pause()
        processes.kill_descendants()
        self.answer(code=KILLED if code is None else code)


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
        if os.environ["JOB_COMPLETION_INDEX"] == "0":
            return Leader(folder).lead()
        return Follower(folder).follow()
    finally:
        os.dup2(pod_stderr, 2)
        print(diagnosis.tail(folder / "runner.log", 25, start), file=sys.stderr)
