"""Working out why an attempt failed, from the files that its ranks left."""

from __future__ import annotations

import os
import re
import signal
from pathlib import Path
from typing import Any

from trainway.files import read_json

LOG_LINES = 25
_EXCEPTION = re.compile(r"^(?:[A-Za-z_][\w.]*(?:Error|Exception|Exit)|Cannot run)\b.*", re.M)
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.M)
# What a rank says when another one has died first.
_LOST_PEER = re.compile(
    r"Connection (closed|reset) by peer|Broken pipe|remote process exited", re.I
)

Diagnosis = dict[str, Any]


def all_succeeded(attempt: Path, ranks: int) -> bool:
    """The ranks' own records are the evidence, whatever the launcher's exit status was."""
    return [ended["code"] for ended in _exits(attempt)] == [0] * ranks


def diagnose(attempt: Path, launcher_code: int) -> Diagnosis:
    failed = [ended for ended in _exits(attempt) if ended["code"]]
    logs = {ended["rank"]: tail(attempt / f"rank-{ended['rank']}.log") for ended in failed}
    if not failed:
        log = tail(attempt.parents[1] / "runner.log")
        cause = _last_exception(log) or f"it {_ending(launcher_code)}"
        return _diagnosis(
            f"The launcher failed: {cause}", "Read its log with `trainway logs`.", log
        )

    def is_victim(ended: dict[str, Any]) -> bool:
        return bool(ended.get("told_to_stop") or _LOST_PEER.search(logs[ended["rank"]]))

    first = min(failed, key=lambda ended: (is_victim(ended), ended["time"]))
    log, told = logs[first["rank"]], attempt / f"rank-{first['rank']}.error.json"
    if told.exists():
        cause, advice = (read_json(told)[key] for key in ("cause", "advice"))
    else:
        cause = _last_exception(log) or f"The program {_ending(first['code'])}."
        advice = "Fix the error in the log, and run again."
    return {**_diagnosis(cause, advice, log), "rank": first["rank"], "host": first["host"]}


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
