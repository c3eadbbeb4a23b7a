"""`client.attention`: the versions and runs that need a person."""

from __future__ import annotations

import time
from dataclasses import dataclass

from trainway.client.internal import internal
from trainway.core.home import Home
from trainway.models import standing
from trainway.models.descriptions import VersionInfo
from trainway.models.registry import Registry
from trainway.runs.record import ACTIVE
from trainway.runs.run import Run
from trainway.runs.run_index import IndexEntry, index_entries

FAILURE_SECONDS = 7 * 86400  # for which a failure is news
STARTING_SECONDS = 30  # within which a worker usually takes a run


@dataclass(frozen=True)
class HeldVersion:
    """A version that waits for approval, with the `grounds` for that."""

    model: str
    info: VersionInfo
    grounds: str

    @property
    def reference(self) -> str:
        return f"{self.model}/{self.info['version']}"


@dataclass(frozen=True)
class StuckRun:
    """A run that has `failed`, is `interrupted` or is `waiting`, and why."""

    run_id: str
    name: str
    state: str
    cause: str
    created: float


@internal
class Attention:
    """`client.attention`: what does not go on until a person looks at it."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def held_versions(self, everyone: bool = False) -> list[HeldVersion]:
        """List this home's versions that wait for approval, or `everyone`'s, newest first.

        MLflow is asked only if a run of this home has had one.
        """
        own = [one for one in index_entries(self._home, trials=True) if one["was_held"]]
        if not (own or everyone):
            return []
        registry, run_ids = Registry(self._home), {one["run_id"] for one in own}
        found = [
            HeldVersion(name, info, standing.grounds_of(info["evidence"] or {}))
            for name, info in registry.held_versions()
            if everyone or info["run_id"] in run_ids
        ]
        return sorted(found, key=lambda one: -one.info["created"])

    def stuck_runs(self) -> list[StuckRun]:
        """List the runs that wait or are interrupted, and the week's failures, newest first.

        A failure is left out once a later run of its flow and name has been started.
        """
        found, later = [], set()
        for entry in index_entries(self._home):
            kind = entry["flow"], entry["name"]
            is_news = kind not in later and time.time() - entry["created"] < FAILURE_SECONDS
            state: str = entry["status"]
            cause = None
            if state == "failed" and is_news:
                cause = entry["cause"] or "No cause is recorded."
            elif state == "interrupted":
                cause = "Nothing is driving it. Its job may be going on."
            elif state in ACTIVE:
                state, cause = "waiting", self._reason_to_wait(entry)
            if cause:
                name = entry["title"] or entry["name"]
                found.append(StuckRun(entry["run_id"], name, state, cause, entry["created"]))
            if entry["status"] not in ("cancelled", "skipped"):
                later.add(kind)
        return found

    def _reason_to_wait(self, entry: IndexEntry) -> str | None:
        record = Run(self._home, entry["run_id"]).current()
        if record.status == "pending" and time.time() - record.created > STARTING_SECONDS:
            return "Prefect's worker has not taken it yet." if record.queued else None
        return record.activity.label if record.activity and record.activity.is_waiting else None
