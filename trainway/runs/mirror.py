"""Copying a job's events to MLflow, on a thread, so that an outage only delays the copy."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import TrainwayError
from trainway.runs.backlog import Backlog
from trainway.runs.tracking import PATIENCE_SECONDS, Tracking
from trainway.runtime.events import Event
from trainway.tracking.mlflow_store import MlflowDown, Point, explain_errors

BATCH = 1000
PAUSE_SECONDS = 1


class Mirror:
    """Copies a job's metrics and parameters to MLflow on a thread.

    It is given all events from the first, also after a restart, and sends what is new.
    """

    def __init__(self, tracking: Tracking) -> None:
        self.tracking = tracking
        self._cursor = tracking.run.folder / "mirror.json"
        # By metric, since the order among different files' events is not repeatable.
        self._sent: Counter[str] = Counter(read_cached(self._cursor) or {})
        self._seen: Counter[str] = Counter()
        self._queue = Backlog(tracking.run.folder)
        self._params: list[Mapping[str, object]] = []
        self._newest: dict[str, tuple[int, int]] = {}  # attempt and step, by metric
        self._wake, self._closed = threading.Event(), False
        self._last_error: TrainwayError | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add_params(self, values: Mapping[str, object]) -> None:
        self._params.append(values)

    def add(self, events: Iterable[Event]) -> None:
        """Queue the points and parameters of these events that MLflow does not have yet."""
        points: list[Point] = []
        for event in events:
            if event["kind"] == "params":
                self.add_params(event["values"])
            if event["kind"] not in ("metrics", "usage"):
                continue
            for name, value in event["values"].items():
                attempt, step = self._newest.get(name, (event["attempt"], 0))
                if attempt != event["attempt"] and event["step"] <= step:
                    continue  # a resumed attempt repeats the steps since its checkpoint
                self._newest[name] = event["attempt"], event["step"]
                self._seen[name] += 1
                if self._seen[name] > self._sent[name]:
                    points.append((name, value, event["step"], event["time"]))
        self._queue.extend(points)

    def _work(self) -> None:
        last = False
        while not last:
            self._wake.wait(PAUSE_SECONDS)
            self._wake.clear()
            last = self._closed
            try:
                with explain_errors(self.tracking.uri):
                    self._send()
            except TrainwayError as error:
                self._last_error = error
            else:
                self._last_error = None

    def _send(self) -> None:
        while self._params:
            self.tracking.send_params(self._params[0])
            del self._params[0]
        while batch := self._queue.first(BATCH):
            self.tracking.send_metrics(batch)
            self._sent.update(name for name, *_ in batch)
            with suppress(OSError):  # sending again is harmless
                write_cached(self._cursor, self._sent)
            self._queue.drop(len(batch))

    def drain(self) -> None:
        """Wait until MLflow has everything."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._queue or self._params:
            error = self._last_error
            if error and (not isinstance(error, MlflowDown) or time.monotonic() > deadline):
                raise error
            if not self._thread.is_alive():
                self._send()  # shows the error that ended the thread
            self.tracking.run.progress("Waiting for MLflow")
            if not error:
                self._wake.set()
            time.sleep(0.05)

    def close(self, seconds: float = 2) -> None:
        """Give what is left a moment, without waiting out an outage."""
        self._closed = True
        self._wake.set()
        self._thread.join(seconds)
