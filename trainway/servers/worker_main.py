"""Prefect's command, for a worker that stops its flows when its parent is killed.

Linux sends a dead parent's signal up to once for each of its threads. Prefect answers a second
SIGTERM by killing the worker, whose flows would then go on without their servers.
"""

from __future__ import annotations

import itertools
import runpy
import signal

from trainway.servers import prefect_api

ORPHANED = signal.SIGUSR1


def terminate_once_if_orphaned() -> None:
    """Turn the first signal of a dead parent into one SIGTERM, and ignore the rest."""
    calls = itertools.count()

    def on_signal(number: int, frame: object) -> None:
        if not next(calls):
            signal.raise_signal(signal.SIGTERM)

    signal.signal(ORPHANED, on_signal)


if __name__ == "__main__":
    terminate_once_if_orphaned()
    prefect_api.prepare_environment()
    runpy.run_module("prefect", run_name="__main__")
