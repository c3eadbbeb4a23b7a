"""`client.targets`: the target profiles, and the jobs that have run on them."""

from __future__ import annotations

from dataclasses import dataclass, field

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.privacy import redact
from trainway.runs.record import UNFINISHED
from trainway.runs.run import Run
from trainway.runs.run_index import index_entries
from trainway.runtime.reservations.survey import Survey
from trainway.runtime.reservations.tickets import run_key
from trainway.runtime.reservations.turns import size_of
from trainway.spec.migrations import Tree
from trainway.targets.kinds import load_profile, open_target, target_names


@dataclass(frozen=True)
class TargetInfo:
    """A profile's `settings` that are not defaults, without its variables; or else its `error`.

    Its `digest` changes with any setting.
    """

    name: str
    kind: str | None
    settings: Tree
    error: str | None = None
    digest: str = ""


@dataclass(frozen=True)
class JobInfo:
    """One of a run's jobs, as its record has it. The scheduler is not asked."""

    run_id: str
    name: str
    id: str | None
    state: str


@dataclass(frozen=True)
class QueueEntry:
    """A job that holds a part of a machine, or waits for one.

    Attributes:
        state: `running` or `waiting`.
        gpus: How many it holds, or asks for.
        gpu_ids: Those that it holds.
        cores: Those that it reserves, which is 0 unless its spec gives a number. So too `megabytes`.
        size: All of those, in words.
        seconds: For how long it has been running, or waiting.
        run_id: Given only for a run of this home.
    """

    user: str
    name: str
    state: str
    gpus: int
    gpu_ids: list[str]
    cores: int
    megabytes: int
    size: str
    seconds: int
    run_id: str | None


@dataclass(frozen=True)
class HostQueue:
    """A machine's size, and its jobs: those that run, and then those that wait, in their order.

    `other_programs` says what uses each GPU that no job holds. A host that does not answer has only
    its `error`.
    """

    host: str
    gpus: int = 0
    cores: int = 0
    megabytes: int = 0
    jobs: list[QueueEntry] = field(default_factory=list)
    other_programs: dict[str, str] = field(default_factory=dict)
    error: str | None = None


class Targets:
    """`client.targets`: this machine, and the profiles in the home's folder `targets`."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def names(self) -> list[str]:
        """List the names that `--target` takes."""
        return target_names(self._home)

    def get(self, name: str) -> TargetInfo:
        """Describe one profile. A mistake in it is its `error`, and is not raised."""
        try:
            profile = load_profile(name, self._home)
        except BadInput as error:
            return TargetInfo(name, None, {}, str(error))
        settings = profile.model_dump(mode="json", exclude_defaults=True, exclude={"kind", "env"})
        shown = {k: redact(v) if isinstance(v, str) else v for k, v in settings.items()}
        return TargetInfo(
            name, profile.kind, shown, digest=digest_of(profile.model_dump(mode="json"))
        )

    def jobs(self, name: str, ended: int = 5) -> list[JobInfo]:
        """List the jobs of a target's unfinished runs, and of the last `ended` runs that had any."""
        runs = [one for one in index_entries(self._home, trials=True) if one["profile"] == name]
        going = [one for one in runs if one["status"] in UNFINISHED]
        over = [one for one in runs if one["status"] not in UNFINISHED and one["has_jobs"]]
        found = []
        for indexed in [*going, *over[:ended]]:
            record = Run(self._home, indexed["run_id"]).current()
            now = record.activity.label if record.activity else record.status
            for number, (job, entry) in enumerate(record.jobs.items(), 1):
                has_succeeded = record.status == "succeeded"
                state = now if has_succeeded or number == len(record.jobs) else "ended"
                found.append(JobInfo(record.run_id, job.partition("-")[0], entry.id, state))
        return found

    def queue(self, name: str = "local") -> list[HostQueue]:
        """List every account's jobs on this machine, or on each host of a target of kind `ssh`.

        Raises:
            BadInput: If the target has a scheduler, whose queue it is.
        """
        surveys = open_target(load_profile(name, self._home), self._home).survey_hosts()
        run_ids = {run_key(run.name): run.name for run in (self._home / "runs").glob("*")}
        return [
            HostQueue(host, error=found.cause)
            if isinstance(found, TrainwayError)
            else _host_queue(host, found, run_ids)
            for host, found in surveys.items()
        ]


def _host_queue(host: str, found: Survey, run_ids: dict[str, str]) -> HostQueue:
    jobs = [
        QueueEntry(
            user=user,
            name=ticket.name,
            state="running" if ticket.holds else "waiting",
            gpus=len(ticket.gpu_ids) if ticket.holds else ticket.gpus,
            gpu_ids=ticket.gpu_ids if ticket.holds else [],
            cores=ticket.cores,
            megabytes=ticket.megabytes,
            size=size_of(ticket),
            seconds=max(0, int(found.time - ticket.since)),
            run_id=run_ids.get(ticket.run),
        )
        for ticket, user in zip(found.tickets, found.users, strict=True)
    ]
    jobs.sort(key=lambda job: job.state != "running")
    size = len(found.gpu_ids), found.cores, found.megabytes
    return HostQueue(host, *size, jobs, found.other_programs)
