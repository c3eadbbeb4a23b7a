"""Measures Trainway beside its baselines, in turns and on the same cores. It takes about three hours."""

from __future__ import annotations

import argparse
import json
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from app.cli.output import Output
from benchmarks.speed.measuring import Bench, Row, run
from trainway.core.parallel import usable_cores
from trainway.core.privacy import turn_telemetry_off

SHARED = Path(__file__).parents[3] / "shared"
BASELINE = Path(__file__).parents[1] / "baselines/imagenette_baseline.py"
# Imported when they are run, so that a GPU's need no browser.
PARTS = {
    "augmentation": "training:augmentation",
    "loading": "loading:workers",
    "throughput": "training:throughput",
    "precision": "training:precision",
    "ranks": "training:ranks",
    "layouts": "training:layouts",
    "memory": "training:memory",
    "sharding": "sharding:rank_memory",
    "overhead": "start_up:overhead",
    "prediction": "start_up:one_prediction",
    "trials": "start_up:trials",
    "commands": "start_up:commands",
    "accuracy": "training:time_to_accuracy",
    "leaderboard": "training:leaderboard",
    "annotated": "annotated:against_a_plain_script",
    "table": "tables:long_table",
    "large-table": "tables:very_long_table",
    "wide-table": "tables:wide_table",
    "serving": "serving:speed",
    "soak": "serving:soak",
    "pages": "web:pages",
    "watching": "web:watching",
    "web-memory": "web:memory",
}
ON_A_GPU = {"gpu": "gpu:speed", "gpu-accuracy": "gpu:time_to_accuracy"}


def main() -> int:
    parser = argparse.ArgumentParser("make bench ARGS=...", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS | ON_A_GPU, default=list(PARTS))
    parser.add_argument(
        "--repeats", type=int, default=3, help="turns for each; for accuracy, seeds"
    )
    parser.add_argument("--data", type=Path, default=SHARED / "data/imagenette2-160.tgz")
    parser.add_argument("--baseline", type=Path, default=BASELINE)
    parser.add_argument("--workers", type=int, help="the baseline's best, if it is known")
    parser.add_argument("--serving-home", type=Path, help="keeps the served model for a next time")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    for name in ("data", "baseline"):
        if not (path := getattr(arguments, name)).exists():
            parser.error(f"{path} does not exist. Give it with --{name}.")
    turn_telemetry_off()
    for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            Path(scratch),
            arguments.data.absolute(),
            arguments.baseline.absolute(),
            arguments.repeats,
            arguments.workers,
            arguments.serving_home,
        )
        for name in arguments.only:
            for row in resolve_name(f"benchmarks.speed.{(PARTS | ON_A_GPU)[name]}")(bench):
                print(json.dumps(row.summary()), file=sys.stderr, flush=True)
                rows.append(row)
        machine = {"cores": usable_cores(), "device": bench.device, "system": platform.platform()}
        if bench.device == "cuda":
            machine["gpu"] = run("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")[
                1
            ].strip()
            print(machine["gpu"], file=sys.stderr)
    report = {
        "machine": machine | {"torch": version("torch")},
        "rows": [row.summary() for row in rows],
    }
    output, columns = (
        Output(sys.stdout, arguments.json),
        ["Measure", "Trainway", "Baseline", "Ratio", "Target", "Note"],
    )
    output.result(report, lambda: output.table(columns, [row.cells() for row in rows]))
    return int(any(row.is_met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
