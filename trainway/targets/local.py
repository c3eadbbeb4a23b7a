"""This machine as a target.

A job is a process in a session of its own, so it outlives the flow. It inherits a lock on its
folder before it starts, and the system frees that lock when it dies: that is its whole liveness,
and no process id is ever trusted.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import psutil

from trainway.core.errors import BadInput
from trainway.core.files import digest_of, file_checksum, write_atomically
from trainway.core.home import STORAGE_FOLDERS, Home
from trainway.core.progress import Progress
from trainway.environments import snapshots, venv
from trainway.environments.definition import Definition, Environment, without_upgrades
from trainway.environments.installed import installed_packages
from trainway.execution import preloading
from trainway.execution.subprocesses import call_subprocess
from trainway.runtime import forks, processes
from trainway.runtime.job import CANCEL_FILE, LOCK_FILE, Job
from trainway.runtime.replies import AcceleratorReply
from trainway.runtime.reservations.jobs import WAITING_FILE
from trainway.runtime.reservations.survey import survey
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets import launcher_settings
from trainway.targets.base import EnvironmentBuilder, JobStatus, Scheduler, Storage, Target
from trainway.targets.machine import MachineProfile, node_of, status_from_files
from trainway.targets.profile import Profile
from trainway.targets.remote import file_server
from trainway.targets.shell import job_variables, search_paths, start_runner
from trainway.targets.topology import Node
from trainway.tracking.mlflow_store import CLIENT_SETTINGS

# The flow's own Prefect run and server mean nothing to a job, which may outlive both.
NOT_INHERITED = ("PREFECT__", "PREFECT_API_AUTH", "TRAINWAY_STARTING_FOLDER", "TRAINWAY_PASSWORD")
LOOPBACK_ONLY = dict.fromkeys(
    ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo" if sys.platform == "linux" else "lo0"
)


def _inherited(job: Job) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if _is_inherited(name, value)}
    return env if "OMP_WAIT_POLICY" in job.env else preloading.with_short_spinning(env)


def this_machine(device: str, python: str = sys.executable, home: Home | None = None) -> Node:
    """Describe this machine as `python` sees it.

    An interpreter that lacks Trainway gets a snapshot in `home`.
    """

    def ask_torch() -> AcceleratorReply:
        snapshot = home and snapshots.take_snapshot(home, snapshots.library_files())
        env = {"PYTHONPATH": str(snapshot)} if snapshot else {}
        program = "training.programs.probe"
        return call_subprocess(program, {}, "Finding devices", python=python, env=env)

    return node_of(survey(with_gpus=device != "cpu"), device, ask_torch)


def callers() -> list[int]:
    """List the processes that wait for this one, such as a notebook that has used a GPU itself."""
    return [process.pid for process in (psutil.Process(), *psutil.Process().parents())]


def _start_script(job: Job, log: IO[bytes], lock: IO[str]) -> int:
    runner = subprocess.Popen(
        ["/bin/sh", f"{job.folder}/job.sh"],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env=_inherited(job),
        pass_fds=[lock.fileno()],
        start_new_session=True,
    )
    threading.Thread(target=runner.wait, daemon=True).start()  # reaps it
    return runner.pid


class LocalScheduler(Scheduler):
    """Runs each job as a detached process of this machine."""

    poll_seconds = 0.05
    preloads = False  # A subclass may render another `job.sh`, which a preloader would pass by.

    def render(self, job: Job) -> dict[str, str]:
        lines = [
            "#!/bin/sh",
            "set -eu",
            "",
            *start_runner(replace(job, env=LOOPBACK_ONLY | job.env)),
        ]
        return {"job.sh": "\n".join(lines) + "\n", **job.all_files()}

    def submit(self, job: Job) -> str:
        folder = Path(job.folder)
        folder.mkdir(parents=True, exist_ok=True)
        if running := self.find(job):
            return running
        with (folder / LOCK_FILE).open("w") as lock, (folder / "runner.log").open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for name in (CANCEL_FILE, WAITING_FILE):
                (folder / name).unlink(missing_ok=True)
            for name, text in self.render(job).items():
                write_atomically(folder / name, text)
            pid = self._fork_runner(job, log, lock) or _start_script(job, log, lock)
            lock.write(str(pid))
        return str(pid)

    def _fork_runner(self, job: Job, log: IO[bytes], lock: IO[str]) -> int | None:
        """Start the runner from a preloader, as `job.sh` would start it, if the job allows that."""
        if not (self.preloads and job.launcher == forks.LAUNCHER):
            return None
        env = _inherited(job) | job_variables(replace(job, env=LOOPBACK_ONLY | job.env))
        for name, path in search_paths(job).items():
            env[name] = os.pathsep.join(filter(None, [path, env.get(name)]))
        return preloading.fork(
            job.options["preload"],
            job.env,
            (log.fileno(), lock.fileno()),
            argv=[job.python, "-m", job.programs.runner, "."],
            env=env,
            library=job.library,
            cwd=job.folder,
        )

    def find(self, job: Job) -> str | None:
        lock = Path(job.folder, LOCK_FILE)
        return (lock.read_text() or "local") if file_server.is_locked(str(lock)) else None

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        is_alive = file_server.is_locked(f"{folder}/{LOCK_FILE}")
        return status_from_files(LocalStorage(Path(folder)), folder, job_id, is_alive)

    def cancel(self, folder: str, job_id: str | None) -> None:
        if file_server.is_locked(f"{folder}/{LOCK_FILE}"):
            Path(folder, CANCEL_FILE).touch()

    def abandon(self, folder: str, job_id: str) -> None:
        with suppress(psutil.Error, OSError, ValueError):
            runner = psutil.Process(int(Path(folder, LOCK_FILE).read_text()))
            if Path(runner.cwd()) == Path(folder).resolve():  # and not another with that id
                for process in (*runner.children(recursive=True), runner):
                    processes.send(process.pid, signal.SIGKILL)


class LocalStorage(Storage):
    """A folder of this machine. Jobs read the home's folders where they are."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, name: str) -> str:
        return str(self.root / name)

    def put(self, folder: Path) -> str:
        return str(folder)

    def sizes(self, folder: str, pattern: str = "") -> dict[str, int]:
        return file_server.sizes(folder, pattern)

    def read(self, path: str, offset: int = 0) -> bytes:
        return file_server.read(path, offset)

    def checksum(self, path: str) -> int:
        return file_checksum(Path(path))

    def remove(self, folder: str) -> None:
        shutil.rmtree(folder)

    def fetch(self, path: str, into: Path) -> None:
        if os.path.isdir(path):
            shutil.copytree(path, into, dirs_exist_ok=True)
        else:
            shutil.copyfile(path, into)


class LocalEnvironments(EnvironmentBuilder):
    """Provides this interpreter or `python`, or else builds a venv or conda environment in the storage."""

    def __init__(self, storage: Storage, python: str | None = None) -> None:
        self.storage, self.python = storage, python or sys.executable

    def locate(self, definition: Definition) -> tuple[str, None]:
        if definition.is_built:
            return self.storage.path(f"environments/{definition.digest[:32]}/bin/python"), None
        return self.python, None

    def refusal(self, definition: Definition) -> str | None:
        in_container = definition.image or definition.dockerfile
        return "a local target runs no containers." if in_container else None

    def build(self, definition: Definition, compute: Compute, progress: Progress) -> Environment:
        python, _ = self.locate(definition)
        if definition.is_built:
            return venv.build(definition, Path(python).parents[1], progress)
        if python == sys.executable:
            return Environment(
                digest=definition.digest, python=python, packages=installed_packages()
            )
        program = "import json, sys; print(json.dumps([sys.version, sys.path]))"
        try:
            version, paths = json.loads(subprocess.check_output([python, "-I", "-c", program]))
        except (OSError, subprocess.CalledProcessError, ValueError) as error:
            raise BadInput(
                f"The profile's python, {python}, does not run: {error}",
                code="environment.unusable_python",
            ) from error
        packages = installed_packages(paths)
        return Environment(
            digest=digest_of([version, without_upgrades(packages)]),
            python=python,
            packages=packages,
        )


class LocalTarget(Target):
    """The machine that the driver runs on."""

    settings = MachineProfile
    is_this_machine = True

    def __init__(self, profile: Profile, home: Home, offline: bool = False) -> None:
        super().__init__(profile, home, offline)
        self.scheduler = scheduler = LocalScheduler()
        scheduler.preloads = True
        self.storage = LocalStorage(Path(profile.storage or home.root))
        self.environments = LocalEnvironments(self.storage, profile.python)

    def in_use(self) -> AbstractContextManager[object]:
        if self.profile.storage and not self.profile.share_storage:
            with suppress(OSError):  # A job will say what is wrong with it.
                file_server.make_private(self.profile.storage, STORAGE_FOLDERS)
        return super().in_use()

    def describe_node(self, compute: Compute, python: str) -> Node:
        if compute.nodes > 1:
            raise BadInput(
                f"compute.nodes is {compute.nodes}, but a local target is one machine.",
                "For several ranks here, set compute.processes_per_node.",
                code="target.too_few_nodes",
            )
        return self.profile.part_of(this_machine(compute.device, python, self.home), compute)

    def validate(self, spec: Spec) -> Iterator[ValidationIssue]:
        yield from super().validate(spec)
        if not (spec.environment.is_custom or self.profile.python):
            yield from launcher_settings.missing_packages(spec.compute)


def _is_inherited(name: str, value: str) -> bool:
    """Tell whether a job inherits one of this process's variables.

    A script's MLflow calls keep MLflow's default timeouts, and not the pipeline's short ones.
    """
    return not name.startswith(NOT_INHERITED) and CLIENT_SETTINGS.get(name) != value
