"""Stopping a script that opens an ignored file which its copy of the code lacks.

It must not catch the error, and go on with other settings than it has by hand.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def guard_files() -> None:
    """Watch the files that this process opens for reading."""
    try:
        with open(os.path.join(os.environ["TRAINWAY_ATTEMPT_DIR"], "../../job.json")) as file:
            job = json.load(file)
    except (KeyError, OSError):
        return
    roots = {job["cwd"], os.path.realpath(job["cwd"])} if job["cwd"] else set()
    names = {
        os.path.join(root, name): name
        for root in roots
        for name in job["options"].get("left_out", ())
    }
    endings = {os.path.basename(name) for name in names}

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_CREAT:
            return
        path = os.fsdecode(arguments[0])
        name = os.path.basename(path) in endings and names.get(os.path.abspath(path))
        if name and not os.path.exists(path):
            sys.stdout.flush()
            os.write(2, os.fsencode(f"\nLeftOutFileError: it opens {name}, which git ignores.\n"))
            os._exit(1)

    sys.addaudithook(check)
