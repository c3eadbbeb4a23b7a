"""When a script wrote its files, and which of them an interrupted attempt left behind."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from trainway.runs.run import Run
from trainway.runtime.capture.folders import WRITTEN

# What libraries call the folder or file that they make anew at each start.
PER_START = re.compile(
    r"\d{4}-?\d\d-?\d\d|\d\d[-:.]\d\d[-:.]\d\d|\d{9}|[0-9a-f]{8}|^tmp\w{6}|"
    r"^(version|exp|run|train|trial|attempt)[-_]?\d+$"
)


@dataclass(frozen=True)
class FileTimes:
    """Modification times by path, of the finished attempt's files and of those from before it."""

    finished: dict[str, float] = field(default_factory=dict)
    earlier: dict[str, float] = field(default_factory=dict)

    def of(self, path: str) -> float:
        """Return a file's time, or 0 if it is not known."""
        return self.finished.get(path) or self.earlier.get(path, 0)


def file_times(run: Run, job_folder: str) -> FileTimes:
    """Read what the job's last attempt noted. A job of an earlier release has noted nothing."""
    storage, attempts = run.target.storage, f"{job_folder}/attempts"
    if not (names := storage.sizes(attempts, rf"/{re.escape(WRITTEN)}$")):
        return FileTimes()
    try:
        noted = json.loads(storage.read(f"{attempts}/{max(names)}"))
    except ValueError:
        return FileTimes()
    return FileTimes(
        *(
            {f"{job_folder}/{name}": time for name, time in noted[key].items()}
            for key in ("finished", "earlier")
        )
    )


def without_superseded(place: str, names: list[str], times: FileTimes) -> list[str]:
    """Drop what an interrupted attempt left in a folder of its own, like Hydra's `outputs/DATE/TIME`.

    That takes a folder of the finished attempt beside it. Folders like `fold0` and `fold1` stay.
    """
    fresh = [name.split("/") for name in names if f"{place}/{name}" in times.finished]

    def is_superseded(name: str) -> bool:
        parts = name.split("/")
        for depth, part in enumerate(parts):
            beside = {one[depth] for one in fresh if one[:depth] == parts[:depth] and one[depth:]}
            if part not in beside:
                return any(PER_START.search(other) and _are_alike(part, other) for other in beside)
        return False

    return [n for n in names if not (f"{place}/{n}" in times.earlier and is_superseded(n))]


def _are_alike(earlier: str, later: str) -> bool:
    """Tell whether two names differ only in their numbers or random parts, like `exp` and `exp2`."""
    return len({re.sub(r"^tmp\w+|[0-9a-f]{8,}|\d+", "", name) for name in (earlier, later)}) == 1
