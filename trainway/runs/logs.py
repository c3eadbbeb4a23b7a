"""Reading what a run and its ranks have printed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from trainway.runs.run import Run

# Trainway sets that flag for another reason, and users could do nothing about it.
FALSE_ALARM = "find_unused_parameters=True was specified in DDP constructor"
RANK_LOG = re.compile(r"(?:attempts|ranks)/(\d+)/(?:node-\d+/)?rank-(\d+)\.log")


class Line(NamedTuple):
    """One line of a log, with the process that printed it."""

    source: str
    text: str

    def __str__(self) -> str:
        return f"[{self.source}] {self.text}"


def _order(name: str) -> tuple[int, ...]:
    """Sort the launcher's log first, and then each attempt's ranks, so that the last lines are the newest."""
    match = RANK_LOG.fullmatch(name)
    return tuple(map(int, match.groups())) if match else ()


class Logs:
    """An incremental reader of the pipeline's log and the jobs' logs, or of one rank's."""

    def __init__(
        self, run: Run, rank: int | None = None, jobs: bool = True, since: int = 0
    ) -> None:
        self.run, self.rank, self.jobs = run, rank, jobs
        self._offsets = {"": since}  # by path; the pipeline's log has none

    def new_lines(self, finished: bool = False) -> Iterator[Line]:
        """Yield the lines since the last call.

        Unless the run is `finished`, a line without its end waits for the next call.
        """
        if self.rank is None and self.run.log.path.exists():
            content = self.run.log.path.read_bytes()[self._offsets.get("", 0) :]
            yield from self._take("", "pipeline", content, finished)
        if not self.jobs:
            return
        for job, entry in self.run.read().jobs.items():
            sizes = self.run.target.storage.sizes(entry.folder, r"\.log$")
            for name in sorted(sizes, key=_order):
                path, source = f"{entry.folder}/{name}", self._source(job, name)
                if source and sizes[name] > (offset := self._offsets.get(path, 0)):
                    yield from self._take(
                        path, source, self.run.target.storage.read(path, offset), finished
                    )

    def _source(self, job: str, name: str) -> str | None:
        job = job.partition("-")[0]
        if name == "runner.log" and self.rank is None:
            return f"{job} launcher"
        match = RANK_LOG.fullmatch(name)
        if not match or self.rank not in (None, int(match[2])):
            return None
        attempt = f" attempt {int(match[1])}" if int(match[1]) > 1 else ""
        return f"{job}{attempt} rank {match[2]}"

    def _take(self, key: str, source: str, content: bytes, finished: bool) -> Iterator[Line]:
        whole = content if finished else content[: max(map(content.rfind, (b"\n", b"\r"))) + 1]
        self._offsets[key] = self._offsets.get(key, 0) + len(whole)
        lines = (line.decode(errors="replace") for line in whole.splitlines())
        return (Line(source, line) for line in lines if FALSE_ALARM not in line)
