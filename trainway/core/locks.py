"""Lock files as signs of life, which are read without waiting."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def is_held(path: Path) -> bool:
    """Tell whether some process holds the lock now. The system frees the lock of one that dies."""
    try:
        FileLock(path).acquire(timeout=0).lock.release()
    except Timeout:
        return True
    return False


@contextmanager
def mark(folder: Path, name: str) -> Iterator[None]:
    """Mark `name` as in use for the length of the block. Any number of processes may do so at once."""
    with FileLock(file := folder / f"{name}-{uuid.uuid4().hex[:8]}"):
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


def is_marked(folder: Path, name: str) -> bool:
    return any(map(is_held, folder.glob(f"{name}-*")))
