"""What the programs that ranks run have in common."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress

from trainway.core.errors import TrainwayError
from trainway.core.files import write_json
from trainway.runtime.events import attempt_folder
from trainway.runtime.job import Job
from trainway.runtime.rank_files import rank_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Make glibc keep freed memory.

    By default it hands each large tensor back to the system, and the next step faults it in again.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def run_as_rank(main: Callable[[Job], None]) -> None:
    """Call `main` with this rank's job, and leave any `TrainwayError` in a file for the runner."""
    attempt = attempt_folder()
    if attempt is None:
        sys.exit("This program runs inside a job. Start one with `trainway train`.")
    keep_freed_memory()
    try:
        main(Job.of_attempt(attempt))
    except TrainwayError as error:
        with suppress(OSError):  # the runner notices a full disk by itself
            file = rank_folder(attempt) / f"rank-{os.environ['RANK']}.error.json"
            write_json(file, error.details())
        sys.exit(str(error))
