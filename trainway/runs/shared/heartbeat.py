"""Keeping a shared MLflow store up to date while a run is driven, which shows that it is alive."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainway.core.errors import TrainwayError
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking

HEARTBEAT_SECONDS = 15
LAST_REQUEST_SECONDS = 35


@contextmanager
def send_heartbeats(run: Run) -> Iterator[None]:
    """Publish the run's state on a thread during the block, and its record whenever a stage moves on."""
    if not (run.read().mlflow and (tracking := Tracking(run)).is_shared):
        yield
        return
    done = threading.Event()

    def beat() -> None:
        published = None
        while not done.is_set():
            with suppress(TrainwayError, OSError):  # The next beat tries again.
                record = run.read()
                tracking.publish_state(record)
                progress = record.stages, record.warnings, len(record.attempts), record.trials
                if progress != published:
                    tracking.publish_record(record)
                    published = progress
            done.wait(HEARTBEAT_SECONDS)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(LAST_REQUEST_SECONDS)  # or a late beat would overwrite how the run has ended
