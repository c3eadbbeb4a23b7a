"""A profile's keys for Slurm and PBS."""

from __future__ import annotations

import re
import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from trainway.spec.fields import Section, Text

_OWN = re.compile(
    r"(^|\s)(--(job-name|output|nodes|ntasks|time|array|wait)(=|\s|$)|-[JNnot]|-l *(select|walltime)=)"
)
_MEMORY = re.compile(r"(\d+(?:\.\d+)?) *([MGT])i?B?", re.I)


def check_word(text: str) -> str:
    """Schedulers read directives by rules of their own, so only what is safe in all is let in."""
    if not re.fullmatch(r"[\w.,:@+=&|*\[\]()/-]+", text, re.ASCII) or text.startswith("-"):
        raise ValueError("a scheduler's names have no spaces, quotes, line breaks, $, % or #")
    return text


def _check_directive(text: str) -> str:
    option = re.sub(r"^#(SBATCH|PBS)\s+", "", text.strip())
    if not option.startswith("-") or not option.isprintable():
        raise ValueError(
            "give one line of options, like --reservation=course or -l filesystems=home"
        )
    if _OWN.search(option):
        raise ValueError("Trainway sets a job's name, output, nodes, tasks and time itself")
    return option


def _check_memory(text: str) -> str:
    if not _MEMORY.fullmatch(text):
        raise ValueError("give a size with its unit, like 64G or 500M")
    return text


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value or []


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value or []


def _lines(value: object) -> object:
    return "\n".join(map(str, value)) if isinstance(value, list) else value


Word = Annotated[str, AfterValidator(check_word)]


class ClusterSettings(Section):
    ssh: Annotated[list[Text], BeforeValidator(_words, str | list[str])] = Field(
        default_factory=list
    )
    """The login node, as `ssh` takes it, after any options. Default: this machine is one."""
    partition: Word | None = None
    """Where jobs queue."""
    queue: Word | None = None
    """PBS's word for it."""
    account: Word | None = None
    """What jobs are charged to."""
    qos: Word | None = None
    """Slurm's quality of service."""
    constraint: Word | None = None
    """Slurm's node features; for PBS, further resources of each chunk, like `model=rome`."""
    exclusive: bool = False
    """Share no node with other jobs."""
    memory: Annotated[str, AfterValidator(_check_memory)] | None = None
    """For each node, like `64G`."""
    gpu_type: Word | None = None
    """Slurm's name for them, like `a100`."""
    mpi: Word | None = None
    """srun's `--mpi` for the launchers srun and mpiexec: `pmix` for Open MPI, `pmi2` for MPICH."""
    directives: Annotated[
        list[Annotated[Text, AfterValidator(_check_directive)]],
        BeforeValidator(_listed, str | list[str]),
    ] = Field(default_factory=list)
    """Further `#SBATCH` or `#PBS` options, one for each line."""
    module_purge: bool = False
    """Run `module purge` first."""
    modules: Annotated[list[Text], BeforeValidator(_listed, str | list[str])] = Field(
        default_factory=list
    )
    """For `module load`."""
    setup: Annotated[Text | None, BeforeValidator(_lines, str | list[str] | None)] = None
    """Lines of bash that run after the modules, or the path of a file to source."""
    build: Literal["login", "job"] = "login"
    """Where environments are built."""
    container: Literal["pyxis", "apptainer"] | None = None
    """What runs a spec's `environment.image`."""
    mounts: Annotated[list[Text], BeforeValidator(_listed, str | list[str])] = Field(
        default_factory=list
    )
    """What a container sees besides the storage, each as `OUTSIDE:INSIDE`."""
    local_disk: Text | None = None
    """A folder on each node, like `$TMPDIR`, to which the training data is copied first."""
    interface: Word | None = None
    """The network interface that Dask's workers use, like `ib0`. Default: the host's usual one."""

    @property
    def megabytes(self) -> int | None:
        size = _MEMORY.fullmatch(self.memory or "")
        return size and int(float(size[1]) * 1024 ** "MGT".index(size[2].upper()))
