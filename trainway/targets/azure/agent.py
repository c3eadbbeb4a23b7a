"""What Azure starts on each node, or for each rank: `python -m ...agent OUTPUT NAME=INPUT...`.

Each works in a folder on its node's own disk. The first leads: it is the job's runner, and the
only one that publishes. Checkpoints and the program's output go straight to the mount.
"""

from __future__ import annotations

import base64
import filecmp
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainway.core.files import digest_of
from trainway.runtime import checkpoint_files, processes
from trainway.runtime.agents import KILLED, AllLaunchers, agent_command
from trainway.runtime.events import PUBLISH_VARIABLE
from trainway.runtime.faults import diagnosis
from trainway.runtime.job import Job, JobState, attempt_name
from trainway.runtime.launch import launchers, network, rendezvous
from trainway.runtime.publisher import Publisher
from trainway.runtime.rank_files import signal_ranks
from trainway.runtime.records import Diagnosis
from trainway.runtime.runner import Launcher, Runner
from trainway.targets.azure import relay
from trainway.targets.azure.studio import Studio

ROOT, PYTHON = "/trainway-storage", "/trainway-python"
JOB_VARIABLE = "TRAINWAY_PACKED_JOB"
MAX_PUBLISH_SECONDS = 20  # a twentieth of the time so far, and at least one


class Position(NamedTuple):
    """An agent's number, and the address at which the leader listens."""

    number: int
    host: str  # the leader's
    port: int


def find_position(nodes: int, env: Mapping[str, str] = os.environ) -> Position:
    """Find this agent's position, from the variables of any of Azure's distributions.

    A job of one rank has none of them.

    On one node Azure may name no master, so the leader there takes any port, and leaves it in a file.
    """
    if nodes == 1 and "TF_CONFIG" not in env:
        number = int(env.get("OMPI_COMM_WORLD_RANK") or env.get("RANK") or 0)
        address = None if number else (network.LOOPBACK, rendezvous.unused_port())
        key = digest_of([env[JOB_VARIABLE], env.get("AZUREML_RUN_ID")])[:16]
        file = Path(tempfile.gettempdir(), f"trainway-leader-{key}.json")
        return Position(number, *rendezvous.exchange_address(file, address))
    if "AZ_BATCH_MASTER_NODE" in env and "OMPI_COMM_WORLD_RANK" in env:
        host, _, port = env["AZ_BATCH_MASTER_NODE"].rpartition(":")
        return Position(int(env["OMPI_COMM_WORLD_RANK"]), host, int(port) + 1)
    if "TF_CONFIG" in env:
        config = json.loads(env["TF_CONFIG"])
        host, _, port = config["cluster"]["worker"][0].rpartition(":")
        # The offset leaves TensorFlow's ports free.
        return Position(config["task"]["index"], host, int(port) + 1000)
    return Position(
        int(env.get("RANK", 0)),
        env.get("MASTER_ADDR", network.LOOPBACK),
        int(env.get("MASTER_PORT", 0)),
    )


def unpack(mount: Path, places: list[str], folder: Path) -> Job:
    """Decode the job from its variable, put in this node's paths, and prepare `folder` for it."""
    text = zlib.decompress(base64.b64decode(os.environ[JOB_VARIABLE])).decode()
    stored = json.loads(text)
    paths = {stored["folder"]: str(folder), stored["library"]: os.getcwd(), PYTHON: sys.executable}
    paths |= {
        f"{ROOT}/{name}": path for name, _, path in (place.partition("=") for place in places)
    }
    for virtual in sorted(paths, key=len, reverse=True):
        text = text.replace(virtual, json.dumps(paths[virtual])[1:-1])
    (folder / "job.json").write_text(text)
    job = Job.read(folder)
    for name, content in job.files.items():
        (folder / name).write_text(content)
    for shared in ("output", checkpoint_files.FOLDER):
        (mount / shared).mkdir(parents=True, exist_ok=True)
        (folder / shared).symlink_to(mount / shared)
    search = os.pathsep.join(filter(None, [job.library, os.environ.get("PYTHONPATH")]))
    os.environ.update(job.env, PYTHONPATH=search)
    return job


class Agent(Runner):
    """The base class of the leader and its followers."""

    def __init__(self, folder: Path, position: Position) -> None:
        super().__init__(folder)
        self.position, self.job_id = position, os.environ.get("AZUREML_RUN_ID", self.job_id)
        self.tasks = launchers.tasks_per_node(self.job.launcher, self.job.topology)
        self.agents = self.job.topology.nodes * self.tasks
        self.key = digest_of([os.environ[JOB_VARIABLE], self.job_id])

    def prepare_folders(self) -> None:
        super().prepare_folders()
        if not self.job.cwd:
            return
        for file in Path(self.job.cwd).rglob("*"):
            with suppress(OSError), file.open("rb") as start:  # blobs keep no permissions
                file.chmod(0o755 if start.read(2) == b"#!" else 0o644)

    def start_node_ranks(self, number: int, port: int) -> Launcher:
        command = agent_command(self.job, number, self.position.number, self.position.host, port)
        return super().start_launcher(command, self.folder / attempt_name(number))


class Leader(Agent):
    """The first agent, which runs the job and publishes its files."""

    def lead(self, mount: Path) -> bool:
        """Wait for the other agents, run the job, and return whether it has succeeded."""
        for earlier in [
            *mount.glob("attempts/*/start.json"),
            *mount.glob("attempts/*/exit.json"),
            *mount.glob("runner.log"),
        ]:
            copy = self.folder / earlier.relative_to(mount)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(earlier.read_bytes())
        listening = network.LOOPBACK if self.job.topology.nodes == 1 else self.position.host
        self.hub = relay.Hub((listening, self.position.port), self.folder, self.key)
        self.mount, done = mount, threading.Event()
        os.environ[PUBLISH_VARIABLE] = str(mount)
        publishers = Publisher(self.folder, mount), Studio(self.folder)
        threads = [
            threading.Thread(target=_repeat, args=(publisher, done), daemon=True)
            for publisher in publishers
        ]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + relay.RENDEZVOUS_SECONDS
        while len(self.hub.joined) < self.agents - 1:
            if time.monotonic() > deadline:
                sys.exit(f"Only {len(self.hub.joined) + 1} of {self.agents} nodes came.")
            time.sleep(0.1)
        outcome = self.run()
        self.hub.order = self.hub.order | {"finished": True}
        done.set()
        for thread, seconds in zip(threads, (600, 60)):  # noqa: B905 (runs on Python 3.9)
            thread.join(seconds)
        return outcome["state"] == "succeeded"

    def start_launcher(self, command: launchers.Command, attempt: Path) -> Any:
        number, port = int(attempt.name), rendezvous.unused_port()
        self.hub.order = {"attempt": number, "running": True, "port": port}
        return AllLaunchers(self.start_node_ranks(number, port), lambda: self._other_codes(number))

    def _other_codes(self, attempt: int) -> list[int | None]:
        hub, others = self.hub, range(1, self.agents)
        if hub.lost:  # Azure ends a job that has lost a node, so this one saves what it can
            self.signals.append(signal.SIGTERM)
        return [
            KILLED if agent in hub.lost else hub.ended.get((attempt, agent)) for agent in others
        ]

    def launch(
        self, command: launchers.Command, attempt: Path
    ) -> tuple[JobState, int, Diagnosis | None]:
        try:
            return super().launch(command, attempt)
        finally:
            self.hub.order = self.hub.order | {"running": False}
            self._publish_work_folder()

    def _publish_work_folder(self) -> None:
        work = Path(self.job.cwd or self.folder / "none")
        for file in work.rglob("*"):
            if not file.is_file() or "__pycache__" in file.parts:
                continue
            name = file.relative_to(work)
            given, to = Path(self.job.code or work, name), self.mount / "work" / name
            if not (given.is_file() and filecmp.cmp(given, file, shallow=False)):
                to.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, to)

    def restarts_in_place(self, error: Diagnosis) -> bool:
        """Tell whether the ranks can be started again in this job.

        A process that MPI has started can join it only once.
        """
        return self.job.launcher != "mpiexec" or self.job.topology.ranks == 1


class Follower(Agent):
    """Any other agent, which runs its node's ranks as the leader orders."""

    def follow(self) -> None:
        """Carry out the leader's orders until the job ends."""
        processes.adopt_orphans()
        self.prepare_folders()
        spoke = relay.Spoke(
            (self.position.host, self.position.port), self.folder, self.key, self.position.number
        )
        signal.signal(
            signal.SIGTERM,
            lambda *_: signal_ranks(self.folder / attempt_name(number), signal.SIGTERM),
        )
        number, launcher, relayed = 0, None, 0
        with suppress(EOFError, OSError):  # the leader has gone, and with it the job
            while True:
                order = spoke.exchange(number, launcher.poll() if launcher else None)
                if order.get("finished"):
                    break
                if launcher and (order["attempt"] != number or not order["running"]):
                    processes.kill_descendants()
                    launcher = None
                attempt = self.folder / attempt_name(order["attempt"])
                if order["running"] and order["attempt"] != number:
                    attempt.mkdir(parents=True)
                    number, relayed = order["attempt"], 0
                    launcher = self.start_node_ranks(number, order["port"])
                if launcher:
                    for sent in order["signals"][relayed:]:
                        signal_ranks(attempt, sent)
                        relayed += 1
                time.sleep(0.1)
        processes.kill_descendants()


def _repeat(publisher: Callable[[], None], done: threading.Event) -> None:
    started, last = time.monotonic(), False
    while not last:
        last = done.wait(min(max((time.monotonic() - started) / 20, 1), MAX_PUBLISH_SECONDS))
        try:
            publisher()
        except OSError as error:
            print(f"Cannot write to the output: {error}", file=sys.stderr)


def main(mount: Path, places: list[str]) -> bool:
    """Run this node's agent, and return whether Azure should count it as a success."""
    folder = Path(tempfile.mkdtemp(prefix="trainway-"))
    place = find_position(unpack(mount, places, folder).topology.nodes)
    print(f"Trainway's agent {place.number}. The ranks' logs are in the output `job`.", flush=True)
    log = (folder / "runner.log").open("ab")
    azure_stderr = os.dup(2)
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    try:
        if not place.number:
            return Leader(folder, place).lead(mount)
        Follower(folder, place).follow()
        return True  # a follower that failed would make Azure end the leader before it has said why
    finally:
        os.dup2(azure_stderr, 2)
        print(diagnosis.tail(folder / "runner.log"), file=sys.stderr)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).absolute(), sys.argv[2:]))
