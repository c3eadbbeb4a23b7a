"""What each of a job's hosts runs: `python -m trainway.targets.ssh.agent FOLDER JOB_ID NODE`.

The hosts reserve together or not at all. Each waits in its own queue, with the same place, and says
what it could have. Only when all could does the leader have them claim it, and if one then cannot,
all give it back.
"""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from trainway.runtime import processes
from trainway.runtime.agent_files import ENDED, ORDER, AgentFiles, Message
from trainway.runtime.job import STOPPED, Job, JobState
from trainway.runtime.launch import launchers, network
from trainway.runtime.records import Outcome
from trainway.runtime.reservations.jobs import join_queue
from trainway.runtime.reservations.reservation import POLL_SECONDS, Reservation
from trainway.runtime.shared_agents import Follower, Leader
from trainway.runtime.shared_files import is_listed
from trainway.targets.ssh.names import folder_name

BEAT_SECONDS = 1


class FirstHost(Leader):
    """The leader, which first has all hosts reserve."""

    def wait_for_turn(self, reservation: Reservation) -> bool:
        names, arrived = self.job_id.rpartition("/")[0].split("+"), reservation.wanted.arrived
        self.files.write(ORDER, arrived=arrived)
        was_blocked = False
        while not self.should_stop():
            offers = [_offer_of(reservation, was_blocked), *self.answers()]
            if (blocked := any(offer.get("blocked") for offer in offers)) != was_blocked:
                self.files.write(ORDER, arrived=arrived, blocked=(was_blocked := blocked))
            counts = [gpus for offer in offers if (gpus := offer.get("gpus")) is not None]
            if len(counts) == len(offers):
                if self._claim_all(reservation, min(counts)):
                    return True
                reservation.withdraw()
                self.files.write(ORDER, arrived=arrived)
            reasons = zip(names, (offer.get("reason") for offer in offers), strict=False)
            self.report_waiting(" ".join(f"On {name}, {why}" for name, why in reasons if why))
            time.sleep(POLL_SECONDS)
        return False

    def _claim_all(self, reservation: Reservation, gpus: int) -> bool:
        if not reservation.claim(gpus):
            return False
        self.files.write(ORDER, claim=(claim := uuid.uuid4().hex), gpus=gpus)
        while not self.should_stop():
            answers = self.answers()
            if all(answer.get("claim") == claim for answer in answers):
                return all(answer["gpus"] is not None for answer in answers)
            time.sleep(0.05)
        return False

    def start_launcher(self, command: launchers.Command, attempt: Path) -> Any:
        nodes = range(1, self.job.topology.nodes)
        peers = (peer for node in nodes for peer in _read_beat(self.files, node).split()[1:])
        link = network.choose_link(peers)
        os.environ[network.HOST_VARIABLE] = link.address if link else network.LOOPBACK
        return super().start_launcher(command, attempt)

    def give_up(self, absent: int) -> Outcome:
        print(f"{absent} of the job's hosts did not answer in time.", flush=True)
        return {"state": JobState.PREEMPTED.value, "restarts": False}


class OtherHost(Follower):
    """A follower, which reserves as the leader orders."""

    def reserve_and_follow(self) -> int:
        try:
            if "reservation" in self.job.options:
                self._reserve()
            return self.follow()
        finally:
            if self.reservation:
                has_succeeded = self.files.read(ENDED)[0].get("state") == JobState.SUCCEEDED
                self.reservation.close(
                    has_succeeded and self.job.options["reservation"]["hands_over"]
                )

    def _reserve(self) -> None:
        """Answer the leader until it calls the roll for the first attempt, or the job ends."""
        answered: Message = {}
        while not self.is_stopping:
            order, ended = self.files.read(ORDER, ENDED)
            answer = answered
            if ended:
                return
            if "arrived" in order:
                self.reservation = self.reservation or join_queue(
                    self.job, self.folder, order["arrived"]
                )
                self.reservation.withdraw()
                answer = _offer_of(self.reservation, order.get("blocked", False))
            elif self.reservation and "claim" in order and order["claim"] != answered.get("claim"):
                has_claimed = self.reservation.claim(order["gpus"])
                answer = {"claim": order["claim"], "gpus": order["gpus"] if has_claimed else None}
            elif self.reservation and "call" in order:
                return self.move_in(self.reservation.ticket.gpu_ids)
            if answer != answered:
                self.answer(**(answered := answer))
            time.sleep(POLL_SECONDS if answer.get("reason") else 0.05)


def _offer_of(reservation: Reservation, is_any_blocked: bool) -> Message:
    if (offered := reservation.offer(is_any_blocked)) is None:
        return {"gpus": None, "reason": reservation.reason, "blocked": reservation.is_blocked}
    return {"gpus": len(offered)}


def _read_beat(files: AgentFiles, node: int) -> str:
    """Read an agent's heartbeat, which is a count and then the names by which its host may be reached."""
    with suppress(OSError):
        if is_listed(path := files.folder / f"beat-{node}.txt"):
            return path.read_text()
    return ""


def _write_beat(files: AgentFiles, beat: int) -> None:
    # A login through a tunnel arrives on loopback, which is no way to another host.
    reached_at = [
        one
        for one in os.environ.get("SSH_CONNECTION", "").split()[2:3]
        if not one.startswith("127.")
    ]
    text = " ".join([f"{beat:012}", *reached_at, socket.gethostname()])
    # It is overwritten in place: emptied first, it would now and then show the leader no address.
    with suppress(OSError):
        (path := files.folder / f"beat-{files.node}.txt").touch()
        with path.open("r+") as file:
            file.write(text)


def _keep_watch(job: Job, files: AgentFiles) -> NoReturn:
    """Show that this agent lives, and free its host once the job is given up or another agent is gone.

    Silence is counted in looks, so a host that was itself stalled blames nobody.
    """
    watched = [0] if files.node else range(1, job.topology.nodes)
    last = dict.fromkeys(watched, ("", 0))
    for beat in count():
        _write_beat(files, beat)
        for node, (before, looks) in last.items():
            now = _read_beat(files, node) or before
            last[node] = now, looks + 1 if now == before else 0
        is_alone = any(
            looks * BEAT_SECONDS > job.options["start_seconds"] for _, looks in last.values()
        )
        with suppress(OSError):
            if is_alone or files.read(ENDED)[0].get("state") == JobState.LOST:
                break
        time.sleep(BEAT_SECONDS)
    processes.kill_descendants()
    os._exit(STOPPED)


def main(folder: Path, job_id: str, node: int) -> int:
    """Run this host's agent, and return its exit status."""
    files = AgentFiles(folder / folder_name(job_id), node, str(node))
    _write_beat(files, -1)
    threading.Thread(target=_keep_watch, args=(Job.read(folder), files), daemon=True).start()
    if node:
        return OtherHost(folder, files, job_id).reserve_and_follow()
    return FirstHost(folder, files, job_id).lead()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2], int(sys.argv[3])))
