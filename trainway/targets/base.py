"""The verbs that every target has."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trainway.environments.definition import Definition, Environment
from trainway.progress import Progress
from trainway.runtime.job import Job, JobState, Topology
from trainway.spec.model import Compute
from trainway.topology import Node


@dataclass(frozen=True)
class JobStatus:
    state: JobState
    reason: str = ""  # in the scheduler's own words


class Target(Protocol):
    """A `str` path is on the target, and a `Path` is on this machine."""

    poll_seconds: float
    is_this_machine: bool

    def path(self, name: str) -> str:
        """Where `name` lies in the target's storage."""

    def put(self, folder: Path) -> str:
        """Make a folder of the home available to jobs. Its name stands for its content."""

    def python_for(self, definition: Definition) -> str:
        """The interpreter that `build_environment` will give. It builds nothing."""

    def refusal(self, definition: Definition) -> str | None:
        """Why this target cannot provide such an environment."""

    def build_environment(
        self, definition: Definition, compute: Compute, progress: Progress
    ) -> Environment: ...

    def describe(self, compute: Compute, python: str, library: str) -> Node:
        """A node as a job would get it. No scheduler is asked."""

    def provision(self, compute: Compute, topology: Topology) -> None:
        """Make sure that such a job can be had."""

    def ask(self, module: str, request: Any, python: str, label: str, progress: Progress) -> Any:
        """Like `trainway.ask.ask`, beside the target's storage."""

    def adapt(self, job: Job) -> Job:
        """The job as it is run here."""

    def render(self, job: Job) -> dict[str, str]:
        """The files that `submit` writes into the job's folder, by name. Pure."""

    def submit(self, job: Job) -> str:
        """Start the job, and return its id."""

    def find(self, job: Job) -> str | None:
        """The id of this job if it is queued or running, whoever submitted it."""

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        """It may be a little old, unless the job's files say that it is `ending`."""

    def totals(self, job_id: str) -> dict[str, float]:
        """What a finished job has used, if the target keeps accounts."""

    def cancel(self, folder: str, job_id: str | None) -> None:
        """Ask the job to stop. It may have ended, or never have been submitted."""

    def sizes(self, folder: str, pattern: str = "") -> dict[str, int]:
        """Each file below `folder` that `pattern` finds, by its relative path."""

    def read(self, path: str, offset: int = 0) -> bytes: ...

    def fetch(self, path: str, into: Path) -> None:
        """Copy a file or a folder here."""
