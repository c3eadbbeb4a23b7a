"""A node's use of CPUs, memory and GPUs, as events. One rank on each node writes them."""

from __future__ import annotations

import json
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

MIN_SECONDS, MAX_SECONDS = 2, 60  # between samples; a twentieth of the time so far
GPU_QUERY = "--query-gpu=index,utilization.gpu,memory.used", "--format=csv,noheader,nounits"


def start(attempt: Path, node: int, gpus: bool, origin: float) -> None:
    """Start the thread that samples this node. It does nothing without `/proc`."""
    if Path("/proc/stat").exists():
        threading.Thread(target=_sample, args=(attempt, node, gpus, origin), daemon=True).start()


def _ticks() -> tuple[int, int]:
    """Return the CPUs' idle ticks and their total ticks."""
    ticks = [int(n) for n in Path("/proc/stat").read_text().partition("\n")[0].split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def _memory_megabytes() -> float:
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return (int(sizes["MemTotal:"]) - int(sizes["MemAvailable:"])) / 1024


def gpu_values(printed: str) -> dict[str, float]:
    """Parse the output of `nvidia-smi` into metrics."""
    values = {}
    for index, *numbers in (line.split(", ") for line in printed.splitlines()):
        for name, number in zip(("percent", "memory_megabytes"), numbers):  # noqa: B905 (Python 3.9)
            if number.isdecimal():  # or else it is `[N/A]`
                values[f"gpu{index}_{name}"] = float(number)
    return values


def _sample(attempt: Path, node: int, gpus: bool, origin: float) -> None:
    """Write usage events until the process ends.

    A sample's step is its second since `origin`, so that the curves go on across attempts.
    """
    started, before = time.time(), _ticks()
    with suppress(OSError), (attempt / f"usage-{node}.jsonl").open("w", buffering=1) as file:
        while True:
            time.sleep(min(max((time.time() - started) / 20, MIN_SECONDS), MAX_SECONDS))
            idle, total = _ticks()
            now = time.time()
            values = {"cpu_percent": 100 * (1 - (idle - before[0]) / max(1, total - before[1]))}
            values["memory_megabytes"] = _memory_megabytes()
            before = idle, total
            with suppress(OSError, subprocess.SubprocessError):
                if gpus:
                    query = ["nvidia-smi", *GPU_QUERY]
                    values.update(gpu_values(subprocess.check_output(query, text=True, timeout=30)))
            named = {f"system/node{node}/{name}": value for name, value in values.items()}
            step = max(0, int(now - origin))
            event = {"kind": "usage", "time": now, "step": step, "values": named}
            file.write(json.dumps(event) + "\n")
