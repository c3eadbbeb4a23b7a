"""A heartbeat for a script that writes none itself, from what Linux counts of its processes.

The script makes progress while it prints, writes or reads files, or uses the processor.
"""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainway.core.files import write_json
from trainway.runtime import heartbeat, processes
from trainway.runtime.job import Job
from trainway.runtime.records import Heartbeat

# What idle threads stay below, such as those of a data loader, a progress bar or NCCL.
IDLE_CORES, IDLE_BYTES_READ = 0.03, 64 * 2**10
MAX_WINDOW_SECONDS = 10
BYSTANDERS = ("wandb-",)  # These write their own logs, whatever the script does.


class Counters(NamedTuple):
    """What a script's processes have done so far."""

    cpu_seconds: float = 0
    bytes_read: int = 0
    bytes_written: int = 0


def _count_all() -> Counters | None:
    """Add up the counters of this process's descendants, or return None where one cannot be read."""
    ticks = read = written = 0
    for pid in processes.descendants():
        try:
            name, _, rest = (
                Path(f"/proc/{pid}/stat").read_bytes().partition(b"(")[2].rpartition(b")")
            )
            if name.decode(errors="replace").startswith(BYSTANDERS) or rest.split()[0] == b"Z":
                continue
            io = Path(f"/proc/{pid}/io").read_text().split()
        except OSError:
            return None
        ticks += sum(map(int, rest.split()[11:15]))
        read, written = read + int(io[1]), written + int(io[3])
    return Counters(ticks / os.sysconf("SC_CLK_TCK"), read, written)


class ActivityWatch:
    """Writes a rank's heartbeat until its program begins to, as `trainway.setup` does."""

    def __init__(self, job: Job, folder: Path, rank: int) -> None:
        is_script = "rank_variables" in job.options
        self.limit = job.hang_seconds if is_script else None
        self.file = folder / f"rank-{rank}.heartbeat.json"
        self.sign_of_its_own = folder / f"rank-{rank}.stack.txt"
        self.written_at = self.counted_at = time.monotonic()
        self.counters: Counters | None = Counters()
        self.looks = self.active_at_look = 0

    def report(self) -> None:
        """Write the next heartbeat, if one is due."""
        now = time.monotonic()
        if not self.limit or now - self.written_at < heartbeat.seconds_between(self.limit):
            return
        if self.sign_of_its_own.name in os.listdir(self.file.parent):
            self.limit = None
            return
        self.written_at, self.looks = now, self.looks + 1
        if (seconds := now - self.counted_at) >= min(self.limit / 4, MAX_WINDOW_SECONDS):
            before, self.counters, self.counted_at = self.counters, _count_all(), now
            if not (before and self.counters) or _is_active(before, self.counters, seconds):
                self.active_at_look = self.looks
        status: Heartbeat = {
            "host": socket.gethostname(),
            "step": None,
            "ended": False,
            "progress": self.active_at_look,
            "collectives": self.active_at_look,  # so the rank that fell idle first is blamed
            "looks": self.looks,
            "own": 0,
            "waiting": False,
            "stack": [],
        }
        with suppress(OSError):
            write_json(self.file, status, durable=False)


def _is_active(before: Counters, after: Counters, seconds: float) -> bool:
    return (
        after.bytes_written != before.bytes_written
        or abs(after.bytes_read - before.bytes_read) > IDLE_BYTES_READ
        or abs(after.cpu_seconds - before.cpu_seconds) > IDLE_CORES * seconds
    )
