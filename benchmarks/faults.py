"""The fault campaign: python -m benchmarks.faults [--runs 50] [--mnist FOLDER]

Each run gets one SIGKILL, and must still end as an undisturbed one does.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import recovery
from tests.support import faults
from tests.support.processes import cli, processes_of, servers_up, start_cli, wait_for
from tests.support.training import difference, last_state
from trainway.core.home import Home
from trainway.runs.record import STAGES
from trainway.runs.run import Run
from trainway.runtime import checkpoint_files

SETTINGS = (
    "model.args={dropout: 0.3}",
    "train.augment={color: 0.2}",
    "train.early_stopping.patience=99",
    "train.epochs=5",
    "compute.processes_per_node=2",
    "train.checkpoint_steps=15",
    "gate.min=null",
)
VICTIMS = ("rank 0", "rank 1", "launcher", "flow")


def start(home: Home) -> Run:
    words = [word for setting in SETTINGS for word in ("--set", setting)]
    return Run(home, cli("train", "digits", *words, "--detach", home=home.root)["run_id"])


def settled(run: Run) -> str:
    wait_for(lambda: run.current().status not in ("pending", "running"), 600)
    wait_for(lambda: not run.lock.is_held())
    return run.current().status


def find(run: Run, victim: str) -> psutil.Process | None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(run.folder)):
                is_flow = "flows.drive" in process.cmdline()
                if ("flow" if is_flow else faults.role_of(process)) == victim:
                    return process
    return None


def unfinished_saves(run: Run) -> list[Path]:
    begun = (run.folder / "train" / checkpoint_files.FOLDER).glob("*")
    return [folder for folder in begun if not (folder / checkpoint_files.MARKER).exists()]


def strike(run: Run, moment: str, victim: str, delay: float) -> dict[str, Any] | None:
    """Kill the victim, unless the moment passes before it can be found."""

    def over() -> bool:
        return run.read().stages[moment if moment in STAGES else "training"].seconds is not None

    if moment in STAGES:
        while run.read().stages[moment].state == "pending":
            time.sleep(0.002)
    else:
        wait_for(lambda: faults.step_saved(run) or over())
    time.sleep(delay)
    while not (process := find(run, victim)) and not over():
        time.sleep(0.02)
    while moment == "save" and not (saving := writing(run)) and not over():
        time.sleep(0.002)
    step, stages = faults.step_saved(run), run.read().stages
    stage = next((name for name in STAGES if stages[name].state != "succeeded"), None)
    if not process or not stage:
        return None
    try:
        process.kill()
    except psutil.NoSuchProcess:
        return None
    # It counts as during a save only if that save was never finished.
    time.sleep(0.5)
    cut_short = moment == "save" and victim != "flow" and saving in unfinished_saves(run)
    return {"victim": victim, "stage": stage, "saved_step": step, "during_save": cut_short}


def writing(run: Run) -> Path | None:
    newer = (
        f
        for f in unfinished_saves(run)
        if checkpoint_files.parse_names([f.name])[0].step > faults.step_saved(run)
    )
    return next(newer, None)


def trial(home: Home, calm: Run, seed: int) -> dict[str, Any]:
    chance, seconds = (
        random.Random(seed),
        {k: v.seconds or 0 for k, v in calm.read().stages.items()},
    )
    moment = ["save", "checkpoint", STAGES[seed // 5 % 6], "checkpoint", STAGES[seed // 5 % 3 + 3]][
        seed % 5
    ]
    has_ranks = moment not in ("dataset", "environment", "compute", "registration")
    victim = chance.choice(VICTIMS[: 2 if moment == "save" else 4]) if has_ranks else "flow"
    span = seconds.get(moment, calm.read().seconds["training"] * 0.6)
    while not (blow := strike(run := start(home), moment, victim, chance.uniform(0, span))):
        settled(run)  # it ended first, and does not count
        span /= 2
    if victim == "flow":
        wait_for(lambda: run.current().status != "running")
        start_cli("resume", run.id, home=home.root).communicate()
    settled(run)
    result = {"seed": seed, **blow, "problems": problems(run, calm, blow)}
    print(json.dumps(result), file=sys.stderr, flush=True)
    return result


def problems(run: Run, calm: Run, blow: dict[str, Any]) -> list[str]:
    record, expected = run.read(), calm.read()
    if not record.model or not expected.model:
        return [f"{record.status}: {record.error}"]
    restarts = record.attempts[1:]
    checks = {
        "other weights": record.model.weights_sha256 == expected.model.weights_sha256,
        "other last state": not difference(last_state(run), last_state(calm)),
        "another curve": faults.curve(run) == faults.curve(calm),
        "went too far back": all(a.resumed_from_step >= blow["saved_step"] for a in restarts),
        "submitted twice": len({attempt.job_id for attempt in record.attempts}) == 1,
        "not one run and version": faults.counts(run) == (["FINISHED"], 1),
        "stray processes": not processes_of(run.folder),
    }
    return [name for name, passed in checks.items() if not passed]


def campaign(home: Home, runs: int, at_once: int) -> dict[str, Any]:
    settled(calm := start(home))
    with ThreadPoolExecutor(at_once) as pool:
        results = list(pool.map(partial(trial, home, calm), range(runs)))
    return {
        "runs": len(results),
        "as_undisturbed": sum(not result["problems"] for result in results),
        "after_a_checkpoint": sum(
            bool(r["saved_step"]) and r["stage"] == "training" for r in results
        ),
        "during_a_save": sum(result["during_save"] for result in results),
        "victims": Counter(result["victim"].split()[0] for result in results),
        "stages": Counter(result["stage"] for result in results),
        "failures": [result for result in results if result["problems"]],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--at-once", type=int, default=2, help="runs side by side")
    parser.add_argument("--timings", type=int, default=5, help="repeats; they need idle cores")
    parser.add_argument("--mnist", help="MNIST's folder, to time its checkpoints too")
    arguments, report = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        home = Home.open(Path(folder, "home"))
        os.environ["TRAINWAY_HOME"] = str(home.root)
        if arguments.timings:
            report |= recovery.measure(home, arguments.timings, arguments.mnist)
        if arguments.runs:
            with servers_up(home.root):
                report |= campaign(home, arguments.runs, arguments.at_once)
    print(json.dumps(report, indent=1))
    return bool(report.get("failures"))


if __name__ == "__main__":
    sys.exit(main())
