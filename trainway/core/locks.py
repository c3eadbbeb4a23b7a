"""Asking whether a lock file is held, without waiting for it."""

from pathlib import Path

from filelock import FileLock, Timeout


def is_held(path: Path) -> bool:
    """Tell whether some process holds the lock now. The system frees the lock of one that dies."""
    try:
        FileLock(path).acquire(timeout=0).lock.release()
    except Timeout:
        return True
    return False
