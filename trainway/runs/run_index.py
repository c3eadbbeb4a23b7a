"""Finding and listing a home's runs, with an index that makes lists quick."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypedDict

from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home
from trainway.runs.record import UNFINISHED, Record, Status
from trainway.runs.results import headline
from trainway.runs.run import Run
from trainway.spec.migrations import Tree

INDEX = "cache/runs-7.json"


class IndexEntry(TypedDict):
    """One run's line in the index, with all that lists and searches show."""

    run_id: str
    user: str
    is_read_only: bool  # It is in MLflow, and not in this home.
    created: float
    flow: str
    title: str | None
    note: str
    status: Status
    fingerprint: dict[str, str]
    name: str
    model_name: str
    dataset: str | None
    target: str  # its kind
    profile: str
    metric: str | None
    score: float | None
    model: str | None
    seconds: float
    cause: str | None
    is_doubted: bool
    was_held: bool  # One of its models waited for approval when it was registered.
    has_jobs: bool
    is_waiting: bool
    tags: dict[str, str]
    metrics: dict[str, float]
    settings: Tree  # by dotted key, those that differ from their defaults; or all, if read-only
    written: int  # the time of the record's file, in nanoseconds


def all_runs(home: Home) -> list[Run]:
    return [Run(home, path.parent.name) for path in (home / "runs").glob("[!.]*/run.json")]


def all_records(home: Home, warn: Callable[[str], object] = lambda _: None) -> list[Record]:
    """Read every run's record, newest first. `warn` is called for one that is damaged or too new."""
    found = []
    for run in all_runs(home):
        try:
            found.append(run.current())
        except BadInput as error:
            warn(f"Warning: {error}")
    return sorted(found, key=lambda record: -record.created)


def find_run(home: Home, text: str) -> Run:
    """Find a run by its id, by a part of it that no other has, or as `latest`."""
    if not (isinstance(text, str) and text.strip()):  # as from a shell variable that is not set
        raise BadInput(
            f"{text!r} names no run.", "`trainway runs` lists them.", code="run.empty_id"
        )
    if (
        "/" not in text
        and not text.startswith(".")
        and os.path.isfile(f"{home.root}/runs/{text}/run.json")
    ):
        return Run(home, text)
    runs = all_runs(home)
    if text == "latest" and (records := all_records(home)):
        return Run(home, min(records, key=lambda record: bool(record.parent)).run_id)
    matches = [run for run in runs if text in run.id]
    if len(matches) > 1:  # a trial's id begins with its sweep's
        matches = [run for run in matches if not re.search(r"-t\d+$", run.id)] or matches
    if len(matches) == 1:
        return matches[0]
    if not matches and (
        named := [one.run_id for one in all_records(home) if text in (one.title, one.name)]
    ):
        advice = f"Give its id. The newest with that name is {named[0]}."
        raise BadInput(
            f"{text} is a run's name, which need not be unique.",
            advice,
            code="run.name_instead_of_id",
        )
    # Ids that look alike belong to unrelated runs, so none is offered for one that has gone.
    is_whole_id = not matches and re.fullmatch(r"\d{8}-\d{6}-\w{6}", text)
    advice = "" if is_whole_id else suggest(text, [run.id for run in matches or runs], most=5)
    cause = f"{len(matches)} runs match {text}." if matches else f"No run is called {text}."
    raise BadInput(cause, f"{advice} `trainway runs` lists them.".strip(), code="run.not_found")


def index_entries(home: Home, trials: bool = False) -> list[IndexEntry]:
    """Return each run's index entry, newest first.

    Reading thousands of records takes seconds, so an index holds the runs that have ended.
    """
    index = home / INDEX
    known = _read_index(index, index.stat().st_mtime_ns) if index.exists() else {}
    found, folder = {}, f"{home.root}/runs"
    names = os.listdir(folder) if os.path.isdir(folder) else []
    for name in (name for name in names if not name.startswith(".")):
        with suppress(FileNotFoundError, NotADirectoryError, BadInput):  # one must not hide all
            written = os.stat(f"{folder}/{name}/run.json").st_mtime_ns
            is_fresh = name in known and known[name]["written"] == written
            found[name] = (
                known[name] if is_fresh else _index_entry(Run(home, name).current(), written)
            )
    ended = {name: entry for name, entry in found.items() if entry["status"] not in UNFINISHED}
    if ended != known:
        with suppress(OSError):
            write_cached(index, ended)
    wanted = (entry for entry in found.values() if trials or entry["flow"] != "trial")
    return sorted(wanted, key=lambda entry: -entry["created"])


@lru_cache(maxsize=1)
def _read_index(path: Path, written: int) -> dict[str, IndexEntry]:
    return read_cached(path) or {}


def shared_entry(record: Record) -> IndexEntry:
    """Build the entry of a run that is not in this home, whose spec may have any shape."""
    from trainway.spec.model import flatten  # noqa: PLC0415 (`status` starts faster)

    settings = flatten(
        {key: part for key, part in record.spec.items() if key not in ("name", "tags")}
    )
    return _entry(record, settings, str(settings.get("compute.target", ""))) | {
        "is_read_only": True
    }


def _index_entry(record: Record, written: int) -> IndexEntry:
    entry = _entry(record, _changed_settings(record), record.spec["compute"]["target"])
    return entry | {"written": written}


def _entry(record: Record, settings: Tree, profile: str) -> IndexEntry:
    return {
        "run_id": record.run_id,
        "user": record.user,
        "is_read_only": False,
        "created": record.created,
        "flow": record.flow,
        "title": record.title,
        "note": record.note,
        "status": record.status,
        "fingerprint": record.fingerprint,
        "name": record.name,
        "model_name": record.spec.get("model_name") or record.name,
        "dataset": str(record.dataset) if record.dataset else None,
        "target": record.profile["kind"],
        "profile": profile,
        "metric": record.gate.metric if record.gate else None,
        "score": record.gate.score if record.gate else None,
        "model": record.model_reference,
        "seconds": record.seconds["total"],
        "cause": record.error.cause if record.error else None,
        "is_doubted": bool(record.all_doubts),
        "was_held": any(
            one and one.awaits_approval for one in (record.model, *record.earlier_models)
        ),
        "is_waiting": bool(record.activity and record.activity.is_waiting),
        "has_jobs": bool(record.jobs),
        "tags": record.all_tags,
        "metrics": headline(record.metrics or {}),
        "settings": settings | recorded_settings(record),
        "written": 0,
    }


def recorded_settings(record: Record) -> Tree:
    """Return what a run has recorded beside its spec, by the columns `git.KEY` and `params.NAME`."""
    git = record.git.model_dump() if record.git else {}
    return {f"git.{key}": value for key, value in git.items()} | {
        f"params.{key}": value for key, value in record.script_settings.items()
    }


def _changed_settings(record: Record) -> Tree:
    """Return the settings that differ from their defaults.

    With all, the index would be ten times as large.
    """
    from trainway.spec.model import Spec, flatten  # noqa: PLC0415 (`status` starts faster)

    try:
        spec = Spec.model_validate(record.spec)
    except ValueError:  # as when its recipe's plugin has been uninstalled
        return {}
    return flatten(spec.model_dump(mode="json", exclude_defaults=True, exclude={"name", "tags"}))
