"""Reading files that another host has written.

An NFS client or a mount of object storage remembers for a while that a name was absent, and how long
a file was. So a file that is missing or short may only be late. Two habits follow: look for a name in
its folder's listing, which leaves no such memory, and be patient with a file that must exist.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from trainway.core.errors import DamagedFile

LATE_SECONDS = 65  # NFS keeps attributes for up to a minute by default

Value = TypeVar("Value")


def names_in(folder: Path) -> list[str]:
    """List the names in a folder, or none if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def is_listed(path: Path) -> bool:
    """Tell whether a file exists, without having this host remember that it does not."""
    return path.name in names_in(path.parent)


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Wait up to `seconds` for a condition to hold, and return whether it does."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause := min(1.2 * pause, 2))  # thousands of ranks may be waiting
    return True


def read_patiently(
    read: Callable[[], Value],
    seconds: float = LATE_SECONDS,
    errors: tuple[type[BaseException], ...] = (OSError, DamagedFile),
) -> Value:
    """Call `read` until it succeeds, and let its error through only after `seconds`."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while time.monotonic() < deadline:
        with suppress(*errors):
            return read()
        time.sleep(pause := min(2 * pause, 2))
    return read()
