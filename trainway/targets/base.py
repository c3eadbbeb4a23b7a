"""The verbs that every target has."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainway.environments.definition import Definition, Environment
from trainway.progress import Progress
from trainway.runtime.job import Job, JobState
from trainway.topology import Node


@dataclass(frozen=True)
class JobStatus:
    state: JobState
    reason: str = ""  # in the scheduler's own words


class Target(Protocol):
    """A `str` path is on the target, and a `Path` is on this machine."""

    poll_seconds: float

    def path(self, name: str) -> str:
        """Where `name` lies in the target's storage."""

    def put(self, folder: Path) -> str:
        """Make a folder of the home available to jobs. Its name stands for its content."""

    def python_for(self, definition: Definition) -> str:
        """The interpreter that `build_environment` will give. It builds nothing."""

    def build_environment(self, definition: Definition, progress: Progress) -> Environment: ...

    def provision(self, nodes: int, device: str, python: str, library: str) -> Node:
        """Make sure that this many nodes can be had, and describe one."""

    def render(self, job: Job) -> dict[str, str]:
        """The files that `submit` writes into the job's folder, by name. Pure."""

    def submit(self, job: Job) -> str:
        """Start the job, and return its id."""

    def find(self, job: Job) -> str | None:
        """The id of this job if it is queued or running, whoever submitted it."""

    def status(self, folder: str, job_id: str) -> JobStatus: ...

    def cancel(self, folder: str, job_id: str | None) -> None:
        """Ask the job to stop. It may have ended, or never have been submitted."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Each file below `folder`, by its relative path; none if there is no such folder."""

    def read(self, path: str, offset: int = 0) -> bytes: ...

    def fetch(self, path: str, into: Path) -> None:
        """Copy a file or a folder here."""
