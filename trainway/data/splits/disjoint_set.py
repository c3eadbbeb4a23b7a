"""A union-find structure."""

from __future__ import annotations

from typing import Generic, TypeVar

Key = TypeVar("Key", int, str)


class DisjointSet(Generic[Key]):
    """Sets that grow by joining two of their members."""

    def __init__(self) -> None:
        self._above: dict[Key, Key] = {}

    def members(self) -> list[Key]:
        return list(self._above)

    def first(self, key: Key) -> Key:
        """Return the least member of a key's set, which does not depend on the order of joining."""
        while (above := self._above.get(key, key)) != key:
            self._above[key] = self._above[above]
            key = above
        return key

    def join(self, one: Key, other: Key) -> None:
        low, high = sorted((self.first(one), self.first(other)))
        self._above[low] = self._above[high] = low
