"""Making sure that only a job's newest attempt works in its folder.

A node that is cut off lives on, while the scheduler starts the job elsewhere. So an attempt claims
its number by creating its folder, and one with a higher number supersedes it.
"""

from __future__ import annotations

import os
import signal
from pathlib import Path

from trainway.runtime.events import PUBLISH_VARIABLE
from trainway.runtime.job import attempt_name, attempts_in
from trainway.runtime.rank_files import signal_ranks
from trainway.runtime.shared_files import is_listed, names_in


def newest_attempt(job_folder: Path) -> int:
    """Return the highest number that an attempt has claimed, or 0."""
    folders = filter(None, [job_folder, os.environ.get(PUBLISH_VARIABLE)])
    names = (name for folder in folders for name in names_in(Path(folder, "attempts")))
    return max((int(name) for name in names if name.isdecimal()), default=0)


def is_superseded(attempt: Path) -> bool:
    """Tell whether a later attempt has begun."""
    return newest_attempt(attempt.parents[1]) > int(attempt.name)


def claim_attempt(job_folder: Path, number: int) -> bool:
    """Create an attempt's folder, and have any ranks of earlier ones killed.

    Return False if another runner has claimed that number, or a higher one.
    """
    attempt = job_folder / attempt_name(number)
    try:
        attempt.mkdir(parents=True)
    except FileExistsError:
        return False
    if is_superseded(attempt):
        return False
    for earlier in attempts_in(job_folder):
        if earlier.name < attempt.name and not is_listed(earlier / "exit.json"):
            signal_ranks(earlier, signal.SIGKILL)
    return True
