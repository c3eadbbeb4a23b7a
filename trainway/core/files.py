"""Writing files so that a kill at any moment leaves the old content or the new, and digests."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from trainway.core.errors import BadInput, DamagedFile
from trainway.core.formatting import size_text

RESERVE_BYTES = 256 * 2**10
RESTORE = "Restore it from a backup, or delete it."

Value = TypeVar("Value")


def scratch_beside(path: Path) -> Path:
    """Return an unused hidden name beside `path`, so that renaming it to `path` is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")


def write_atomically(
    path: Path, content: bytes | str | Iterator[str], durable: bool = True
) -> None:
    """Replace a file's content in one step.

    With `durable` it also survives a power cut, at the price of a disk flush.
    """
    chunks: Iterable[bytes | str] = [content] if isinstance(content, (bytes, str)) else content
    scratch = scratch_beside(path)
    try:
        with scratch.open("wb") as file:
            for chunk in chunks:
                file.write(chunk.encode() if isinstance(chunk, str) else chunk)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def build_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` if the block succeeds.

    The folder's name must determine its content: if another process wins the race, its copy stays.
    """
    scratch = scratch_beside(folder)
    scratch.mkdir()
    try:
        yield scratch
        try:
            scratch.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def is_disk_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < RESERVE_BYTES


def require_room(folder: Path, needed: int, what: str, otherwise: str = "") -> None:
    """Raise `BadInput` unless the folder's disk has room for `needed` bytes.

    `what` names the thing that needs them, and `otherwise` is further advice.
    """
    there = next(path for path in (folder, *folder.parents) if path.exists())
    if needed and needed * 1.05 > (free := shutil.disk_usage(there).free):
        raise BadInput(
            f"{what} needs about {size_text(needed)}, and the disk is full: {there} has {size_text(free)} free.",
            f"Make room with `trainway clean`, or set TRAINWAY_HOME to a larger disk. {otherwise}",
            code="home.disk_full",
        )


def hold_reserve(folder: Path) -> None:
    """Set room aside, so that a full disk can still be reported. `free_reserve` gives it back."""
    with suppress(OSError):
        (folder / ".reserve").write_bytes(os.urandom(RESERVE_BYTES))  # zeros might take no room


def free_reserve(folder: Path) -> None:
    (folder / ".reserve").unlink(missing_ok=True)


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    write_atomically(path, json.dumps(value, indent=1), durable)


def read_json(path: Path) -> Any:
    """Read a JSON file. Raise `DamagedFile` if it does not parse."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(f"{path} is damaged.", RESTORE) from error


def read_json_or(path: Path, default: Value) -> Value:
    """Read an optional JSON file. Return `default` if it is missing, damaged or of another type."""
    with suppress(FileNotFoundError, DamagedFile):
        if isinstance(value := read_json(path), type(default)):
            return value
    return default


def check_format(stored: Any, supported: int, what: object) -> dict[str, Any]:
    """Return a stored JSON object, unless a newer release wrote it in a format that this one would misread."""
    if not (isinstance(stored, dict) and isinstance(stored.get("format"), int)):
        raise DamagedFile(f"{what} is damaged.", RESTORE)
    if stored["format"] > supported:
        raise BadInput(
            f"{what} has format {stored['format']}, and this Trainway reads up to {supported}.",
            "Upgrade Trainway.",
            code="file.newer_format",
        )
    return stored


def digest_of(value: Any) -> str:
    """Compute the SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def file_checksum(path: Path) -> int:
    """Compute a file's CRC-32, which finds damage several times faster than a digest does."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            value = zlib.crc32(block, value)
    return value
