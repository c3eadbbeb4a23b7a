"""Target profiles: what belongs to a site, and not to a run. Each target adds its own keys."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from trainway.core.errors import BadInput
from trainway.runtime.job import JobOptions
from trainway.spec.fields import (
    Count,
    Duration,
    Section,
    Size,
    Text,
    Variables,
    megabytes_in,
    seconds_in,
)
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import absolute
from trainway.spec.model import Compute, Spec
from trainway.targets.topology import Node

Self = TypeVar("Self", bound="Profile")
THREADS_PER_GPU = 2  # unless the profile or the spec says
SHORT_JOB_MEGABYTES = 4096  # enough to install and import torch
MIN_HEARTBEAT_SECONDS = 10


def _check_heartbeat(text: str) -> str:
    if seconds_in(text) < MIN_HEARTBEAT_SECONDS:
        raise ValueError(f"give at least {MIN_HEARTBEAT_SECONDS}s, or healthy jobs would be ended")
    return text


def as_list(value: object) -> object:
    """Take a single text for a list of one."""
    return [value] if isinstance(value, str) else value or []


def _join_lines(value: object) -> object:
    return "\n".join(map(str, value)) if isinstance(value, list) else value


Setup = Annotated[Text | None, BeforeValidator(_join_lines, str | list[str] | None)]


class Profile(Section):
    kind: str
    """The kind of target."""
    storage: Text | None = None
    """The folder for jobs and environments, which a cluster's nodes share. Locally, the home by default."""
    share_storage: bool = False
    """Leave the folders in `storage` open to other accounts, as far as the umask does."""
    python: Text | None = None
    """An existing interpreter, for specs without an `environment`; on a cluster also what venvs are built on."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for every job. The spec's win."""
    price: Annotated[float, Field(gt=0)] | None = None
    """The price of one node for an hour, in any currency. A run then shows its cost."""
    heartbeat_timeout: Annotated[Duration, AfterValidator(_check_heartbeat)] = "00:02:00"
    """How long a running job, or one of its nodes, may give no sign of life before it counts as lost."""

    private_keys: ClassVar[tuple[str, ...]] = ("storage",)  # which say who or where the user is

    def resolved(self: Self, folder: Path) -> Self:
        """Return the profile with absolute paths.

        Relative ones start from `folder`, where its file lies.
        """
        given = {"storage": self.storage, "python": self.python}
        paths = {key: str(absolute(path, folder)) for key, path in given.items() if path}
        return self.model_copy(update=paths)

    def issues(self) -> Iterable[ValidationIssue]:
        """List what is wrong with the resolved profile, beyond each key's own type."""
        return ()

    def applied_to(self, spec: Spec) -> Spec:
        """Return the spec, with this site's choices where it has made none."""
        return spec

    def part_of(self, node: Node, compute: Compute) -> Node:
        """Return the part of a machine that one run may take, or raise `BadInput` if it asks for more."""
        return node

    @property
    def waits_for_other_programs(self) -> bool:
        """Whether a GPU that a program outside Trainway is using counts as taken."""
        return True


class SiteProfile(Profile):
    """The profile of a target whose nodes cannot be examined from here."""

    cpus_per_node: Count | None = None
    """The CPUs that a node has. A job with some of its GPUs asks for their share.
    Default: the Azure size's; else one for each rank, or two for each GPU."""
    gpus_per_node: Annotated[int, Field(ge=0)] = 0
    """The GPUs that a node has. A job asks for one for each rank."""
    cuda: Annotated[int, Field(ge=12)] = 12
    """The newest CUDA that the nodes' driver runs, which chooses the torch that is installed. 13 needs driver 580."""
    processes_per_node: Count | None = None
    """The ranks on each node, for specs whose `compute.processes_per_node` is `auto`."""
    threads: Count | None = None
    """The threads of each rank, for specs that leave both their ranks and their threads at `auto`."""
    launcher: Literal["torchrun", "accelerate", "mpiexec", "srun", "none"] | None = None
    """The launcher for specs that name none."""

    def applied_to(self, spec: Spec) -> Spec:
        compute = spec.compute
        chosen: dict[str, object] = {}
        if compute.processes_per_node == "auto":
            chosen["processes_per_node"] = self.processes_per_node or "auto"
            if compute.threads == "auto":  # the site's are meant for its own number of ranks
                chosen["threads"] = self.threads or "auto"
        if self.launcher and "launcher" not in compute.model_fields_set:
            chosen["launcher"] = self.launcher
        return spec.model_copy(update={"compute": compute.model_copy(update=chosen)})


class SharedNodeProfile(SiteProfile):
    """The profile of a target whose jobs ask for a part of each node."""

    memory: Size | None = None
    """The memory that a job on a whole node asks for, like `480G`. One with some of its GPUs asks for their share."""

    @property
    def takes_whole_nodes(self) -> bool:
        """Whether a job has its nodes to itself, however little of them it uses."""
        return False

    def share_of_node(self, gpus: int, cpus: int) -> Fraction:
        """Compute the part of a GPU node that falls to a job. Any other node counts as whole.

        A job without GPUs goes by its CPUs, and gets at least the share of one GPU.
        """
        if self.takes_whole_nodes or not self.gpus_per_node:
            return Fraction(1)
        share = Fraction(max(gpus, 1), self.gpus_per_node)
        if not gpus:
            all_cpus = self.cpus_per_node or THREADS_PER_GPU * self.gpus_per_node
            share = max(share, Fraction(cpus, all_cpus))
        return min(share, Fraction(1))

    def megabytes_for(self, gpus: int, cpus: int) -> int | None:
        """Compute a job's share of the profile's memory, if that is set."""
        if not self.memory:
            return None
        return max(1, int(megabytes_in(self.memory) * self.share_of_node(gpus, cpus)))

    def short_job_options(self, compute: Compute, gpus: int = 0) -> JobOptions:
        """Build the options of a job that builds or tries a run's environment.

        It waits in the run's queue, but needs none of the memory that its training does.
        `compute.memory` only lowers its request, since that queue's nodes may be smaller.
        """
        options = requested_by(compute)
        asked, share = options.pop("megabytes", None), self.megabytes_for(gpus, cpus=1)
        if asked and share:
            options["megabytes"] = min(share, max(asked, SHORT_JOB_MEGABYTES))
        return options

    def node_for(self, compute: Compute) -> Node:
        """Describe a job's part of a node.

        It follows from the profile and the spec alone, so that a dry run shows what will be asked for.
        """
        ranks = compute.processes_per_node
        on_gpus = compute.device != "cpu" and (self.gpus_per_node or compute.device != "auto")
        if ranks == "auto":
            ranks = max(1, self.gpus_per_node) if on_gpus else 1
        threads = (
            (THREADS_PER_GPU if on_gpus else 1) if compute.threads == "auto" else compute.threads
        )
        if (
            self.cpus_per_node
            and compute.threads != "auto"
            and ranks * threads > self.cpus_per_node
        ):
            raise BadInput(
                f"{ranks} processes of {threads} threads need more than the profile's "
                f"{self.cpus_per_node} CPUs a node.",
                "Lower compute.processes_per_node or compute.threads.",
                code="target.too_few_cores",
            )
        cores = self.cpus_per_node or ranks * threads
        if on_gpus and self.cpus_per_node and compute.threads == "auto":
            cores = max(1, int(cores * self.share_of_node(ranks, cores)))
        asked = requested_by(compute).get("megabytes")
        memory = (asked or self.megabytes_for(ranks if on_gpus else 0, cores) or 2**40) * 2**20
        if not on_gpus:
            return Node(cores, memory)
        device = "cuda" if compute.device == "auto" else compute.device
        return Node(cores, memory, device, self.gpus_per_node or ranks)


def requested_by(compute: Compute) -> JobOptions:
    """Return a spec's memory and queue as a job's options, for its scheduler to read."""
    options: JobOptions = {}
    if compute.memory:
        options["megabytes"] = megabytes_in(compute.memory)
    if compute.queue:
        options["queue"] = compute.queue
    return options
