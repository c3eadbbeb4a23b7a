"""Which versions this home's servers are serving. The system frees the lock of one that dies."""

from __future__ import annotations

from contextlib import AbstractContextManager

from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.locks import is_marked, mark


def _stem(name: str, version: int) -> str:
    return f"serving-{digest_of([name, version])[:16]}"


def mark_as_served(home: Home, name: str, version: int) -> AbstractContextManager[None]:
    """Mark a version as being served for the length of the block."""
    return mark(home / "locks", _stem(name, version))


def is_served(home: Home, name: str, version: int) -> bool:
    return is_marked(home / "locks", _stem(name, version))
