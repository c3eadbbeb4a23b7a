"""What the hooks that record a script have in common: only rank 0 reports, and no error escapes."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trainway.runtime.events import EventLog, attempt_folder, job_folder

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK")
_failed: set[str] = set()


def is_rank_0() -> bool:
    """Tell whether this process is the first. A lone one has no rank, nor has a worker of `mp.spawn` at first."""
    distributed: Any = sys.modules.get("torch.distributed")
    if getattr(distributed, "is_initialized", bool)():
        return distributed.get_rank() == 0
    return all(os.environ.get(name, "0") in ("0", "-1") for name in RANK_VARIABLES)


@functools.cache
def event_log(name: str) -> EventLog | None:
    """Return this process's file of events with that name, or None outside a run's job."""
    folder = attempt_folder()
    return EventLog(folder, name) if folder and job_folder() else None


def never_raising(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function so that its first error is a line in the script's log, and the script goes on."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:  # noqa: BLE001 (whatever a library's version does, training goes on)
            name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
            if name not in _failed:
                _failed.add(name)
                with suppress(OSError, ValueError):  # The error's text may hold a secret.
                    problem = f"{type(error).__name__} in {name}"
                    print(f"Trainway: not all is recorded ({problem}).", file=sys.stderr)

    return guarded


def report_after(owner: Any, name: str, report: Callable[..., None]) -> None:
    """Patch a function so that, on rank 0, `report` is then called with its result and its arguments."""
    original = getattr(owner, name)

    @functools.wraps(report)
    def report_on_rank_0(*args: Any, **kwargs: Any) -> None:
        if is_rank_0():
            report(*args, **kwargs)

    guarded = never_raising(report_on_rank_0)

    @functools.wraps(original)
    def call_and_report(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        guarded(result, *args, **kwargs)
        return result

    setattr(owner, name, call_and_report)
