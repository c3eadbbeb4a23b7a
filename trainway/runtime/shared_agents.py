"""The agents of a job whose nodes share a folder: one process on each node, which starts its ranks.

The first leads: it is the job's runner. Before each attempt it calls the roll, so an agent that was
replaced or cut off joins the next one. An agent that is told to stop has all ranks save, and then
exits with the status `STOPPED`. The leader's address is in the variable `network.HOST_VARIABLE`.
"""

from __future__ import annotations

import os
import signal
import socket
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainway.runtime import processes
from trainway.runtime.agent_files import ENDED, ORDER, AgentFiles, Message
from trainway.runtime.agents import KILLED, AllLaunchers, agent_command
from trainway.runtime.job import SAVING_SECONDS, STOPPED, JobState, attempt_name, is_cancelled
from trainway.runtime.launch import launchers, network, rendezvous
from trainway.runtime.rank_files import signal_ranks
from trainway.runtime.records import Outcome
from trainway.runtime.runner import Launcher, Runner

if TYPE_CHECKING:
    from typing import Unpack

# How long the leader waits for the others, which Kubernetes would otherwise end with the Job.
LEAVING_SECONDS = 10


class Agent(Runner):
    """The base class of the leader and its followers."""

    def __init__(self, folder: Path, files: AgentFiles, job_id: str) -> None:
        super().__init__(folder)
        signal.signal(signal.SIGTERM, lambda number, frame: self.signals.append(number))
        self.files, self.job_id = files, job_id

    @property
    def is_stopping(self) -> bool:
        return self.told_to_stop or signal.SIGTERM in self.signals

    def start_node_ranks(self, order: Message) -> Launcher:
        number = order["attempt"]
        command = agent_command(self.job, number, self.files.node, order["host"], order["port"])
        return super().start_launcher(command, self.folder / attempt_name(number))

    def pause(self) -> None:
        time.sleep(min(self.job.poll_seconds, 1))


class Leader(Agent):
    """The agent on the first node, which is the job's runner."""

    def lead(self) -> int:
        """Run the job unless it has ended already, and return the agent's exit status."""
        (ended,) = self.files.read(ENDED)  # by the agent that this one replaces
        state = ended.get("state") or self.run()["state"]
        if state == JobState.PREEMPTED and self.is_stopping:
            return STOPPED
        self.files.write(ENDED, state=state)
        if state == JobState.SUCCEEDED:
            return 0
        deadline = time.monotonic() + LEAVING_SECONDS
        while time.monotonic() < deadline and not all(one.get("left") for one in self.answers()):
            self.pause()
        time.sleep(2)
        return 1

    def answers(self) -> list[Message]:
        return self.files.read(*(f"node-{n}.json" for n in range(1, self.job.topology.nodes)))

    def attempt(self, number: int) -> Outcome:
        """Run an attempt, once every other agent has ended its earlier ranks and answered the roll call."""
        call, deadline = uuid.uuid4().hex, time.monotonic() + self.job.options["start_seconds"]
        self.files.write(ORDER, call=call)
        while True:
            if is_cancelled(self.folder):
                return {"state": JobState.CANCELLED.value, "restarts": False}
            if self.is_stopping:
                return {"state": JobState.PREEMPTED.value, "restarts": False}
            answers = self.answers()
            if not (absent := sum(answer.get("call") != call for answer in answers)):
                break
            if time.monotonic() > deadline:
                return self.give_up(absent)
            self.pause()
        self.agents = [self.files.uid, *(answer["agent"] for answer in answers)]
        self.began = time.monotonic()  # Waiting for agents is not part of the time limit.
        return super().attempt(number)

    def give_up(self, absent: int) -> Outcome:
        """End the job, since this many agents have not answered the roll call in time."""
        print(f"{absent} of the job's nodes did not start in time.", flush=True)
        return {"state": JobState.FAILED.value, "restarts": False}

    def start_launcher(self, command: launchers.Command, attempt: Path) -> Any:
        order: Message = {
            "attempt": int(attempt.name),
            "host": os.environ[network.HOST_VARIABLE],
            "agents": self.agents,
            "port": rendezvous.unused_port(),
        }
        self.files.write(ORDER, **order)
        return AllLaunchers(self.start_node_ranks(order), self.other_codes)

    def other_codes(self) -> list[int | None]:
        if self.files.read(ORDER)[0].get("agent", self.files.uid) != self.files.uid:
            # This agent was cut off, and another leads in its place.
            processes.kill_descendants()
            os._exit(STOPPED)
        answers = zip(self.agents[1:], self.answers(), strict=True)
        return [
            one.get("code") if one.get("agent", agent) == agent else KILLED
            for agent, one in answers
        ]


class Follower(Agent):
    """The agent on any other node, which runs its ranks as the leader orders."""

    def follow(self) -> int:
        """Carry out the leader's orders until the job ends or the agent is stopped, and return the
        agent's exit status.
        """
        processes.adopt_orphans()
        self.answer()
        done: Message = {}
        while not self.is_stopping:
            order, ended = self.files.read(ORDER, ENDED)
            if ended:
                self.answer(left=True)
                return 0  # The leader's status says how the job has ended.
            if order != done and "call" in order:
                self.answer(call=order["call"])
            elif order != done and self.files.uid in order.get("agents", ()):
                self.take_part(order)
            done = order
            self.pause()
        self.answer(code=STOPPED, left=True)
        return STOPPED

    def answer(self, **content: Unpack[Message]) -> None:
        content["stopped"] = self.is_stopping and socket.gethostname()
        with suppress(OSError):  # The leader reports a full disk.
            self.files.write(f"node-{self.files.node}.json", **content)

    def take_part(self, order: Message) -> None:
        """Run this node's ranks until they end, or the leader has given the attempt up."""
        launcher, deadline = self.start_node_ranks(order), None
        while (code := launcher.poll()) is None and self.files.read(ORDER, ENDED) == [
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
