"""Keeping a bounded choice of a script's images, for the run's artifacts."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from trainway.core.files import write_json

FOLDER = "images"  # in an attempt's folder, in the run's, and among its artifacts
SOURCES_FILE = "image-sources.json"  # in an attempt's folder
MAX_IMAGE_BYTES, MAX_BYTES, MAX_IMAGES, MAX_STEPS = 8 * 2**20, 64 * 2**20, 500, 20
TOO_MANY = (
    f"Not all of the script's images are kept. The limits are {MAX_IMAGES} images, "
    f"{MAX_IMAGE_BYTES >> 20} MiB for one, and {MAX_BYTES >> 20} MiB in all."
)


class Images:
    """The images of one attempt. A series keeps its latest, and the longest series makes room for others.

    Attributes:
        sources: The script's files that hold images, which are no part of its model.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.sources: set[str] = set()
        self._warn = warn
        self._series: dict[str, dict[str, bytes]] = {}  # by name, each file's content, oldest first
        self._count = self._bytes = 0

    def add_logged(self, tag: str, step: int, content: bytes, suffix: str) -> None:
        """Add an image that was logged under a tag."""
        self._add(f"{tag}/", f"{_safe_path(tag)}/step-{step:06}{suffix}", content)

    def add_file(self, name: str, path: Path) -> None:
        """Add a figure that the script has saved."""
        if path.stat().st_size > MAX_IMAGE_BYTES or len(self._series) >= MAX_IMAGES:
            self._warn(TOO_MANY)
        else:
            self._add(name, _safe_path(name), path.read_bytes())

    def _add(self, series: str, name: str, content: bytes) -> None:
        if len(content) > MAX_IMAGE_BYTES:
            self._warn(TOO_MANY)
            return
        if name in self._series.get(series, ()):
            self._drop(series, name)
        self._series.setdefault(series, {})[name] = content
        self._count, self._bytes = self._count + 1, self._bytes + len(content)
        if len(self._series[series]) > MAX_STEPS:
            self._drop(series)
        while self._count > MAX_IMAGES or self._bytes > MAX_BYTES:
            longest = max(self._series, key=lambda one: len(self._series[one]))
            if len(self._series[longest]) == 1:
                self._warn(TOO_MANY)
                longest = series
            self._drop(longest)

    def _drop(self, series: str, name: str | None = None) -> None:
        files = self._series[series]
        content = files.pop(name or next(iter(files)))
        self._count, self._bytes = self._count - 1, self._bytes - len(content)
        if not files:
            del self._series[series]

    def write(self, attempt: Path) -> None:
        """Write the images into an attempt's folder, with the list of their sources."""
        if sources := sorted(os.path.relpath(path, attempt.parents[1]) for path in self.sources):
            write_json(attempt / SOURCES_FILE, sources, durable=False)
        for files in self._series.values():
            for name, content in files.items():
                (path := attempt / FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)


def _safe_path(name: str) -> str:
    """Turn a tag into a relative path that stays in its folder, and that any artifact store takes."""
    parts = [re.sub(r"[^\w.=-]|^\.", "_", part)[-60:] for part in name.split("/") if part]
    return "/".join(parts[-6:]) or "_"
