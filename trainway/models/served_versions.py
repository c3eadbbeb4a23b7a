"""Which versions this home's servers are serving. The system frees the lock of one that dies."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.locks import is_held


def _stem(name: str, version: int) -> str:
    return f"serving-{digest_of([name, version])[:16]}"


@contextmanager
def mark_as_served(home: Home, name: str, version: int) -> Iterator[None]:
    """Mark a version as being served for the length of the block."""
    with (lock := home.lock(f"{_stem(name, version)}-{uuid.uuid4().hex[:8]}")):
        try:
            yield
        finally:
            Path(lock.lock_file).unlink(missing_ok=True)


def is_served(home: Home, name: str, version: int) -> bool:
    return any(map(is_held, (home / "locks").glob(f"{_stem(name, version)}-*")))
