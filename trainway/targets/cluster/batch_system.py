"""What Slurm and PBS each have to provide."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from trainway.core.errors import TransientError
from trainway.targets.base import JobStatus
from trainway.targets.remote.site import Site

# How Slurm and PBS refuse a job because of the others that its user has.
TOO_MANY_JOBS = re.compile(
    r"MaxSubmitJob|Maximum number of jobs|would exceed \S.* per-(user|group|project) limit"
)
# Why they hold a job for good after a node has failed to start it.
HELD_AFTER_FAILURE = re.compile(
    r"launch.failed.requeued.held|JobHoldMaxRequeue|too many failed attempts to run"
)


@dataclass(frozen=True)
class Request:
    """The resources and options that a batch job asks for.

    What is left out is the site's default, or comes from the user's script.
    """

    name: str | None = None
    nodes: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None
    gpu_type: str | None = None
    seconds: int | None = None
    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclusive: bool = False
    megabytes: int | None = None
    log: str | None = None
    requeue: bool = False
    array: str | None = None  # FIRST-LAST, perhaps with :STEP and %AT_ONCE
    extra: tuple[str, ...] = ()
    min_nodes: int | None = None  # with which it may start, and go on after losing one

    @property
    def cpus_per_node(self) -> int:
        return (self.tasks_per_node or 1) * (self.cpus_per_task or 1)


class ListedJob(NamedTuple):
    """A job in the scheduler's listing."""

    id: str
    name: str
    status: JobStatus


class Limits(NamedTuple):
    """The sizes that a queue takes, as far as it says."""

    min_nodes: int = 1
    min_seconds: int = 0
    max_seconds: int | None = None


class NoAnswer(TransientError):
    """The scheduler is not answering, which says nothing about any job."""

    code = "cluster.no_answer"


class BatchSystem(Protocol):
    """The commands, directives and output formats of one scheduler."""

    prefix: str  # of a directive
    submit: tuple[str, ...]  # the command, to which the script's name is added
    cancel: str
    preamble: tuple[str, ...]  # the lines that tell the runner its job's id and first node
    element: tuple[str, str]  # in an array's script, the shell's words for its index and its id

    def directives(self, request: Request) -> list[str]:
        """Render a request as options, one for each directive."""

    def overridden(self, words: list[str], request: Request) -> list[str]:
        """Return the options of a user's script, with the request's in place of those that it sets."""

    def submit_command(self, script: str) -> list[str]:
        """Return the `submit` command, in a form in which no variable overrules the script's directives."""

    def job_id(self, printed: str) -> str | None:
        """Find the job's id in what the `submit` command has printed."""

    def element_id(self, array: str, index: int | None) -> str:
        """Return an element's id, given that of its array or of any element.

        Without an index, return the array's.
        """

    def jobs(self, site: Site, ids: Collection[str]) -> list[ListedJob]:
        """List the user's unfinished jobs, and those of `ids` that are still known, in one go."""

    def check(self, site: Site, request: Request) -> None:
        """Refuse a request that could never run."""

    def takes_all_memory(self, site: Site, request: Request) -> bool:
        """Tell whether the request names no memory, and would therefore reserve all of a node's."""

    def limits(self, site: Site, queue: str | None) -> Limits:
        """Look up the limits of a queue, or of the default one."""

    def totals(self, site: Site, job_id: str) -> dict[str, float]:
        """Look up what the job has used, as far as the site keeps accounts."""


def format_duration(seconds: int) -> str:
    """Format seconds as `HH:MM:SS`."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def bytes_in(size: str) -> float:
    """Parse a size like Slurm's `1.5G` or PBS's `512kb` into bytes."""
    text = size.lower().removesuffix("b")
    unit = "kmgtp".find(text[-1:]) + 1 if text[-1:].isalpha() else 0
    return float((text[:-1] if unit else text) or 0) * 1024**unit
