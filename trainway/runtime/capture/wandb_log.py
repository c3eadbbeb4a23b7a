"""The metrics and images that `hooks/wandb_calls.py` has noted of a script's calls to W&B."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainway.runtime.capture.images import Images
from trainway.runtime.capture.points import Point

NAME = "wandb"  # of its files, in an attempt's folder


class WandbLog:
    """A reader of one attempt's calls to W&B."""

    source = "wandb"

    def __init__(self, attempt: Path, resumes: bool, images: Images) -> None:
        self.attempt, self.images = attempt, images
        self._offsets: dict[Path, int] = {}
        self._on_curves: set[str] = set()
        # W&B counts from 0 at each start, and a curve would take those steps for repeated ones.
        earlier = [one for one in attempt.parent.iterdir() if resumes and one.name < attempt.name]
        self._first_count = sum(map(self._count_calls, earlier))

    def _count_calls(self, attempt: Path) -> int:
        steps = (call["step"] for call in self._new_calls(attempt) if call["kind"] == "counted")
        return max(steps, default=-1) + 1

    def _new_calls(self, attempt: Path) -> Iterator[dict[str, Any]]:
        for file in sorted(attempt.glob(f"{NAME}-*.jsonl")):
            with file.open("rb") as lines:
                lines.seek(self._offsets.setdefault(file, 0))
                for line in (line for line in lines if line.endswith(b"\n")):
                    self._offsets[file] += len(line)
                    with suppress(ValueError):
                        yield json.loads(line)

    def read(self) -> Iterator[Point]:
        """Yield the new points, and hand over the new images."""
        for call in self._new_calls(self.attempt):
            kind, step = call["kind"], call["step"]
            if kind == "image":
                with suppress(OSError):
                    copy = self.attempt / call["text"]
                    self.images.add_logged(call["metric"], step, copy.read_bytes(), copy.suffix)
                    copy.unlink()
            elif kind == "summary":  # It overrules a metric's last value, but is not on its curve.
                for name, value in call["values"].items():
                    yield Point(step, {name: value}, call["time"], name in self._on_curves)
            else:
                self._on_curves.update(call["values"])
                step += self._first_count if kind == "counted" else 0
                yield Point(step, call["values"], call["time"])
