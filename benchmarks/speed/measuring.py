"""Taking turns, and what is kept of them."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trainway.targets.local import this_machine

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
BATCH = 64
RELEASES = {"0.1.0": "60658ce", "0.2.0": "8370dd2"}


@dataclass
class Row:
    measure: str
    ours: list[float]
    theirs: list[float] = field(default_factory=list)
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""
    counts: bool = True  # False if the comparison's premise has failed
    middle: Callable[[list[float]], float] = statistics.median

    @property
    def ratio(self) -> float | None:
        return self.middle(self.ours) / self.middle(self.theirs) if self.theirs else None

    @property
    def is_met(self) -> bool | None:
        if self.ratio is None or not (self.at_least or self.at_most):
            return None
        return self.counts and (self.at_least or 0) <= self.ratio <= (self.at_most or self.ratio)

    def summary(self) -> dict[str, Any]:
        sides = {"trainway": self.ours, "baseline": self.theirs}
        return {
            "measure": self.measure,
            **{
                name: own and {self.middle.__name__: self.middle(own), "all": own}
                for name, own in sides.items()
            },
            **{
                key: getattr(self, key)
                for key in ("ratio", "at_least", "at_most", "is_met", "note")
            },
        }

    def cells(self) -> list[object]:
        spreads = (
            f"{self.middle(own):.4g} ({min(own):.4g} to {max(own):.4g})" if own else None
            for own in (self.ours, self.theirs)
        )
        target = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}"
        verdict = None if self.is_met is None else f"{target}: {'met' if self.is_met else 'MISSED'}"
        return [self.measure, *spreads, self.ratio and f"{self.ratio:.2f}", verdict, self.note]


def run(*argv: object, env: Mapping[str, str] | None = None) -> tuple[float, str]:
    """Its seconds, and its standard output. A model that misses its gate has still been trained."""
    started = time.perf_counter()
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | dict(env or {})
    done = subprocess.run(
        [*map(str, argv)], env=variables, cwd=ROOT, capture_output=True, text=True
    )
    if done.returncode not in (0, 3):
        sys.exit(f"{argv} failed:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}")
    return time.perf_counter() - started, done.stdout


def program(name: str, *arguments: object) -> float:
    """The number that one of the programs beside this file prints last."""
    return float(run(sys.executable, "-m", f"benchmarks.speed.{name}", *arguments)[1].split()[-1])


def history_of(home: Path, found: dict[str, Any]) -> list[dict[str, Any]]:
    (file,) = (home / "runs" / found["run_id"]).glob("train/attempts/*/history/history.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


@dataclass
class Bench:
    scratch: Path
    data: Path
    baseline: Path
    repeats: int
    workers: int | None = None  # the baseline's best number of loader workers
    serving_home: Path | None = None  # which keeps the served model between calls

    def in_turns(self, **sides: Callable[[], float]) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {name: [] for name in sides}
        for turn in range(self.repeats):
            for name in list(sides)[:: -1 if turn % 2 else 1]:  # so that a drift favours no side
                found[name].append(sides[name]())
                print(f"{name}: {found[name][-1]:.4g}", file=sys.stderr, flush=True)
        return found

    @cached_property
    def device(self) -> str:
        return this_machine("auto", sys.executable).device

    @cached_property
    def epoch(self) -> int:
        """The images in the epochs that speeds are taken from."""
        return (20 if self.device == "cpu" else 147) * BATCH

    @cached_property
    def images(self) -> Path:
        if self.data.is_dir():
            return self.data
        (self.scratch / "unpacked").mkdir()
        run("tar", "xf", self.data, "-C", self.scratch / "unpacked")
        return next((self.scratch / "unpacked").glob("*/train")).parent

    def some(self, count: int) -> Path:
        """That many training images, spread evenly, and one batch to score."""
        if not (folder := self.scratch / f"some-{count}").exists():
            chosen = []
            for split, wanted in (("train", count), ("val", BATCH)):
                files = sorted(self.images.glob(f"{split}/*/*"))
                chosen += [files[number * len(files) // wanted] for number in range(wanted)]
            for file in chosen:
                (copy := folder / file.relative_to(self.images)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(file, copy)
        return folder

    @cached_property
    def warm_home(self) -> Path:
        """Its databases exist and the models' names are listed. It has seen none of the images."""
        env = {"TRAINWAY_HOME": str(home := self.scratch / "warm")}
        run(BIN / "trainway", "train", "digits", env=env)
        run(BIN / "trainway", "train", "digits", "--set=model.name=resnet18", "--dry-run", env=env)
        return home

    def code_of(self, release: str) -> Path:
        if not (old := self.scratch / f"release-{release}").exists():
            run("git", "clone", "--quiet", "--no-checkout", ROOT, old)
            run("git", "-C", old, "checkout", "--quiet", RELEASES[release])
        return old

    def train_with(self, release: str, home: Path, spec: str) -> tuple[float, dict[str, Any]]:
        start = "import sys; sys.path[0] = sys.argv.pop(1); from app.cli.main import main; main()"
        env = {"PYTHONPATH": str(code := self.code_of(release)), "TRAINWAY_HOME": str(home)}
        seconds, out = run(sys.executable, "-c", start, code, "train", spec, "--json", env=env)
        return seconds, json.loads(out)

    def new_home(self) -> Path:
        shutil.rmtree(home := self.scratch / "home", ignore_errors=True)
        left_out = shutil.ignore_patterns("runs", "private.json")
        return shutil.copytree(self.warm_home, home, ignore=left_out)

    def train(
        self, home: Path, spec: str, *overrides: str, **env: str
    ) -> tuple[float, dict[str, Any]]:
        """The whole command's seconds, and its run."""
        words = [f"--set={override}" for override in overrides]
        seconds, out = run(
            BIN / "trainway",
            "train",
            spec,
            *words,
            "--json",
            env=env | {"TRAINWAY_HOME": str(home)},
        )
        return seconds, json.loads(out)
