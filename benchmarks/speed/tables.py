"""Tables, beside a plain script of pandas and scikit-learn: a long one, a very long one and a wide one."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.registration import run_watched
from benchmarks.speed.measuring import BIN, ROOT, Bench, Row, run

BASELINE = ROOT.parent / "shared/baselines/table_baseline.py"
MILLION = 1_000_000


def _make(bench: Bench, rows: int, columns: int) -> Path:
    """Write a table and a spec for it, and return the spec."""
    if not (spec := bench.scratch / f"table-{rows}.yaml").exists():
        run(sys.executable, BASELINE, "make", rows, columns, table := spec.with_suffix(".csv"))
        data = {"source": str(table), "label": "y"}
        spec.write_text(json.dumps({"name": "table", "recipe": "tabular", "data": data}))
    return spec


def _fresh_home(bench: Bench) -> dict[str, str]:
    """Make a home whose databases exist, and which has seen no table."""
    shutil.rmtree(home := bench.scratch / "tables", ignore_errors=True)
    run(BIN / "trainway", "train", "digits", env=(env := {"TRAINWAY_HOME": str(home)}))
    return env


def _predict(spec: Path) -> list[object]:
    table, output = spec.with_suffix(".csv"), spec.with_suffix(".parquet")
    return [BIN / "trainway", "predict", "table", table, "--output", output]


def long_table(bench: Bench) -> Iterator[Row]:
    spec, notes = _make(bench, MILLION, 20), {}

    def trainway() -> float:
        env = _fresh_home(bench)
        trained, printed = run(BIN / "trainway", "train", spec, "--json", env=env)
        predicted = run(*_predict(spec), env=env)[0]
        accuracy = json.loads(printed)["metrics"]["accuracy"]
        notes["ours"] = f"train {trained:.0f} s, predict {predicted:.0f} s, accuracy {accuracy:.4f}"
        return trained + predicted

    def script() -> float:
        seconds, printed = run(sys.executable, BASELINE, "run", spec.with_suffix(".csv"))
        notes["theirs"] = f"the script's accuracy {json.loads(printed)['accuracy']:.4f}"
        return seconds

    ours, theirs = bench.in_turns(trainway=trainway, script=script).values()
    measure = "Register, train and predict a million rows, s"
    yield Row(measure, ours, theirs, at_most=2.5, note="; ".join(notes.values()))


def very_long_table(bench: Bench) -> Iterator[Row]:
    """Ten million rows, beside one million."""
    env, specs = _fresh_home(bench), [_make(bench, rows, 20) for rows in (10 * MILLION, MILLION)]
    run(BIN / "trainway", "train", _make(bench, 10_000, 20), env=env)
    register = [BIN / "trainway", "data", "register", "--label=y"]
    commands = {
        "Register": [[*register, one.with_suffix(".csv"), "--name", one.stem] for one in specs],
        "Predict": list(map(_predict, specs)),
    }
    for name, both in commands.items():
        large, small = (run_watched(argv, env) for argv in both)
        yield Row(f"{name} ten times the rows, s", [large.seconds], [small.seconds], at_most=11)
        yield Row(f"{name} ten million rows, MB", [large.megabytes], [2000], at_most=1)


def wide_table(bench: Bench) -> Iterator[Row]:
    spec = _make(bench, 1000, 5000)  # of which 200 rows are held out
    printed = run(BIN / "trainway", "train", spec, "--json", env=_fresh_home(bench))[1]
    stages = {name: one["seconds"] for name, one in json.loads(printed)["stages"].items()}
    note = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in stages.items())
    yield Row(
        "Evaluate 200 rows of 5,000 columns, s", [stages["evaluation"]], [60], at_most=1, note=note
    )
