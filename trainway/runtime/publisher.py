"""Copying a job's files from its first node to the output's mount.

A mount shows a file only once it is closed, and may not append. So a growing file goes in numbered
parts, each written whole.
"""

from __future__ import annotations

import fcntl
from pathlib import Path

PART, PART_BYTES = ".part-", 2**20
GROWING = (".log", ".jsonl")


def publish(file: Path, to: Path, start: int = 0) -> int:
    """Copy a file to the mount, and return the size that has been published.

    A growing file is copied from the part that holds the offset `start`.
    """
    to.parent.mkdir(parents=True, exist_ok=True)
    with file.open("rb") as source:
        # Rank 0 publishes its events too, before each checkpoint.
        fcntl.flock(source, fcntl.LOCK_EX)
        if not file.name.endswith(GROWING):
            return to.write_bytes(source.read())
        number = start // PART_BYTES
        source.seek(number * PART_BYTES)
        while (part := source.read(PART_BYTES)) or not number:
            Path(f"{to}{PART}{number}" if number else to).write_bytes(part)
            if len(part) < PART_BYTES:
                break
            number += 1
        return source.tell()


class Publisher:
    """Copies the job's new and changed files to the mount, each time that it is called."""

    def __init__(self, folder: Path, mount: Path) -> None:
        self.folder, self.mount = folder, mount
        self.sent = {file: file.stat().st_size for file in self._files()}  # the earlier jobs'

    def _files(self) -> list[Path]:
        files = [*self.folder.glob("runner.log"), *self.folder.glob("attempts/**/*.*")]
        kept = (
            f
            for f in files
            if f.is_file() and not f.name.startswith(".") and "heartbeat" not in f.name
        )
        return sorted(kept, key=lambda file: (file.name == "exit.json", file))  # the end comes last

    def __call__(self) -> None:
        for file in self._files():
            if self.sent.get(file) != file.stat().st_size:
                to = self.mount / file.relative_to(self.folder)
                self.sent[file] = publish(file, to, self.sent.get(file, 0))
