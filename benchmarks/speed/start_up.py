"""The measures of all that is not training."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.speed.measuring import BIN, Bench, Row, run
from trainway.core.home import Home
from trainway.servers import prefect_api


def overhead(bench: Bench) -> Iterator[Row]:
    def outside_the_loop(env: dict[str, str]) -> float:
        seconds, found = bench.train(bench.warm_home, "digits", **env)
        return seconds - found["seconds"]["training"]

    def empty_flow(env: dict[str, str]) -> float:
        own = {"PREFECT_HOME": str(bench.scratch / "prefect")}
        own["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"
        flow = run(sys.executable, "-m", "benchmarks.speed.empty_flow", env=env | own)[0]
        return flow + run(sys.executable, "-c", "import torch, timm, mlflow")[0]

    def compared(env: dict[str, str], mode: str) -> Row:
        found = bench.in_turns(
            trainway=partial(outside_the_loop, env), flow=partial(empty_flow, env)
        )
        return Row(
            f"Seconds outside the loop, {mode}",
            *found.values(),
            at_most=1.5,
            note="an empty flow, and imports",
        )

    empty_flow({})  # which creates its database
    yield compared({}, "temporary server")
    with prefect_api.find_or_start_server(Home.open(bench.warm_home)) as (url, _):
        yield compared({"PREFECT_API_URL": url}, "running server")


def against_the_first_release(bench: Bench) -> Iterator[Row]:
    sides = {"now": bench.train, "then": bench.train_with_first_release}

    def outside_the_loop(side: str, env: dict[str, str]) -> float:
        seconds, found = sides[side](bench.scratch / f"home-{side}", "digits", **env)
        return seconds - found["seconds"]["training"]

    def compared(env: dict[str, str], mode: str) -> Row:
        found = bench.in_turns(**{side: partial(outside_the_loop, side, env) for side in sides})
        measure = f"Seconds outside the loop, {mode}"
        return Row(measure, *found.values(), at_most=0.5, note="release 0.1.0")

    for side in sides:  # which warms their homes
        outside_the_loop(side, {})
    yield compared({}, "temporary server")
    with prefect_api.find_or_start_server(Home.open(bench.scratch / "home-now")) as (url, _):
        yield compared({"PREFECT_API_URL": url}, "running server")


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
