"""Time and peak memory of `trainway data register`, on a source and on one ten times as large.

    python -m benchmarks.registration FOLDER
    python -m benchmarks.registration TABLE.csv --label COLUMN

The larger set has each image ten times, with different bytes after its end, so that every file
is decoded and stored. A larger table has each row ten times, with a column that tells them apart.
Memory is the largest sum of the proportional set sizes of the command and its
workers, which leaves out the page cache.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

TRAINWAY = Path(sys.executable).with_name("trainway")


class Watched(NamedTuple):
    seconds: float
    megabytes: int
    output: bytes


def run_watched(argv: Sequence[object], env: Mapping[str, str]) -> Watched:
    """Run a command, and measure its time and the peak memory of all its processes."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen(list(map(str, argv)), stdout=out, env=os.environ | dict(env))
        while True:
            try:
                status = process.wait(0.25)
                break
            except subprocess.TimeoutExpired:
                with suppress(psutil.Error):
                    family = [own := psutil.Process(process.pid), *own.children(recursive=True)]
                    peak = max(peak, sum(one.memory_full_info().pss for one in family))
        seconds = time.perf_counter() - started
        if status:
            sys.exit(status)
        out.seek(0)
        return Watched(seconds, peak // 10**6, out.read())


def register(folder: Path, home: Path, label: str | None) -> dict[str, float]:
    argv = [TRAINWAY, "data", "register", folder, "--name", "data", "--json"]
    argv += ["--label", label] if label else []
    seconds, megabytes, output = run_watched(argv, {"TRAINWAY_HOME": str(home)})
    samples = sum(json.loads(output)["splits"].values())
    return {
        "samples": samples,
        "seconds": round(seconds, 2),
        "per_second": round(samples / seconds),
        "megabytes": megabytes,
    }


def enlarge(folder: Path, into: Path, times: int) -> Path:
    if folder.is_file():
        header, *rows = folder.read_text().splitlines()
        copies = (f"{row},{copy}\n" for copy in range(times) for row in rows)
        into.with_suffix(".csv").write_text(f"{header},copy\n{''.join(copies)}")
        return into.with_suffix(".csv")
    for path in (path for path in folder.glob("*/*/*") if path.is_file()):
        (parent := into / path.parent.relative_to(folder)).mkdir(parents=True, exist_ok=True)
        content = path.read_bytes()
        for copy in range(times):
            (parent / f"{copy}-{path.name}").write_bytes(content + bytes([copy]))
    return into


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with SPLIT/CLASS/IMAGE; or a CSV file")
    parser.add_argument("--label", help="a table's column to predict")
    arguments = parser.parse_args()
    folder = arguments.folder
    with tempfile.TemporaryDirectory() as name:
        scratch, results = Path(name), {}
        for times in (1, 10):
            source = folder if times == 1 else enlarge(folder, scratch / "large", times)
            os.sync()
            for turn in ("first", "again"):
                results[f"{times}x {turn}"] = register(
                    source, scratch / f"home-{times}", arguments.label
                )
                print(f"{times}x {turn}", results[f"{times}x {turn}"], flush=True)
    for key in ("seconds", "megabytes"):
        print(
            f"Ten times the data: {results['10x first'][key] / results['1x first'][key]:.2f} times the {key}"
        )
    for size in ("1x", "10x"):
        share = results[f"{size} again"]["seconds"] / results[f"{size} first"]["seconds"]
        print(f"Unchanged data at {size}: {share:.3f} of the first time")


if __name__ == "__main__":
    main()
