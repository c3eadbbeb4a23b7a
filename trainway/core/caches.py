"""Cached files and folders, which are built again if they are found damaged.

A folder has a checksum file beside it, named `.NAME.seal`, which lists its files as they were
written. A folder without one, as an earlier release left it, is trusted.
"""

from __future__ import annotations

import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainway.core.files import build_folder, file_checksum, scratch_beside, write_atomically

# Up to this size, all files are read for their checksums. Above it, their size and time must do.
MAX_CHECKED_BYTES = 64 * 2**20


def write_cached(path: Path, value: Any) -> None:
    """Store a JSON value with its checksum."""
    text = json.dumps(value)
    write_atomically(path, f"[{zlib.crc32(text.encode())},{text}]", durable=False)


def read_cached(path: Path) -> Any:
    """Read a value that `write_cached` has stored. Return None if the file is missing or damaged."""
    with suppress(FileNotFoundError):
        checksum, _, text = path.read_bytes()[1:-1].partition(b",")
        if text and checksum == b"%d" % zlib.crc32(text):
            return json.loads(text)
    return None


def checksums_path(path: Path) -> Path:
    """Return the path of the checksum file that describes `path`."""
    return path.with_name(f".{path.name[:200]}.seal")


def record_checksums(path: Path, files: Iterable[Path] | None = None) -> None:
    """Write the checksum file for a file, for a folder's files, or for `files` beside `path`."""
    if files is None:
        files = (file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    sizes = {file: file.stat().st_size for file in files}
    by_content = sum(sizes.values()) <= MAX_CHECKED_BYTES
    states = {str(file.relative_to(path.parent)): _file_state(file, by_content) for file in sizes}
    write_cached(checksums_path(path), {"by_content": by_content, "files": states})


def _file_state(file: Path, by_content: bool) -> list[int] | None:
    try:
        about = os.stat(file)
        return [about.st_size, file_checksum(file) if by_content else about.st_mtime_ns]
    except (FileNotFoundError, NotADirectoryError):
        return None


def matches_checksums(path: Path) -> bool:
    """Tell whether a file or folder still matches its checksum file."""
    if not checksums_path(path).exists():
        return True
    if (recorded := read_cached(checksums_path(path))) is None:
        return False
    return all(
        _file_state(path.parent / name, recorded["by_content"]) == state
        for name, state in recorded["files"].items()
    )


def is_cached(path: Path) -> bool:
    """Tell whether a cached file or folder exists and is intact. A damaged one is removed."""
    if not path.exists():
        checksums_path(path).unlink(missing_ok=True)
        return False
    if not (intact := matches_checksums(path)):
        discard(path)
    return intact


def discard(path: Path) -> None:
    """Remove a cached file or folder, with its checksum file.

    A folder is renamed first, so a kill leaves nothing that looks whole.
    """
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path.rename(scratch_beside(path)))
        else:
            path.unlink()
    checksums_path(path).unlink(missing_ok=True)


@contextmanager
def build_cached_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` if the block succeeds, and record its checksums."""
    with build_folder(folder) as scratch:
        yield scratch
    record_checksums(folder)
