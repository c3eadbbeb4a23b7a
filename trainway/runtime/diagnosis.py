"""Working out why an attempt failed, from the files that its ranks left."""

from __future__ import annotations

import os
import re
import signal
from pathlib import Path
from typing import Any

from trainway.files import read_json

LOG_LINES = 25
_EXCEPTION = re.compile(
    r"^(?:[A-Za-z_][\w.]*(?:Error|Exception|Exit|BadInput)|Cannot run)\b.*", re.M
)
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.M)
# What a rank says when another one has died first.
_LOST_PEER = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exited", re.I
)

Diagnosis = dict[str, Any]


def all_succeeded(attempt: Path, ranks: int) -> bool:
    """The ranks' own records are the evidence, whatever the launcher's exit status was."""
    return [ended["code"] for ended in _exits(attempt)] == [0] * ranks


def first_failure(attempt: Path) -> dict[str, Any] | None:
    """The exit record of the rank that failed by itself, and not because another had."""

    def is_victim(ended: dict[str, Any]) -> bool:
        log = tail(attempt / f"rank-{ended['rank']}.log")
        return bool(ended.get("told_to_stop") or _LOST_PEER.search(log))

    failed = [ended for ended in _exits(attempt) if ended["code"]]
    return min(failed, key=lambda ended: (is_victim(ended), ended["time"]), default=None)


def diagnose(attempt: Path, launcher_code: int) -> Diagnosis:
    first = first_failure(attempt)
    if not first:
        log = tail(attempt.parents[1] / "runner.log")
        # torchrun's own last word is only that a child failed.
        cause = _last_exception(log.partition("ChildFailedError")[0].rpartition("\n")[0])
        cause = f"The launcher failed: {cause or f'it {_ending(launcher_code)}.'}"
        return _diagnosis(cause, "Its output has more.", log)
    log = tail(attempt / f"rank-{first['rank']}.log")
    told = attempt / f"rank-{first['rank']}.error.json"
    if told.exists():
        cause, advice = (read_json(told)[key] for key in ("cause", "advice"))
    else:
        cause = _last_exception(log) or f"The program {_ending(first['code'])}."
        advice = "Fix the error in the log, and run again."
    return {**_diagnosis(cause, advice, log), "rank": first["rank"], "host": first["host"]}


def no_launcher(name: str) -> Diagnosis:
    advice = "Load your site's module for it. For an MPI on this machine: pip install mpich"
    return _diagnosis(f"The launcher {name} is not on PATH.", advice, "")


def out_of_time(seconds: int | None) -> Diagnosis:
    cause = f"The job reached its time limit of {seconds} seconds."
    return _diagnosis(cause, "Raise compute.time_limit.", "")


def _diagnosis(cause: str, advice: str, log: str) -> Diagnosis:
    return {"rank": None, "cause": cause, "advice": advice, "log": log.splitlines()[-LOG_LINES:]}


def _exits(attempt: Path) -> list[dict[str, Any]]:
    return [read_json(path) for path in attempt.glob("rank-*.exit.json")]


def _last_exception(log: str) -> str | None:
    lines = _EXCEPTION.findall(log)
    return lines[-1][:1000] if lines else None


def _ending(code: int) -> str:
    return (
        f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    )


def tail(path: Path, size: int = 32_000) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return _RANK_PREFIX.sub("", file.read().decode(errors="replace"))
