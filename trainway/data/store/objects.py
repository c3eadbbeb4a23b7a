"""The store's files, which are named by their digests, and how a worker puts one there."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from trainway.core.errors import DamagedFile
from trainway.core.files import file_digest, scratch_beside, write_atomically

MAX_SAMPLE_BYTES = 2**30

# From a file's content to what its kind of data remembers of it, or to why it cannot be read.
Summarise = Callable[[bytes], bytes | str]
Inspected = tuple[str, int, bytes | None]  # a file's digest, its size and any summary


def object_path(objects: str, sha256: str) -> str:
    return f"{objects}/{sha256[:2]}/{sha256}"


def holds(objects: str, sha256: str, size: int) -> bool:
    """Tell whether the store has a file of this digest and size."""
    try:
        return os.stat(object_path(objects, sha256)).st_size == size
    except FileNotFoundError:
        return False


def verify_object(path: Path, content: bytes | None = None) -> Path:
    """Check that a file of the store has the digest that it is named by, and return its path.

    `content` spares reading it again. A file that was registered in place is checked by its
    stamp.

    Raises:
        DamagedFile: If it has another.
    """
    if path.parent.parent.name == "objects" and len(path.name) == 64:
        found = file_digest(path) if content is None else hashlib.sha256(content).hexdigest()
        if found != path.name:
            advice = "Register the dataset's source again, which restores it."
            raise DamagedFile(
                f"{path}, a file of the dataset, is damaged.", advice, code="dataset.damaged_file"
            )
    return path


def read_sample_file(path: str) -> bytes:
    """Read a file that holds one sample, and so must fit in memory."""
    if os.stat(path).st_size > MAX_SAMPLE_BYTES:
        raise OSError(errno.EFBIG, "over the limit of 1 GiB for one sample")
    return Path(path).read_bytes()


def inspect_samples(
    files: list[tuple[str, bool]], objects: str | None, summariser: str, trusting: bool
) -> list[Inspected | str]:
    """Digest, summarise and store files of one sample each.

    For an unreadable one, return the reason.

    Each file comes with its entry's `is_managed`. If `trusting`, one that the store already
    holds is not summarised again. `summariser` is a `module:function`, since Dask's scheduler may
    lack Trainway, and so could not unpickle the function itself.
    """
    summarise: Summarise = resolve_name(summariser)
    results: list[Inspected | str] = []
    for path, is_managed in files:
        try:
            content = read_sample_file(path)
        except OSError as error:
            results.append(error.strerror or str(error))
            continue
        sha256 = hashlib.sha256(content).hexdigest()
        held = objects is not None and holds(objects, sha256, len(content))
        summary = None if held and trusting else summarise(content)
        if isinstance(summary, str):
            results.append(summary)
            continue
        if objects and not held and not (is_managed and _try_link(path, objects, sha256)):
            write_atomically(Path(object_path(objects, sha256)), content, durable=False)
        results.append((sha256, len(content), summary))
    return results


def inspect_files(files: list[tuple[str, bool]], objects: str | None) -> list[Inspected | str]:
    """Digest files, and store them if `objects` is given.

    For an unreadable one, return the reason.
    """
    results: list[Inspected | str] = []
    for path, is_managed in files:
        try:
            sha256, size = file_digest(Path(path)), os.stat(path).st_size
        except OSError as error:
            results.append(error.strerror or str(error))
            continue
        held = not objects or holds(objects, sha256, size)
        if objects and not held and not (is_managed and _try_link(path, objects, sha256)):
            sha256, size = _copy_into_store(path, objects)
        results.append((sha256, size, None))
    return results


def store_text(chunks: Iterable[str], objects: str) -> tuple[str, int]:
    """Write a text into the store, and return its digest and size."""

    def write(scratch: Path) -> None:
        with scratch.open("wb") as file:
            file.writelines(map(str.encode, chunks))

    return _write_into_store(write, objects)


def _try_link(path: str, objects: str, sha256: str) -> bool:
    """Hard-link a file into the store, and tell whether that worked.

    What Trainway has downloaded or unpacked is never changed in place, so it needs no copy.
    """
    os.makedirs(f"{objects}/{sha256[:2]}", exist_ok=True)
    try:
        os.link(path, object_path(objects, sha256))
    except OSError:
        return False
    return True


def _copy_into_store(path: str, objects: str) -> tuple[str, int]:
    """Copy a file into the store, and return the copy's digest and size, since the original may change."""
    return _write_into_store(partial(shutil.copyfile, path), objects)


def _write_into_store(write: Callable[[Path], object], objects: str) -> tuple[str, int]:
    scratch = scratch_beside(Path(objects, "incoming"))
    try:
        write(scratch)
        sha256, size = file_digest(scratch), scratch.stat().st_size
        os.makedirs(f"{objects}/{sha256[:2]}", exist_ok=True)
        scratch.replace(object_path(objects, sha256))
    finally:
        scratch.unlink(missing_ok=True)
    return sha256, size
