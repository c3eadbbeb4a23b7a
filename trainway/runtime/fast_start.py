"""`python -m trainway.runtime.fast_start MODULE ARGUMENTS`: like `python -m`, in half the time.

That half of a short torch program goes on collecting garbage while it imports, and on taking its
modules apart at exit. This is for Trainway's own programs, which close their files themselves.
"""

from __future__ import annotations

import gc
import importlib
import os
import runpy
import sys
import traceback
from typing import NoReturn

from trainway.runtime.hooks import loopback
from trainway.runtime.own_packages import prefer_own_packages

ALLOCATIONS_PER_COLLECTION = 200_000
LAUNCHERS = ("torch.distributed.run", "accelerate.commands.launch")


def command(python: str, module: str) -> list[str]:
    """Build the command line that runs a module in this way."""
    return [python, "-m", "trainway.runtime.fast_start", module]


def collect_rarely() -> None:
    """Make the garbage collector run less often."""
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)


def run_and_exit() -> NoReturn:
    """Run the module that `sys.argv` begins with, and end the process with its status."""
    collect_rarely()
    prefer_own_packages()  # a user's `training.py` may be on the path
    status = 0
    try:
        if loopback.VARIABLE in os.environ and sys.argv[0] in LAUNCHERS:
            loopback.adapt(importlib.import_module("torch.distributed"))
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except Exception:  # noqa: BLE001 (as Python would, but without waiting for other ranks)
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    del sys.argv[0]
    run_and_exit()
