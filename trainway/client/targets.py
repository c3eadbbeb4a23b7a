"""`client.targets`: the target profiles, and the jobs that have run on them."""

from __future__ import annotations

from dataclasses import dataclass

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.privacy import redact
from trainway.runs.record import UNFINISHED
from trainway.runs.run import Run
from trainway.runs.run_index import index_entries
from trainway.spec.migrations import Tree
from trainway.targets.kinds import load_profile, target_names


@dataclass(frozen=True)
class TargetInfo:
    """A profile's `settings` that are not defaults, without its variables; or else its `error`."""

    name: str
    kind: str | None
    settings: Tree
    error: str | None = None


@dataclass(frozen=True)
class JobInfo:
    """One of a run's jobs, as its record has it. The scheduler is not asked."""

    run_id: str
    name: str
    id: str | None
    state: str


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
        return TargetInfo(name, profile.kind, shown)

    def jobs(self, name: str, ended: int = 5) -> list[JobInfo]:
        """List the jobs of a target's unfinished runs, and then those of its last `ended` runs."""
        runs = [one for one in index_entries(self._home, trials=True) if one["profile"] == name]
        going = [one for one in runs if one["status"] in UNFINISHED]
        found = []
        for indexed in [*going, *[one for one in runs if one["status"] not in UNFINISHED][:ended]]:
            record = Run(self._home, indexed["run_id"]).current()
            now = record.activity.label if record.activity else record.status
            for number, (job, entry) in enumerate(record.jobs.items(), 1):
                has_succeeded = record.status == "succeeded"
                state = now if has_succeeded or number == len(record.jobs) else "ended"
                found.append(JobInfo(record.run_id, job.partition("-")[0], entry.id, state))
        return found
