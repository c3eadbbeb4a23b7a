"""Copying training data to a node's own disk."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
from pathlib import Path

from trainway.core.files import build_folder

VARIABLE = "TRAINWAY_STAGED_DATA"


def stage_data(folder: str, disk: str) -> str:
    """Copy a folder to the node's disk, and return the copy's path; or the original's, if that fails.

    One rank makes the copy while the others wait.
    """
    root = Path(os.path.expandvars(disk), f"trainway-{os.getuid()}")
    copy = root / Path(folder).name  # which stands for its content
    try:
        if "$" in str(root):
            raise OSError(f"{disk} has a variable that is not set here")
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not copy.exists():
                with build_folder(copy) as scratch:
                    shutil.copytree(folder, scratch, dirs_exist_ok=True)
    except OSError as error:
        print(f"Trainway reads the shared data, since it cannot copy it: {error}", file=sys.stderr)
        return folder
    return str(copy)
