"""What a target is: a scheduler, a storage and an environment builder, with its own settings.

A `str` path is on the target, and a `Path` is on this machine. The abstract methods are all that
a new target must write.
"""

import socket
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from trainway.core.errors import BadInput, RunCancelled, TrainwayError, TransientError
from trainway.core.files import file_checksum, write_atomically
from trainway.core.home import Home
from trainway.core.progress import Progress
from trainway.environments.definition import Definition, Environment
from trainway.execution.workers import Plan
from trainway.runtime.job import Job, JobState, Topology
from trainway.runtime.reservations.survey import Survey, survey
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets.checks import Checks
from trainway.targets.profile import Profile
from trainway.targets.topology import Node


@dataclass(frozen=True)
class Failure:
    """The cause of a job's failure, where the scheduler knows more than its ranks.

    Such a job is not tried again.
    """

    kind: str
    cause: str
    advice: str


@dataclass(frozen=True)
class JobStatus:
    """What a scheduler says of a job."""

    state: JobState
    reason: str = ""  # in the scheduler's own words
    page: str | None = None  # the job's, on the web
    failure: Failure | None = None
    # False for a running job whose processes may rest, as while it is suspended or cleaned up.
    expects_heartbeat: bool = field(default=True, compare=False)
    is_given_up: bool = False  # The scheduler has ended it, so no files of it are still to come.


class LoginRefused(TrainwayError):
    """A site has refused the user's login, which must not be tried again. Any job there goes on."""

    code = "ssh.login_refused"


class QueueFull(TransientError):
    """The user has as many jobs as the site allows, so this one must wait for another to end."""

    code = "target.queue_full"


class Scheduler(ABC):
    """Starts jobs and reports on them. A job is known by its folder, and has an id once submitted."""

    poll_seconds = 1.0
    full_queue_seconds = 30.0  # at most, between two tries

    @abstractmethod
    def render(self, job: Job) -> dict[str, str]:
        """Return the files that `submit` writes into the job's folder, by name.

        It changes nothing, since it is also the dry run. It includes `job.all_files()`.
        """

    @abstractmethod
    def submit(self, job: Job) -> str:
        """Start `trainway.runtime.runner` on the job's folder, and return the job's id.

        If the job is queued or running already, return that id and start nothing.
        """

    @abstractmethod
    def find(self, job: Job) -> str | None:
        """Return the id of this job if it is queued or running, whichever process submitted it."""

    @abstractmethod
    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        """Return the job's state: `LOST` if it has vanished, and `UNKNOWN` if nobody answers.

        It may be a little old, unless the job's files say that it is `ending`.
        """

    @abstractmethod
    def cancel(self, folder: str, job_id: str | None) -> None:
        """Ask the job to stop. It may have ended, or never have been submitted."""

    def submit_when_there_is_room(self, job: Job, progress: Progress) -> str:
        """Submit a job, and try again for as long as `submit` raises `QueueFull`.

        `progress` may raise to end the waiting.
        """
        started = time.monotonic()
        while True:
            try:
                return self.submit(job)
            except QueueFull as full:
                again = time.monotonic() + min(
                    2 + (time.monotonic() - started) / 4, self.full_queue_seconds
                )
                while time.monotonic() < again:
                    progress(f"Waiting for room in the queue: {full.cause}", 0, None)
                    time.sleep(self.poll_seconds)

    def abandon(self, folder: str, job_id: str) -> None:
        """End a job whose runner does not answer, so that its status becomes final."""
        self.cancel(folder, job_id)

    def release(self, folder: str, job_id: str) -> None:
        """Remove what the scheduler keeps of a job whose status is final. Its files stay."""
        return None

    def wait(self, folder: str, job_id: str, label: str, progress: Progress) -> JobStatus:
        """Wait for one of Trainway's short jobs.

        The job is cancelled if `progress` raises `RunCancelled`.
        """
        try:
            while not (status := self.status(folder, job_id)).state.is_final:
                is_queued = status.state is not JobState.RUNNING and status.reason
                progress(f"{label}; queued: {status.reason}" if is_queued else label, 0, None)
                time.sleep(self.poll_seconds)
        except (RunCancelled, KeyboardInterrupt):
            self.cancel(folder, job_id)
            raise
        self.release(folder, job_id)
        return status

    def adapt(self, job: Job) -> Job:
        """Return the job with what its launcher must know of this scheduler."""
        return job

    def usage(self, job_id: str) -> dict[str, float]:
        """Return what a finished job has used, if the scheduler keeps accounts."""
        return {}


class Storage(ABC):
    """The files that jobs read and write."""

    late_seconds: float = 0  # by which a job's file may appear here after the job has ended

    @abstractmethod
    def path(self, name: str) -> str:
        """Return where a name like `runs/ID/train` lies in the storage."""

    @abstractmethod
    def put(self, folder: Path) -> str:
        """Make a folder of the home available to jobs, and return its path there.

        The folder's name stands for its content, so it is copied at most once.
        """

    @abstractmethod
    def sizes(self, folder: str, pattern: str = "") -> dict[str, int]:
        """Return the size of each file below `folder` whose path `pattern` matches, by relative path."""

    @abstractmethod
    def read(self, path: str, offset: int = 0) -> bytes:
        """Read a file's bytes from `offset` on."""

    @abstractmethod
    def fetch(self, path: str, into: Path) -> None:
        """Copy a file or a folder to this machine."""

    @abstractmethod
    def remove(self, folder: str) -> None:
        """Delete a folder."""

    def read_if_present(self, path: str) -> bytes | None:
        """Read a file, or return None if there is none."""
        try:
            return self.read(path)
        except FileNotFoundError:
            return None

    def checksum(self, path: str) -> int:
        """Compute a file's CRC-32. By default, the file is fetched for that."""
        with tempfile.TemporaryDirectory() as scratch:
            self.fetch(path, Path(scratch, "file"))
            return file_checksum(Path(scratch, "file"))


class EnvironmentBuilder(ABC):
    """Provides the Python environment that a spec asks for."""

    @abstractmethod
    def locate(self, definition: Definition) -> tuple[str, str | None]:
        """Return the interpreter and the container image that `build` will give. It builds nothing."""

    @abstractmethod
    def refusal(self, definition: Definition) -> str | None:
        """Say why this target cannot provide such an environment, if it cannot."""

    @abstractmethod
    def build(self, definition: Definition, compute: Compute, progress: Progress) -> Environment:
        """Build the environment, unless it exists."""


class JobArrays(Protocol):
    """A scheduler that can queue many jobs with one submission."""

    def submit_array(self, folder: str, jobs: Sequence[Job], at_once: int) -> tuple[str, list[str]]:
        """Start jobs of one size in order, at most once. Return the array's id, and each job's."""


class ModelRegistry(Protocol):
    """A model registry that the target keeps besides MLflow's."""

    def register(self, name: str, model: Path, tags: Mapping[str, str]) -> str:
        """Add an MLflow model to the target's registry, once, and return its name there."""


class DataAssets(Protocol):
    """Datasets that the target keeps under names of its own."""

    def download(self, source: str) -> Path:
        """Download a dataset that the target keeps, and return its path on this machine."""


class LoginNode(Protocol):
    """A machine beside the target's storage that runs programs outside any job."""

    def call(self, module: str, request: Any, python: str, label: str, progress: Progress) -> Any:
        """Run one of this release's programs beside the target's storage, as `call_subprocess` does here."""


class Target(ABC):
    """A place where jobs run. A subclass sets the three parts in its constructor.

    One that is `offline` serves validation and dry runs: it names places and renders, and must
    neither reach the site nor copy anything to it.
    """

    settings: ClassVar[type[Profile]] = Profile  # the keys of its profiles

    scheduler: Scheduler
    storage: Storage
    environments: EnvironmentBuilder
    arrays: JobArrays | None = None
    registry: ModelRegistry | None = None
    data_assets: DataAssets | None = None
    login_node: LoginNode | None = None

    is_this_machine = False  # jobs see this machine's files, devices and MLflow database
    has_shared_storage = True  # a job's nodes work in one folder
    knows_nodes_offline = True  # or else a size is checked only once the site is asked
    is_elastic = False  # a job can run on fewer nodes than it asks for
    overrides_mlflow = False  # it points a job's MLflow calls at itself, with its own token

    def __init__(self, profile: Profile, home: Home, offline: bool = False) -> None:
        self.profile, self.home, self.offline = profile, home, offline

    @property
    def takes_turns(self) -> bool:
        """Whether jobs reserve their part of a machine themselves, since no scheduler does."""
        return self.is_this_machine

    def survey_hosts(self) -> dict[str, Survey | TrainwayError]:
        """Describe each machine on which jobs take turns, with its queue, or say why it does not answer."""
        if self.is_this_machine:
            return {socket.gethostname(): survey()}
        raise BadInput(
            f"The queue of a {self.profile.kind} target is its scheduler's.",
            "Ask that, or run `trainway runs` for your own runs.",
            code="queue.has_scheduler",
        )

    def moved_to(self, edited: Profile) -> Profile | None:
        """Return this profile with the addresses that its file has now, if the old ones are dead."""
        return None

    @abstractmethod
    def describe_node(self, compute: Compute, python: str) -> Node:
        """Return the cores, memory and devices that a job would get on a node.

        No scheduler is asked.

        Raises:
            BadInput: If the target has no room for `compute`. Its message names the setting.
        """

    def validate(self, spec: Spec) -> Iterable[ValidationIssue]:
        """Yield an issue for each setting that this target cannot carry out.

        By default, it has no launcher of its own.
        """
        yield from refuse_srun(spec)
        yield from refuse_ranks_without_launcher(spec)

    def provision(
        self, compute: Compute, topology: Topology, only_check: bool = False
    ) -> list[str] | None:
        """Make sure that such a job can be had, creating what it takes unless `only_check`.

        It may return warnings, about what it could not check.
        """
        return None

    def in_use(self) -> AbstractContextManager[object]:
        """Return a context manager that is entered while a run is driven.

        On leaving it, a target can give back what it held meanwhile.
        """
        return nullcontext()

    def export(self, job: Job, definition: Definition, into: Path) -> list[str]:
        """Write what would be submitted, and return the commands that submit it, if any can."""
        for name, text in self.scheduler.render(job).items():
            write_atomically(into / name, text)
        return []

    def dask_plan(self, count: int | None, on_login_node: bool) -> Plan:
        """Plan Dask's workers as batch jobs on this target."""
        kind = self.profile.kind
        raise BadInput(
            f"Dask's workers queue on Slurm or PBS, and that profile is {kind}.",
            code="dask.unsupported_target",
        )

    def doctor_checks(self) -> Checks | None:
        """Return the checks of `trainway doctor --target`. Without any, it checks this machine."""
        return None

    def doctor_evidence(self) -> dict[str, str]:
        """Collect, by title, what else a report of those checks should hold.

        It is redacted afterwards.
        """
        return {}


def refuse_srun(spec: Spec) -> Iterable[ValidationIssue]:
    if spec.compute.launcher == "srun":
        yield ValidationIssue("compute.launcher", "srun", "this needs a Slurm target. Use mpiexec.")


def refuse_ranks_without_launcher(spec: Spec) -> Iterable[ValidationIssue]:
    compute = spec.compute
    if compute.launcher == "none" and (compute.nodes, compute.processes_per_node) != (1, 1):
        problem = "here this needs one node and compute.processes_per_node=1."
        yield ValidationIssue("compute.launcher", "none", problem)
