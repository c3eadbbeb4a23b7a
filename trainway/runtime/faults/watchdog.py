"""Reading the ranks' heartbeats, to find a hung rank or a straggler.

It compares heartbeats with earlier ones and never reads a time in them, since nodes' clocks differ.
"""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainway.core.files import read_json, write_json
from trainway.runtime import heartbeat, rank_files
from trainway.runtime.records import RankHeartbeat

# A straggler is a rank that, in several windows in a row, computes for a much larger share of the
# stack samples than the median rank, which spends that time waiting for it.
WINDOW_SAMPLES, WINDOW_STEPS, STRAGGLER_WINDOWS = 60, 3, 3
STRAGGLER_FACTOR, STRAGGLER_MARGIN = 1.3, 0.15
MAX_WARNINGS = 16


class Watchdog:
    """Detects a hang after `limit` seconds without progress, and warns about stragglers."""

    def __init__(
        self, attempt: Path, ranks: int, limit: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.attempt, self.ranks, self.limit, self.clock = attempt, ranks, limit, clock
        self.folders: list[Path] = []
        self.warnings = 0
        self.heartbeats: dict[int, RankHeartbeat] = {}
        self.heard_at: dict[int, float] = {}
        self.progressed_at = self.read_at = clock()
        self.window: dict[int, RankHeartbeat] = {}
        self.slow_windows: dict[int, int] = {}

    def hung(self) -> RankHeartbeat | None:
        """Return the last heartbeat of the rank that holds up the job, once the limit has passed."""
        now = self.clock()
        if now - self.read_at < heartbeat.seconds_between(self.limit):
            return None
        if now - self.read_at > self.limit / 2:  # this process slept too, as on a closed laptop
            self.progressed_at = now
            self.heard_at = dict.fromkeys(self.heard_at, now)
        self._read(now)
        live = {rank: status for rank, status in self.heartbeats.items() if not status["ended"]}
        if not live:
            self.progressed_at = now
        self._find_stragglers(live)
        longest_silence = max((now - self.heard_at[rank] for rank in live), default=0)
        if max(now - self.progressed_at, longest_silence) < self.limit:
            return None

        def suspects_first(rank: int) -> tuple[bool, int, bool]:
            """Sort silent ranks first, then those with the fewest collectives, then those not waiting."""
            beating = now - self.heard_at[rank] < self.limit / 2
            return beating, live[rank]["collectives"], live[rank]["waiting"]

        return live[min(live, key=suspects_first)]

    def _read(self, now: float) -> None:
        self.read_at = now
        self.folders = self.folders or rank_files.folders(self.attempt)
        for folder in self.folders:
            names = set(os.listdir(folder))
            for name in names:
                if name.endswith(".heartbeat.json") and name.startswith("rank-"):
                    self._take(folder / name, name.replace("heartbeat", "exit") in names, now)
                elif name.endswith(".busy"):
                    self.progressed_at = self.heard_at[rank_files.rank_of(name)] = now

    def _take(self, file: Path, has_exited: bool, now: float) -> None:
        if (rank := rank_files.rank_of(file.name)) >= self.ranks:  # one that a script has started
            return
        with suppress(OSError, ValueError):
            status: RankHeartbeat = read_json(file) | {"rank": rank, "folder": file.parent}
            before = self.heartbeats.get(rank)
            status["ended"] |= has_exited
            if not before or status["looks"] != before["looks"]:
                self.heard_at[rank] = now
            if not before or status["progress"] != before["progress"]:
                self.progressed_at = now
            self.heartbeats[rank] = status

    def _find_stragglers(self, live: dict[int, RankHeartbeat]) -> None:
        if len(live) < max(2, self.ranks) or any(s["step"] is None for s in live.values()):
            return
        self.window = self.window or live
        pairs = [(self.window[rank], live[rank]) for rank in range(self.ranks)]
        samples = [new["looks"] - old["looks"] for old, new in pairs]
        computing = [new["own"] - old["own"] for old, new in pairs]
        steps = [(new["step"] or 0) - (old["step"] or 0) for old, new in pairs]
        if min(samples) < WINDOW_SAMPLES or min(steps) < WINDOW_STEPS:
            return
        self.window = live
        shares = [part / whole for part, whole in zip(computing, samples, strict=True)]
        usual = statistics.median_low(shares)
        for rank, share in enumerate(shares):
            slow = share > usual * STRAGGLER_FACTOR + STRAGGLER_MARGIN
            self.slow_windows[rank] = self.slow_windows.get(rank, 0) + 1 if slow else 0
            if self.slow_windows[rank] == STRAGGLER_WINDOWS and self.warnings < MAX_WARNINGS:
                self.warnings += 1
                text = (
                    f"Rank {rank} on {live[rank]['host']} is steadily slower than the others, "
                    "which wait for this straggler. Check that node's load, disk and devices."
                )
                write_json(self.attempt / f"warning-{rank}.json", {"text": text}, durable=False)
