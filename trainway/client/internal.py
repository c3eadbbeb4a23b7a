"""The mark for those parts of a client that serve only Trainway's own web app and command line."""

from typing import TypeVar

Marked = TypeVar("Marked")
_marked: list[object] = []


def internal(thing: Marked) -> Marked:
    """Keep a method or a class out of docs/api.md, so that any release may change it."""
    _marked.append(thing)
    return thing


def is_internal(thing: object) -> bool:
    """Tell whether a method or a class is marked with `internal`."""
    return thing in _marked
