"""Noticing new files under some folders, without listing those that have not changed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

WRITTEN = "written.json"  # in an attempt's folder, with the times of the script's files
SETTLED_LISTINGS = 3  # Some file systems keep times in whole seconds.


@dataclass
class _Folder:
    modified: int = 0
    listings: int = 0  # since that time was first seen
    children: list[str] = field(default_factory=list)


class FolderWatcher:
    """Walks some folders again and again, and lists only those that have changed lately."""

    def __init__(self, roots: list[str]) -> None:
        self.roots = roots
        self._folders: dict[str, _Folder] = {}

    def files(self, everywhere: bool = False) -> Iterator[str]:
        """Yield the paths in the folders that may have changed since the last call."""
        waiting = list(self.roots)
        while waiting:
            folder = self._folders.setdefault(path := waiting.pop(), _Folder())
            with suppress(OSError):  # The script has deleted it.
                if (modified := os.stat(path).st_mtime_ns) != folder.modified:
                    folder.modified, folder.listings = modified, 0
                if everywhere or folder.listings < SETTLED_LISTINGS:
                    folder.listings += 1
                    yield from _list_folder(path, folder)
                waiting += folder.children


def modification_times(roots: list[str]) -> dict[str, float]:
    """Return the time of each file under the folders, by its path."""
    times = {}
    for path in FolderWatcher(roots).files():
        with suppress(OSError):
            times[path] = os.stat(path).st_mtime
    return times


def _list_folder(path: str, folder: _Folder) -> Iterator[str]:
    folder.children = []
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name.startswith((".", "__pycache__")):
                continue
            if entry.is_dir(follow_symlinks=False):
                folder.children.append(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry.path
