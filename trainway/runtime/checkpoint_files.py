"""Finding a job's checkpoints, without torch.

One is complete once its marker is there, which is written last.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypedDict

from trainway.core.files import check_format, digest_of
from trainway.runtime.shared_files import is_listed, names_in

FORMAT = 1
FOLDER = "checkpoints"
MARKER = "complete.json"
_NAME = re.compile(r"(\d+)-step-(\d+)")


class Marker(TypedDict):
    """A checkpoint's `complete.json`. The file also has the `digest` of these keys."""

    format: int
    ranks: int
    files: dict[str, int]  # each one's CRC-32


class CheckpointId(NamedTuple):
    """A checkpoint, as its folder's name identifies it."""

    serial: int  # a step may be saved twice: before and after the epoch is scored
    step: int

    @property
    def name(self) -> str:
        return f"{self.serial:06}-step-{self.step}"


def parse_names(names: Iterable[str]) -> list[CheckpointId]:
    """Parse the folders' names that are those of checkpoints, and return them oldest first."""
    return sorted(
        CheckpointId(int(m[1]), int(m[2])) for name in names if (m := _NAME.fullmatch(name))
    )


def list_complete(folder: Path) -> list[CheckpointId]:
    """List the complete checkpoints in a folder, oldest first."""
    return parse_names(name for name in names_in(folder) if is_listed(folder / name / MARKER))


def checksums_in(marker: bytes) -> dict[str, int] | None:
    """Return each file's checksum from the content of a marker, or None if that is damaged itself."""
    try:
        stored = json.loads(marker)
        if stored.pop("digest") != digest_of(stored):
            return None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return check_format(stored, FORMAT, "The checkpoint")["files"]


def newest_step(files: Iterable[str]) -> int:
    """Return the newest complete checkpoint's step, or 0, given the relative paths in a folder of checkpoints."""
    found = parse_names(name.removesuffix(f"/{MARKER}") for name in files)
    return found[-1].step if found else 0


def step_reached(job_folder: Path) -> int:
    """Return the step of a job's newest complete checkpoint, or 0 if it has none."""
    found = list_complete(job_folder / FOLDER)
    return found[-1].step if found else 0
