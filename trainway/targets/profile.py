"""Target profiles: what belongs to a site, and not to a run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from trainway.errors import BadInput, suggest
from trainway.home import Home
from trainway.spec import yaml_text
from trainway.spec.fields import Section, Text, Variables
from trainway.spec.load import PRESETS, absolute, is_profile_file
from trainway.spec.mistakes import Mistake, Mistakes, explain
from trainway.spec.model import Compute, Count, Spec

EXAMPLES = PRESETS / "targets"
LOCAL_KEYS = {"kind", "storage", "python", "env"}
ONLY_ON = {"qos": "slurm", "gpu_type": "slurm", "mpi": "slurm"}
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


class Profile(Section):
    kind: Literal["local", "slurm", "pbs"]
    """The kind of target."""
    storage: Text | None = None
    """The folder for jobs and environments, which a cluster's nodes share. Locally, the home by default."""
    python: Text | None = None
    """An existing interpreter, for specs without an `environment`; on a cluster also what venvs are built on."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for every job. The spec's win."""
    ssh: Annotated[list[Text], BeforeValidator(_words)] = Field(default_factory=list)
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
    cpus_per_node: Count | None = None
    """The CPUs that a node's ranks share. Default: one for each rank, or two for each GPU."""
    gpus_per_node: Annotated[int, Field(ge=0)] = 0
    """The GPUs that a node has. A job asks for one for each rank."""
    gpu_type: Word | None = None
    """Slurm's name for them, like `a100`."""
    processes_per_node: Count | None = None
    """What the spec's `auto` means here."""
    threads: Count | None = None
    """What the spec's `auto` means here."""
    launcher: Literal["torchrun", "accelerate", "mpiexec", "srun"] | None = None
    """For specs that name none."""
    mpi: Word | None = None
    """srun's `--mpi` for the launchers srun and mpiexec: `pmix` for Open MPI, `pmi2` for MPICH."""
    directives: Annotated[
        list[Annotated[Text, AfterValidator(_check_directive)]], BeforeValidator(_listed)
    ] = Field(default_factory=list)
    """Further `#SBATCH` or `#PBS` options, one for each line."""
    module_purge: bool = False
    """Run `module purge` first."""
    modules: Annotated[list[Text], BeforeValidator(_listed)] = Field(default_factory=list)
    """For `module load`."""
    setup: Annotated[Text | None, BeforeValidator(_lines)] = None
    """Lines of bash that run after the modules, or the absolute path of a `.sh` file to source."""
    build: Literal["login", "job"] = "login"
    """Where environments are built."""
    container: Literal["pyxis", "apptainer"] | None = None
    """What runs a spec's `environment.image`."""
    mounts: Annotated[list[Text], BeforeValidator(_listed)] = Field(default_factory=list)
    """What a container sees besides the storage, each as `OUTSIDE:INSIDE`."""
    local_disk: Text | None = None
    """A folder on each node, like `$TMPDIR`, to which the training data is copied first."""

    @property
    def megabytes(self) -> int | None:
        size = _MEMORY.fullmatch(self.memory or "")
        return size and int(float(size[1]) * 1024 ** "MGT".index(size[2].upper()))

    def applied_to(self, spec: Spec) -> Spec:
        """The spec, with this site's choices where it has made none."""
        own = spec.compute
        chosen = {
            key: value
            for key in ("processes_per_node", "threads")
            if (value := getattr(self, key)) and getattr(own, key) == "auto"
        }
        if own.processes_per_node != "auto":
            chosen.pop("threads", None)  # those were meant for the site's number of ranks
        if self.launcher and "launcher" not in own.model_fields_set:
            chosen["launcher"] = self.launcher
        compute: Compute = own.model_copy(update=chosen)
        return spec.model_copy(update={"compute": compute})


def load_profile(target: str, home: Home) -> Profile:
    named = {path.stem: path for path in (home / "targets").glob("*.y*ml")}
    if not is_profile_file(target) and target not in named:
        if target == "local":
            return Profile(kind="local")
        advice = (
            f"{suggest(target, {'local', *named})} Profiles lie in {home / 'targets'}, "
            f"and examples in {EXAMPLES}."
        )
        raise BadInput(f"No target is called {target}.", advice)
    path = named.get(target, Path(target))
    try:
        profile = Profile.model_validate(yaml_text.read_file(path))
    except ValidationError as error:
        raise Mistakes(str(path), explain(error, Profile)) from None
    # Over SSH, paths are the cluster's. A bare `python3` is found on the job's own PATH.
    here = ("storage", "python")[
        : 2 if "/" in (profile.python or "") or profile.kind == "local" else 1
    ]
    paths = {key: getattr(profile, key) for key in here if not profile.ssh}
    profile = profile.model_copy(
        update={key: str(absolute(value, path.parent)) for key, value in paths.items() if value}
    )
    if mistakes := list(_mistakes(profile)):
        raise Mistakes(str(path), mistakes)
    return profile.model_copy(update={"storage": profile.storage and profile.storage.rstrip("/")})


def _mistakes(profile: Profile) -> Iterator[Mistake]:
    for key, value in profile.model_dump(exclude_defaults=True).items():
        if (profile.kind == "local" and key not in LOCAL_KEYS) or ONLY_ON.get(
            key, profile.kind
        ) != profile.kind:
            yield Mistake(key, value, f"this has no effect on a {profile.kind} target.")
    if profile.kind == "local":
        return
    storage = profile.storage or ""
    if not storage.startswith("/") or "/$" in storage:
        problem = "give the full path of a folder that the nodes share, without ~ or variables."
        yield Mistake("storage", profile.storage, problem)
    if (
        not storage.isprintable()
        or {":", "\\"} & {*storage}
        or (profile.container and "," in storage)
    ):
        yield Mistake(
            "storage",
            storage,
            "search paths and directives cannot hold its `:`, `\\` or line break.",
        )
    if profile.partition and profile.queue:
        yield Mistake("queue", profile.queue, "set this or partition, not both.")
    if profile.kind == "pbs" and profile.container == "pyxis":
        yield Mistake("container", "pyxis", "this is a part of Slurm. Use apptainer.")
