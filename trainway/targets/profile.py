"""Target profiles: what belongs to a site, and not to a run. Each target adds its own keys."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, Field

from trainway.core.errors import BadInput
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
MIN_HEARTBEAT_SECONDS = 10


def _check_heartbeat(text: str) -> str:
    if seconds_in(text) < MIN_HEARTBEAT_SECONDS:
        raise ValueError(f"give at least {MIN_HEARTBEAT_SECONDS}s, or healthy jobs would be ended")
    return text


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


class SiteProfile(Profile):
    """The profile of a target whose nodes cannot be examined from here."""

    cpus_per_node: Count | None = None
    """The CPUs that a node's ranks share. Default: the Azure size's; else one for each rank, or two for each GPU."""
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
    """The memory that a job asks for on each node, like `64G`."""

    @property
    def megabytes(self) -> int | None:
        return megabytes_in(self.memory) if self.memory else None

    def node_for(self, compute: Compute) -> Node:
        """Describe a node from the profile and the spec alone, so that a dry run shows what will be asked for."""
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
        device = "cuda" if compute.device == "auto" else compute.device
        memory = (self.megabytes or 2**40) * 2**20
        cores = self.cpus_per_node or ranks * threads
        return (
            Node(cores, memory, device, self.gpus_per_node or ranks)
            if on_gpus
            else Node(cores, memory)
        )
