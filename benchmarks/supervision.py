"""What supervising a large job costs its shared file system. This is a simulation.

    python -m benchmarks.supervision [--ranks 64 512 2048]

The runner, the ranks' wrappers and the driver's reader are the real ones, at a cluster's pace, on a
local disk. But the wrappers are threads of this process, eight to a node, and their programs are
stand-ins that only write heartbeats. After a steady half minute, the last rank fails.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections import Counter
from pathlib import Path
from typing import IO, Any
from unittest import mock

from trainway.core.files import write_json
from trainway.runs.job_files import JobFiles
from trainway.runtime import heartbeat
from trainway.runtime.job import Job, Topology
from trainway.runtime.rank import Rank
from trainway.runtime.runner import Runner
from trainway.targets.remote import file_server

PER_NODE, STEADY_SECONDS, HANG_SECONDS = 8, 30, 600
OPERATIONS = {"open", "os.listdir", "os.scandir", "os.rename", "os.mkdir", "os.remove"}
COUNTS: Counter[str] = Counter()
PROGRAMS: dict[int, Program] = {}


def count(event: str, arguments: tuple[Any, ...]) -> None:
    if event in OPERATIONS and not str(arguments[0]).startswith("/proc"):
        COUNTS["operations"] += 1


def counting(function: Any) -> Any:
    """`stat` raises no audit event, and none says how long a listing is."""

    def counted(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        if function.__name__ == "stat":
            COUNTS["operations"] += 1
        elif function.__name__ == "listdir":
            COUNTS["entries"] += len(result)
        else:
            COUNTS["entries"] += sum(1 for _ in function(*arguments, **options))
            COUNTS["operations"] -= 1  # which that second listing has added
        return result

    return counted


class Program:
    """In place of a rank's process."""

    def __init__(self, rank: Rank) -> None:
        self.rank, self.pid, self.ended = rank, rank.place.rank + 1, threading.Event()
        self.returncode, self.beats, self.beaten = 0, 0, 0.0
        PROGRAMS[self.pid] = self

    def end(self, code: int) -> None:
        self.returncode = self.returncode or code
        self.ended.set()

    def wait(self, timeout: float) -> None:
        if time.monotonic() - self.beaten >= heartbeat.seconds_between(HANG_SECONDS):
            self.beats, self.beaten = self.beats + 1, time.monotonic()
            status = dict.fromkeys(("step", "progress", "collectives", "looks", "own"), self.beats)
            status |= {"host": "node", "ended": False, "waiting": False, "stack": []}
            write_json(self.rank.file("heartbeat.json"), status, durable=False)
        if not self.ended.wait(timeout):
            raise subprocess.TimeoutExpired("", timeout)


class LightRank(Rank):
    def __init__(self, attempt: Path, number: int, size: int) -> None:
        self.variables = {"RANK": number, "WORLD_SIZE": size, "LOCAL_RANK": number % PER_NODE}
        self.variables["LOCAL_WORLD_SIZE"] = PER_NODE
        super().__init__(attempt)

    def _launcher_variables(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.variables.items()}

    def environment(self) -> dict[str, str]:
        return {}

    def _signal_target(self, program: Any, number: int) -> int:
        return program.pid

    def _run_program(self, env: dict[str, str], log: IO[bytes]) -> int:
        for kind in ("stack.txt", "saver.json"):
            write_json(self.file(kind), 0, durable=False)
        self._wait(program := Program(self))
        self.report["time"] = time.time()
        return program.returncode


class Threads:
    """In place of the launcher."""

    def __init__(self, attempt: Path, size: int) -> None:
        self.threads = [
            threading.Thread(target=LightRank(attempt, number, size).run) for number in range(size)
        ]
        for thread in self.threads:
            thread.start()

    def poll(self) -> int | None:
        return None if any(thread.is_alive() for thread in self.threads) else 1

    def terminate(self) -> None:
        """The signals' files end them."""

    def wait(self, seconds: float) -> None:
        time.sleep(min(seconds, 0.1))


class LightRunner(Runner):
    def start_launcher(self, command: Any, attempt: Path) -> Any:
        return Threads(attempt, self.job.topology.ranks)


def simulate(folder: Path, size: int) -> str:
    PROGRAMS.clear()
    shape = Topology(size // PER_NODE, PER_NODE)
    job = Job(
        "a",
        "train",
        str(folder),
        "",
        "",
        [],
        shape,
        "srun",
        scheduler="slurm",
        hang_seconds=HANG_SECONDS,
    )
    (folder / "job.json").write_text(job.to_json())
    threading.Thread(target=LightRunner(folder).attempt, args=[1]).start()
    files = JobFiles(file_server, str(folder))
    while len(PROGRAMS) < size:
        time.sleep(0.5)
    time.sleep(job.poll_seconds)
    COUNTS.clear()
    started = time.monotonic()
    while time.monotonic() < started + STEADY_SECONDS:
        files.poll()
        time.sleep(1)
    rates = {name: total / (time.monotonic() - started) for name, total in COUNTS.items()}
    failed = time.monotonic()
    PROGRAMS[size].end(1)
    while not files.exits:
        files.poll()
        time.sleep(0.2)
    seconds = time.monotonic() - failed
    assert files.exits[1]["error"]["rank"] == size - 1
    COUNTS.clear()
    tracemalloc.start()
    JobFiles(file_server, str(folder)).poll()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        f"{size:,} ranks: {rates['operations']:,.0f} operations and {rates['entries']:,.0f} entries a "
        f"second; the rank is named in {seconds:.1f} s; a first poll of the driver lists "
        f"{COUNTS['entries']:,} entries, in {peak / 1000:,.0f} kB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 512, 2048])
    sizes = parser.parse_args().ranks
    sys.addaudithook(count)
    os.environ["TRAINWAY_JOB_ID"] = "1"
    harmless = dict.fromkeys(("adopt_orphans", "kill_descendants"), lambda: None)
    harmless |= {
        "out_of_memory_kills": lambda: 0,
        "send": lambda pid, number: PROGRAMS[pid].end(-number),
    }
    with (
        mock.patch.multiple("trainway.runtime.processes", **harmless),
        mock.patch.multiple(
            os, **{n: counting(getattr(os, n)) for n in ("stat", "listdir", "scandir")}
        ),
        mock.patch("signal.signal"),
    ):
        for size in sizes:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                print(simulate(Path(folder), size), flush=True)


if __name__ == "__main__":
    main()
