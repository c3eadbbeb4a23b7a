"""The web app in Chromium: its pages' times, what watching costs a run, and its server's memory."""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.measuring import ROOT, Bench, Row, history_of
from tests.support import browsers
from tests.support.runs import edit_record
from trainway.client.api import Client
from trainway.core.home import Home
from trainway.runs import driver
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.servers.addresses import HOST, free_port
from trainway.servers.service import Service

SIZES = {20: 200, 2000: 100_000}  # runs in a home, and points in one run's curve
TABLE, CHART = "table, [data-testid=stDataFrame] canvas", "[data-testid$=Chart] :is(canvas, svg)"
TABS = 5
WINDOW_SECONDS = 30
SOAK_MINUTES = 60


@contextmanager
def _served(home: Path, *start: object, code: Path = ROOT) -> Iterator[tuple[str, Service]]:
    """The web app of `code`, or another Streamlit program that takes a host and a port."""
    port, env = free_port(), {"TRAINWAY_HOME": str(home), "PYTHONPATH": str(code)}
    argv = [sys.executable, *map(str, start or ("-m", "app.web.main")), HOST, str(port)]
    with Service(Home.open(home), f"web-{port}", argv, env) as service:
        service.wait_for(f"http://{HOST}:{port}/_stcore/health")
        yield f"http://{HOST}:{port}", service


def _log_points(run: Run, steps: range) -> None:
    for start in range(0, len(steps), 1000):
        part = steps[start : start + 1000]
        Tracking(run).send_metrics(("train/loss", n**-0.3, n, time.time()) for n in part)


def _filled(bench: Bench, runs: int) -> Run:
    """A home with a run of the first release, which both apps can read, and copies of its record."""
    home = bench.scratch / f"web-{runs}"
    bench.train_with("0.1.0", home, "digits")
    (folder,) = (home / "runs").iterdir()
    record = json.loads((folder / "run.json").read_text())
    for name in (f"copy-{number}" for number in range(1, runs)):
        (copy := folder.with_name(name)).mkdir()
        (copy / "run.json").write_text(json.dumps(record | {"run_id": name}))
    run = Run(Home.open(home), folder.name)
    _log_points(run, range(1000, 1000 + SIZES[runs]))
    return run


def _load_seconds(browser: Any, url: str, mark: str) -> float:
    """In a new tab with an empty cache, until `mark` is drawn."""
    started = time.perf_counter()
    page = browsers.open_page(browser, url)
    # This looks on every frame. A locator looks twice a second, once it has waited a little.
    page.wait_for_function("mark => document.querySelector(mark)?.checkVisibility()", arg=mark)
    seconds = time.perf_counter() - started
    page.close()
    return seconds


def _move_seconds(browser: Any, url: str) -> float:
    """The mean of a round through the pages by their menu, each until it is wholly drawn."""
    page = browsers.open_page(browser, f"{url}/schedules")
    page.get_by_role("heading", name="Schedules").wait_for()
    browsers.settle(page)
    marks = {
        "Runs": TABLE,
        "Datasets": TABLE,
        "Models": TABLE,
        "Launch": "input",
        "Compare": "input",
    }
    started = time.perf_counter()
    for title, mark in marks.items():
        page.get_by_test_id("stTopNavLink").filter(has_text=title, visible=True).first.click()
        page.get_by_role("heading", name=title).first.wait_for()
        page.wait_for_function(
            "document.querySelector('[data-test-script-state=notRunning]')"
            " && !document.querySelector('[data-stale=true]')"
        )
        page.locator(mark).locator("visible=true").first.wait_for()
    seconds = time.perf_counter() - started
    page.close()
    return seconds / len(marks)


def pages(bench: Bench) -> Iterator[Row]:
    with browsers.chromium() as browser:
        for count in SIZES:
            with ExitStack() as stack:
                yield from _pages_of(bench, browser, stack, count)


def _pages_of(bench: Bench, browser: Any, stack: ExitStack, count: int) -> Iterator[Row]:
    run = _filled(bench, count)
    serve = partial(_served, run.home.root)
    now, then, empty = (
        stack.enter_context(server)[0]
        for server in (
            serve(),
            serve(code=bench.code_of("0.1.0")),
            serve("-m", "benchmarks.speed.empty_page"),
        )
    )
    steps = itertools.count(1000 + SIZES[count])

    def one_run() -> float:
        _log_points(run, range(step := next(steps), step + 1))  # so that no cache has the curve
        return _load_seconds(browser, f"{now}/?run={run.id}", CHART)

    sides = {
        "empty": partial(_load_seconds, browser, empty, "h2"),
        "the runs": partial(_load_seconds, browser, now, TABLE),
        "a run's curves": one_run,
        "move": partial(_move_seconds, browser, now),
        "former move": partial(_move_seconds, browser, then),
    }
    for side in sides.values():  # which has each server import what it needs
        side()
    found = bench.in_turns(**sides)
    for name in ("the runs", "a run's curves"):
        measure = f"Seconds to load {name}, of {count:,} runs"
        yield Row(measure, found[name], found["empty"], at_most=1.5, note="an empty Streamlit page")
    measure = f"Seconds to move between pages, with {count:,} runs"
    yield Row(measure, found["move"], found["former move"], at_most=0.5, note="release 0.1.0")


def _open_tabs(browser: Any, url: str) -> list[Any]:
    tabs = [browsers.open_page(browser, url) for _ in range(TABS)]
    for tab in tabs:
        tab.locator(CHART).first.wait_for()
    return tabs


def watching(bench: Bench) -> Iterator[Row]:
    """One long run, with the tabs open and closed in turns. The browser shares its cores."""
    home = bench.new_home()
    own = {"data.source": str(bench.data.with_name("mnist"))}
    own |= {"train.epochs": 500, "train.validate": False}
    run = Client(home).train("mnist", own, wait=False)

    def speed() -> float:
        time.sleep(5)  # for the browser to finish opening or closing
        start = time.time()
        time.sleep(WINDOW_SECONDS)
        rows = history_of(home, {"run_id": run.id})
        first, *_, last = (row for row in rows if row["time"] >= start)
        return (last["step"] - first["step"]) / (last["time"] - first["time"])

    def speed_while_watched() -> float:
        tabs = _open_tabs(browser, f"{url}/?run={run.id}")
        found = speed()
        for tab in tabs:
            tab.close()
        return found

    try:
        with _served(home) as (url, _), browsers.chromium() as browser:
            while not run.record.step:
                time.sleep(1)
            time.sleep(WINDOW_SECONDS)  # A younger run is refreshed more often.
            found = bench.in_turns(watched=speed_while_watched, alone=speed)
    finally:
        run.cancel()
    yield Row(f"Steps/s with {TABS} tabs open", *found.values(), at_least=0.95, note="with none")


def memory(bench: Bench) -> Iterator[Row]:
    """Tabs on a run that logs a point a second. Each minute, one is replaced by a new visitor."""
    run, megabytes = _filled(bench, 20), []
    training = {"state": "running", "started": time.time()}
    edit_record(run, status="running", stages={"training": training})
    with (
        driver.acquire_driver_lock(run),
        _served(run.home.root) as (url, server),
        browsers.chromium() as browser,
    ):
        tabs = _open_tabs(browser, address := f"{url}/?run={run.id}")
        for step in range(2000, 2000 + 60 * SOAK_MINUTES, 60):
            next_minute = time.monotonic() + 60
            tabs.pop(0).close()
            tabs.append(browsers.open_page(browser, address))
            for first in range(step, step + 60, 10):
                _log_points(run, range(first, first + 10))
                time.sleep(max(0, min(10, next_minute - time.monotonic())))
            megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
            print(f"{megabytes[-1]:.0f} MB", file=sys.stderr, flush=True)
        tabs[0].get_by_text(f"up to step {step + 59:,}").wait_for()  # They were still refreshing.
    measure = "MB of the web server after an hour"
    yield Row(
        measure, megabytes[-5:], megabytes[5:10], at_most=1.1, note="in its first ten minutes"
    )
