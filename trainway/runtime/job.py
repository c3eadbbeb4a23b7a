"""What a job is asked to do, and the files in which it reports.

job.json                          the Job
waiting.txt                       why it has not yet had its turn on the machine
runner.log                        output of the runner and the launcher
attempts/0001/start.json          written when the attempt starts
attempts/0001/exit.json           its Outcome
attempts/0001/alive.txt           the runner's heartbeat
attempts/0001/events-0001.jsonl   metrics and messages, from rank 0
attempts/0001/captured-0001.jsonl the same, read from a script's own files and output
attempts/0001/logged-0001.jsonl   a script's settings, and the metrics that it has sent to MLflow itself
attempts/0001/images/             the images that it has logged or saved
attempts/0001/rank-0.log          a rank's output, beside its rank-0.exit.json
ranks/0001/node-1/rank-8.log      the same on another node; see rank_files.py
checkpoints/                      shared by all attempts
output/                           what the program leaves
"""

from __future__ import annotations

import enum
import json
import signal
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from trainway.core.files import check_format, read_json, read_json_or
from trainway.runtime.protocol import PROTOCOLS, VERSION, Protocol
from trainway.runtime.shared_files import LATE_SECONDS, is_listed

if TYPE_CHECKING:
    from typing import TypeGuard

    from trainway.runtime.records import AttemptExit

FORMAT = 1
JOB_FILE = "job.json"
CANCEL_FILE = "cancel"
ALIVE_FILE = "alive.txt"
LOCK_FILE = "runner.lock"  # held for as long as a local job lives
ATTEMPT_VARIABLE = "TRAINWAY_ATTEMPT_DIR"
ELEMENT_VARIABLE = "TRAINWAY_JOB_ELEMENT"  # the job's id, where it is part of an array
# Schedulers warn of the time limit with either of the user signals.
STOPPING_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
STOPPED = 75  # the exit status of a rank that has saved on such a signal: sysexits' EX_TEMPFAIL
SAVING_SECONDS = 300  # that ranks get for it
ALL_ENDED = 0  # in a signal's place: the launchers may end too
DUMP_STACK = signal.SIGURG  # a program that does not catch it ignores it


class JobState(str, enum.Enum):
    """A job's state, in the same terms on every target."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PREEMPTED = "preempted"
    TIMEOUT = "timeout"
    LOST = "lost"  # gone, and left no record of how
    UNKNOWN = "unknown"  # the scheduler did not answer

    @property
    def is_final(self) -> bool:
        return self not in (JobState.PENDING, JobState.RUNNING, JobState.UNKNOWN)


@dataclass(frozen=True)
class Topology:
    """A job's nodes, ranks and threads, and the kind of device that it computes on."""

    nodes: int = 1
    processes_per_node: int = 1
    threads: int = 1
    device: str = "cpu"

    @property
    def ranks(self) -> int:
        return self.nodes * self.processes_per_node


class CaptureOptions(TypedDict):
    """How a script's metrics are read from what it prints."""

    patterns: dict[str, str]  # a regular expression for each metric


class ScriptCheckpointOptions(TypedDict):
    """Where a script saves checkpoints in its own format, and how it resumes from one."""

    pattern: str  # a glob, relative to the job's folder
    resume: list[str]  # the arguments to add, with a placeholder for the checkpoint's path


class QueueFit(TypedDict):
    """What a cluster's job asks for in place of its own size, so that a queue takes it."""

    queue: str | None
    nodes: int | None
    seconds: int | None


class ReservationOptions(TypedDict):
    """How a job takes its turn on a machine that has no scheduler. Its topology gives its size."""

    name: str  # that other accounts see
    priority: int
    reserves_cores: bool
    takes_fewer_gpus: bool  # if fewer are free than its topology has
    takes_all_visible: bool  # Its spec names its GPUs.
    shares_gpus: bool  # with other programs
    callers: list[int]  # the processes that wait for it
    hands_over: bool  # to the run's next job


class JobOptions(TypedDict, total=False):
    """What a job's launcher, runner and rank wrappers read, grouped by who sets it."""

    # The spec's `compute`.
    rendezvous: str
    rendezvous_endpoint: str | None
    accelerate_shards: bool  # Accelerate's configuration selects FSDP, DeepSpeed or Megatron.
    min_nodes: int | None  # makes the job elastic
    heartbeat_seconds: int  # the profile's `heartbeat_timeout`
    gpus: int  # for each node, where that is not one for each process
    reservation: ReservationOptions
    megabytes: int  # of memory on each node, in place of the profile's
    queue: str  # in place of the profile's
    # A built-in recipe.
    preload: list[str]  # the libraries that are imported before a job of the launcher `fork` starts
    # The recipe `script`.
    capture: CaptureOptions
    own_checkpoints: ScriptCheckpointOptions
    starts_ranks: int  # how many the script itself starts on each node
    tf_config: bool
    makes_dataset: bool  # Its output is data, in which no image is a figure.
    rank_variables: bool  # If False, a lone process gets none of torchrun's.
    left_out: list[str]  # the ignored files that its copy of the code lacks
    references: list[str]  # the variables whose `${NAME}` is expanded in the program's arguments
    later_env: dict[str, str]  # the variables whose values are expanded where a rank starts
    # The target's scheduler.
    agents: bool
    shared_folder: bool
    start_seconds: int  # how long the leader waits for the other agents
    job_id: str  # where the driver makes it up
    hosts: list[str]  # as the profile names them, by node
    srun_args: list[str]
    task_prefix: list[str]  # the command that enters a container
    local_disk: str | None
    fitted: QueueFit
    # The runner, for one attempt. These are not stored.
    host: str
    port: int
    node: int
    node_names: list[str]


@dataclass(frozen=True)
class Job:
    """A request to run one program on some ranks, stored as `job.json`. Its paths are the target's."""

    run_id: str
    name: str
    folder: str
    python: str
    library: str  # holds the `trainway` and `training` that travel with the job
    program: list[str]  # what each rank runs
    topology: Topology
    launcher: str = "torchrun"
    env: dict[str, str] = field(default_factory=dict)
    seconds: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # see `job_settings.py`
    launcher_args: list[str] = field(default_factory=list)
    options: JobOptions = field(default_factory=JobOptions)
    files: dict[str, str] = field(default_factory=dict)  # that the launcher reads, by name
    code: str | None = None  # is copied to `cwd`
    cwd: str | None = None  # the program's; by default the job's folder
    program_env: dict[str, str] = field(default_factory=dict)  # not for the runner and launcher
    python_path: list[str] = field(default_factory=list)  # likewise
    attached: bool = False  # the ranks print to the launcher's terminal
    attempt: int = 1
    max_restarts: int = 0  # in a row, without a newer checkpoint
    hang_seconds: float | None = None
    scheduler: str | None = None  # whose allocation the job runs in
    image: str | None = None
    data: str | None = None  # the folder that is worth copying to a node's own disk
    budget_seconds: float | None = None  # for all attempts since it was `submitted`
    submitted: float = 0
    created: float = 0  # when its run was
    protocol: int = VERSION  # that `library` speaks

    @property
    def programs(self) -> Protocol:
        """The entry points of the job's library."""
        return PROTOCOLS[self.protocol]

    @property
    def has_agents(self) -> bool:
        """Whether the target starts a process for each task, so that nothing needs spreading."""
        return bool(self.options.get("agents"))

    @property
    def is_on_own_disks(self) -> bool:
        """Whether each agent works on its node's own disk, and sends the first one its files."""
        return self.has_agents and not self.options.get("shared_folder")

    @property
    def poll_seconds(self) -> float:
        """The interval at which a rank checks for signals.

        It grows with the job, since thousands of ranks may share that folder.
        """
        is_shared = self.scheduler or self.options.get("shared_folder")
        return min(0.1 + self.topology.ranks / 50, 5) if is_shared else 0.05

    @property
    def late_seconds(self) -> float:
        """How late a file may appear that another host has written in the job's folder."""
        on_nodes = self.scheduler or self.has_agents or self.options.get("shared_folder")
        return LATE_SECONDS if on_nodes else 0

    def all_files(self) -> dict[str, str]:
        """Return the text of each file that the job's folder needs, by name."""
        return {**self.files, JOB_FILE: self.to_json()}

    def to_json(self) -> str:
        unknown = self.programs.unknown_job_fields
        fields = {name: value for name, value in asdict(self).items() if name not in unknown}
        return json.dumps({"format": FORMAT, **fields}, indent=1) + "\n"

    @classmethod
    def read(cls, folder: Path) -> Job:
        """Read the job in a folder."""
        stored = check_format(read_json(folder / JOB_FILE), FORMAT, folder / JOB_FILE)
        del stored["format"]
        return cls(**{"protocol": 1, **stored, "topology": Topology(**stored["topology"])})

    @classmethod
    def of_attempt(cls, attempt: Path) -> Job:
        """Read an attempt's job, with the nodes that this attempt has if the job's size is elastic."""
        job = cls.read(attempt.parents[1])
        if not job.options.get("min_nodes"):
            return job
        return job.on_nodes(read_json(attempt / "start.json")["nodes"])

    def on_nodes(self, count: int) -> Job:
        """Return a copy of the job for another number of nodes."""
        return replace(self, topology=replace(self.topology, nodes=count))


def attempt_name(number: int) -> str:
    return f"attempts/{number:04}"


def attempts_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("attempts/[0-9]*"))


def is_cancelled(folder: Path) -> bool:
    """Tell whether the driver has asked the job in a folder to stop."""
    return is_listed(folder / CANCEL_FILE)


def is_exit_record(stored: Mapping[str, object]) -> TypeGuard[AttemptExit]:
    """Tell whether an attempt's `exit.json` is whole."""
    states = [state.value for state in JobState]
    return stored.get("state") in states and {"error", "restarts", "time"} <= set(stored)


def seconds_spent_since(folder: Path, since: float) -> float:
    """Sum the seconds of the attempts that began after `since`.

    An attempt lasted until the last of its files was written.
    """
    spent = 0.0
    for attempt in attempts_in(folder):
        began = read_json_or(attempt / "start.json", {"time": 0}).get("time", 0)
        if began >= since:
            spent += max(0, max(path.stat().st_mtime for path in attempt.glob("[!.]*")) - began)
    return spent
