"""The measures of all that is not training."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.measuring import BATCH, BIN, Bench, Row, run
from trainway.core.home import Home
from trainway.servers import private_prefect


def overhead(bench: Bench) -> Iterator[Row]:
    """`digits` on two ranks, as release 0.2.0 has it, in homes that have run it before."""
    now, then = bench.scratch / "home-now", bench.scratch / "home-then"
    totals: dict[str, list[float]] = defaultdict(list)

    def outside_the_loop(side: str) -> float:
        if side == "then":
            seconds, found = bench.train_with("0.2.0", then, "digits")
        else:
            if side == "first":
                _end_private_server(now)
            seconds, found = bench.train(now, "digits", "compute.processes_per_node=2")
        totals[side].append(seconds)
        return seconds - found["seconds"]["training"]

    sides = {side: partial(outside_the_loop, side) for side in ("then", "first", "second")}
    for side in sides.values():  # which warms their homes
        side()
    totals.clear()
    found = bench.in_turns(**sides)
    _end_private_server(now)
    for side, aim in (("first", 0.6), ("second", 0.4)):
        measure = f"Seconds outside the loop, {side} run"
        yield Row(measure, found[side], found["then"], at_most=aim, note="release 0.2.0")
        yield Row(f"Seconds in all, {side} run", totals[side], totals["then"], note="release 0.2.0")


def _end_private_server(root: Path) -> None:
    """End the home's Prefect server, and forget what its commands have needed."""
    private_prefect.dismiss(Home.open(root))
    (root / "cache/preloaded.json").unlink(missing_ok=True)
    time.sleep(private_prefect.SETTLE_SECONDS + 2 * private_prefect.POLL_SECONDS)


def one_prediction(bench: Bench) -> Iterator[Row]:
    """One image through a ResNet-18, beside a script that loads its weights with timm."""
    home, images = bench.new_home(), bench.some(BATCH)
    own = f"data.source={images}", "model.name=resnet18", "train.max_steps=1", "gate.min=null"
    bench.train(home, "imagenette-cpu", *own, "name=timed")
    image, (weights,) = (
        next(images.glob("val/*/*")),
        home.glob("runs/*/train/output/model/*.safetensors"),
    )
    predict = BIN / "trainway", "predict", "timed/1", image
    sides = {
        "trainway": lambda: run(*predict, env={"TRAINWAY_HOME": str(home)})[0],
        "script": lambda: run(
            sys.executable, "-m", "benchmarks.speed.bare_predict", weights, image
        )[0],
    }
    first = sides["trainway"]()
    note = f"a bare script; the first took {first:.1f} s"
    yield Row(
        "Seconds to predict on one image", *bench.in_turns(**sides).values(), at_most=1.5, note=note
    )


def trials(bench: Bench) -> Iterator[Row]:
    """What one more trial adds to a sweep, beside a run of its own. Each takes a single step."""
    env = {"TRAINWAY_HOME": str(bench.warm_home)}
    brief = ["--set=train.max_steps=1", "--set=compute.processes_per_node=auto"]

    def sweep(count: int) -> float:
        rates = [0.001 * (number + 1) for number in range(count)]
        space = f"--set=sweep={{search: grid, parallel: 1, space: {{train.lr: {rates}}}}}"
        return run(BIN / "trainway", "sweep", "digits", *brief, space, env=env)[0]

    found = bench.in_turns(
        trial=lambda: (sweep(5) - sweep(2)) / 3,
        run=lambda: run(BIN / "trainway", "train", "digits", *brief, env=env)[0],
    )
    yield Row("Seconds for one more trial", *found.values(), note="a run of its own")


def commands(bench: Bench) -> Iterator[Row]:
    def seconds(*argv: object) -> float:
        return run(*argv, env={"TRAINWAY_HOME": str(bench.warm_home)})[0]

    some_run = next((bench.warm_home / "runs").iterdir()).name
    found = bench.in_turns(
        help=partial(seconds, BIN / "trainway", "--help"),
        status=partial(seconds, BIN / "trainway", "status", some_run),
        prefect=partial(seconds, sys.executable, "-c", "import prefect"),
    )
    for name in ("help", "status"):
        yield Row(
            f"Seconds for {name}", found[name], found["prefect"], at_most=0.3, note="import prefect"
        )
