"""A profile's keys for Slurm and PBS."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from trainway.spec.fields import Text, Word
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import absolute
from trainway.targets.profile import Setup, SharedNodeProfile, as_list

_RESERVED_OPTIONS = re.compile(
    r"(^|\s)(--(job-name|output|nodes|ntasks|time|array|wait)(=|\s|$)|-[JNnot]|-l *(select|walltime)=)"
)
_EXCLUSIVE_OPTION = re.compile(r"(^|\s)(--exclusive(\s|$)|-l *place=\S*excl)")


def _check_directive(text: str) -> str:
    option = re.sub(r"^#(SBATCH|PBS)\s+", "", text.strip())
    if not option.startswith("-") or not option.isprintable():
        raise ValueError(
            "give one line of options, like --reservation=course or -l filesystems=home"
        )
    if _RESERVED_OPTIONS.search(option):
        raise ValueError("Trainway sets a job's name, output, nodes, tasks and time itself")
    return option


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value or []


class ClusterProfile(SharedNodeProfile):
    ssh: Annotated[list[Text], BeforeValidator(_words, str | list[str])] = Field(
        default_factory=list
    )
    """The login node, as `ssh` takes it, after any options. Default: this machine is one."""
    partition: Word | None = None
    """The partition in which jobs queue, unless a spec has `compute.queue`."""
    queue: Word | None = None
    """The queue for jobs: PBS's name for `partition`."""
    small_queue: Word | None = None
    """A queue or partition for Trainway's short jobs, and for any job below the usual queue's least size."""
    account: Word | None = None
    """The account that jobs are charged to."""
    qos: Word | None = None
    """Slurm's quality of service."""
    constraint: Word | None = None
    """Slurm's node features; for PBS, further resources of each chunk, like `model=rome`."""
    exclusive: bool = False
    """Share no node with other jobs, and ask for all of its CPUs and memory."""
    gpu_type: Word | None = None
    """Slurm's name for the type of GPU, like `a100`."""
    mpi: Word | None = None
    """srun's `--mpi` for the launchers srun and mpiexec: `pmix` for Open MPI, `pmi2` for MPICH."""
    directives: Annotated[
        list[Annotated[Text, AfterValidator(_check_directive)]],
        BeforeValidator(as_list, str | list[str]),
    ] = Field(default_factory=list)
    """Further `#SBATCH` or `#PBS` options, one for each line."""
    module_purge: bool = False
    """Run `module purge` first."""
    modules: Annotated[list[Text], BeforeValidator(as_list, str | list[str])] = Field(
        default_factory=list
    )
    """The modules that each job loads with `module load`."""
    setup: Setup = None
    """Lines of bash that run after the modules, or the path of a file to source."""
    build: Literal["login", "job"] = "login"
    """Where environments are built: on the login node, or in a job."""
    container: Literal["pyxis", "apptainer"] | None = None
    """The container runtime that runs a spec's `environment.image`."""
    mounts: Annotated[list[Text], BeforeValidator(as_list, str | list[str])] = Field(
        default_factory=list
    )
    """The folders that a container sees besides the storage, each as `OUTSIDE:INSIDE`."""
    local_disk: Text | None = None
    """A folder on each node, like `$TMPDIR`, to which the training data is copied first."""
    interface: Word | None = None
    """The network interface that Dask's workers use, like `ib0`. Default: the host's usual one."""

    private_keys = ("account", "ssh", "storage")

    @property
    def takes_whole_nodes(self) -> bool:
        return self.exclusive or any(map(_EXCLUSIVE_OPTION.search, self.directives))

    def resolved(self, folder: Path) -> ClusterProfile:
        """Return the profile with absolute paths.

        Over SSH, paths are the cluster's. A bare `python3` is found on the job's own PATH.
        """
        storage, python = self.storage, self.python
        if storage and not self.ssh:
            storage = str(absolute(storage, folder))
        if python and "/" in python and not self.ssh:
            python = str(absolute(python, folder))
        return self.model_copy(
            update={"storage": (storage or "").rstrip("/") or storage, "python": python}
        )

    def issues(self) -> Iterator[ValidationIssue]:
        storage = self.storage or ""
        if not storage.startswith("/") or "/$" in storage:
            problem = "give the full path of a folder that the nodes share, without ~ or variables."
            yield ValidationIssue("storage", self.storage, problem)
        forbidden = {":", "\\", ","} if self.container else {":", "\\"}
        if not storage.isprintable() or forbidden & set(storage):
            problem = "search paths and directives cannot hold its `:`, `\\` or line break."
            yield ValidationIssue("storage", storage, problem)
        if self.partition and self.queue:
            yield ValidationIssue("queue", self.queue, "set this or partition, not both.")
        yield from self._slurm_issues() if self.kind == "slurm" else self._pbs_issues()

    def _slurm_issues(self) -> Iterator[ValidationIssue]:
        for line in self.directives:
            if re.search(r"(^|\s)(-M|--clusters?(=|\s))", line):
                problem = "jobs are followed on the login node's own cluster. Set `ssh` to one of that one."
                yield ValidationIssue("directives", line, problem)

    def _pbs_issues(self) -> Iterator[ValidationIssue]:
        for key, value in self.model_dump(
            include={"qos", "gpu_type", "mpi"}, exclude_none=True
        ).items():
            yield ValidationIssue(key, value, "this has no effect on a pbs target.")
        if self.container == "pyxis":
            yield ValidationIssue("container", "pyxis", "this is a part of Slurm. Use apptainer.")
