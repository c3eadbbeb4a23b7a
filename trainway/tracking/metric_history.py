"""Every point of an MLflow run's metrics, kept in memory so that a page can ask again and again.

MLflow's client returns a whole history as one object for each point, which takes seconds for a long
run. So the home's own database is read directly, and only from the last known step on.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from trainway.core.errors import DamagedFile, TransientError
from trainway.core.home import Home
from trainway.tracking import mlflow_store

RUNS_KEPT = 16
LARGEST = 1e308  # MLflow stores infinity as the largest float.
LATEST = "select key, step, timestamp from latest_metrics where run_uuid = ?"
POINTS = """select step, case when is_nan then null else value end, timestamp / 1000.0 from metrics
    where run_uuid = ? and key = ? and step >= ?"""


@dataclass
class _RunCache:
    """The points of one run that have been read so far."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    latest: dict[str, tuple[int, int]] = field(default_factory=dict)  # step and time, by metric
    points: dict[str, np.ndarray] = field(default_factory=dict)


@lru_cache(maxsize=RUNS_KEPT)
def _run_cache(uri: str, run_id: str, status: str) -> _RunCache:
    return _RunCache()


def histories(
    home: Home, uri: str, run_id: str, status: str, left_out: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Return each metric's points, as rows of step, value and time.

    A value that was not finite is NaN.

    All are read anew when the run's `status` changes, since a script may log its steps out of order.
    Metrics that start like one of `left_out` are not read.
    """
    known = _run_cache(uri, run_id, status)
    with known.lock:
        update = (
            _update_from_database
            if uri == mlflow_store.home_store_uri(home)
            else _update_through_client
        )
        update(known, home, uri, run_id, left_out)
        return {name: points for name, points in known.points.items() if len(points)}


def _update_from_database(
    known: _RunCache, home: Home, uri: str, run_id: str, left_out: tuple[str, ...]
) -> None:
    path = home / "mlflow" / "mlflow.db"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 30, uri=True)) as database:
            for name, step, time in database.execute(LATEST, [run_id]).fetchall():
                if name.startswith(left_out) or known.latest.get(name) == (step, time):
                    continue
                since = known.latest[name][0] if name in known.latest else -(2**62)
                earlier = known.points.get(name, np.empty((0, 3)))
                new = _sort_points(database.execute(POINTS, [run_id, name, since]).fetchall())
                known.points[name] = np.concatenate([earlier[earlier[:, 0] < since], new])
                known.latest[name] = step, time
    except sqlite3.OperationalError as error:
        raise TransientError(
            f"{path} cannot be read: {error}.", code="mlflow.database_unreadable"
        ) from None
    except sqlite3.DatabaseError:
        raise DamagedFile(f"{path} is damaged.", mlflow_store.RESTORE_DATABASE) from None


def _update_through_client(
    known: _RunCache, home: Home, uri: str, run_id: str, left_out: tuple[str, ...]
) -> None:
    client = mlflow_store.connect(home, uri)
    with mlflow_store.explain_errors(uri):
        for latest in client.get_run(run_id).data._metric_objs:
            name, mark = latest.key, (latest.step, latest.timestamp)
            if not name.startswith(left_out) and known.latest.get(name) != mark:
                history = client.get_metric_history(run_id, name)
                rows = [(one.step, one.value, one.timestamp / 1000) for one in history]
                known.points[name], known.latest[name] = _sort_points(rows), mark


def _sort_points(rows: Sequence[tuple[int, float | None, float]]) -> np.ndarray:
    points = np.array(rows, float).reshape(-1, 3)
    points[np.abs(points[:, 1]) > LARGEST, 1] = np.nan
    return points[np.lexsort((points[:, 2], points[:, 0]))]
