"""Each node's sign of life, by which a runner notices that one has gone.

A scheduler misses a node that restarts quickly, and ranks miss one that they have not yet met.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from trainway.runtime import processes, rank_files
from trainway.runtime.job import Job
from trainway.runtime.shared_files import names_in

FILE = "node.txt"
BEATS_PER_TIMEOUT = 8
STARTING_TIMEOUTS = 5  # by which a node may start later than the first, as when it pulls an image


def start(job: Job, attempt: Path, node: int) -> None:
    """Fork a process that writes this node's heartbeat for as long as its parent lives."""
    timeout, parent = job.options.get("heartbeat_seconds"), os.getpid()
    if not (timeout and job.topology.nodes > 1) or os.fork():
        return
    try:
        os.closerange(0, 1024)  # A launcher waits for its pipes and sockets to close.
        if die_with_parent := processes.dies_with_parent():
            die_with_parent()
        name = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        for beat in count():
            if os.getppid() != parent:
                break
            with suppress(OSError):
                (rank_files.node_folder(attempt, node) / FILE).write_text(f"{name} {beat}")
            time.sleep(timeout / BEATS_PER_TIMEOUT)
    finally:
        os._exit(0)


class NodeWatch:
    """Reads the nodes' heartbeats. Silence is counted in looks, so a stalled runner blames nobody."""

    def __init__(
        self, job: Job, attempt: Path, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.seconds = job.options.get("heartbeat_seconds", 0)
        nodes = range(job.topology.nodes if self.seconds else 0)
        self.folders = [rank_files.node_folder(attempt, node) for node in nodes]
        self.clock, self.looked_at = clock, clock()
        self.beats: dict[Path, tuple[str, int]] = {}  # the last one, and the looks since
        self.looks = 0  # since the first node began

    def silent_nodes(self) -> list[str]:
        """Name the nodes that never began, or that fell silent before any of their ranks had ended."""
        if self.clock() - self.looked_at < self.seconds / BEATS_PER_TIMEOUT:
            return []
        for folder in self.folders:
            with suppress(OSError):
                if folder in self.beats or FILE in names_in(folder):
                    last, looks = self.beats.get(folder, ("", 0))
                    beat = (folder / FILE).read_text() or last
                    self.beats[folder] = beat, looks + 1 if beat == last else 0
        self.looked_at = self.clock()
        self.looks += bool(self.beats)
        absent = [n for n, folder in enumerate(self.folders) if folder not in self.beats]
        if absent and self.looks > STARTING_TIMEOUTS * BEATS_PER_TIMEOUT:
            return [f"its node of rank {node}" for node in absent]
        return [
            beat.partition(" ")[0]
            for folder, (beat, looks) in self.beats.items()
            if looks >= BEATS_PER_TIMEOUT and not any(folder.glob("rank-*.exit.json"))
        ]
