"""Showing work as it goes on: a bar with an ETA in a terminal, elsewhere a line now and then."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from trainway.core.console import print_message, strip_control_codes
from trainway.core.formatting import duration
from trainway.runs.logs import Logs
from trainway.runs.record import Activity
from trainway.runs.run import Run

SECONDS_BETWEEN_LINES = 20


class Bar:
    """A `Progress` that shows one piece of work at a time."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=120,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )
        self.label, self.printed = "", 0.0

    def __enter__(self) -> Bar:
        if not self.display.disable:
            self.display.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.display.disable:
            self.display.stop()

    def __call__(self, label: str, done: int, total: int | None) -> None:
        if label != self.label:
            for task_id in self.display.task_ids:
                self.display.remove_task(task_id)
            self.display.add_task(strip_control_codes(label), total=total, completed=done)
            self.label, self.printed = label, time.monotonic()
        task = self.display.tasks[0]
        self.display.update(task.id, completed=done, total=total)
        if (
            self.display.disable
            and total
            and time.monotonic() - self.printed > SECONDS_BETWEEN_LINES
        ):
            left = f", about {duration(task.time_remaining)} left" if task.time_remaining else ""
            print_message(self.console, f"{label}: {done:,} of {total:,}{left}")
            self.printed = time.monotonic()


@contextmanager
def show_progress(run: Run, console: Console, left_out: tuple[str, ...] = ()) -> Iterator[None]:
    """Show the run while the block goes on, but for the lines that begin like one of `left_out`.

    It reads only the run's folder, so any process may drive.
    """
    logs, done = Logs(run, jobs=False, since=run.log.shown_from), threading.Event()

    def show() -> None:
        with Bar(console) as bar:
            while True:
                last = done.wait(0.2)
                activity = run.read().activity if run.exists() else None
                for line in logs.new_lines():
                    if not line.text.startswith(left_out):
                        print_message(console, line.text)
                if last:
                    return
                activity = activity or Activity(label="Working", done=0, total=None)
                bar(activity.label, activity.done, activity.total)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
