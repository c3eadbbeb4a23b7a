"""XGBoost over a Dask cluster that lies within the job: the first node schedules, and all work."""

from __future__ import annotations

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import xgboost.dask
from distributed.comm import get_address_host

from training.tabular.rows import Rows
from trainway.execution import dask_clusters
from trainway.recipes.common.job_settings import training_settings
from trainway.runtime.events import attempt_folder
from trainway.runtime.job import Job
from trainway.runtime.launch import rendezvous
from trainway.runtime.placement import Placement

ROWS_PER_PART = 100_000


@contextmanager
def start_cluster(job: Job, place: Placement) -> Iterator[Any]:
    """Start Dask on the job's nodes, and yield its client on the first one.

    The other nodes yield None, once the work is over.
    """
    folder = attempt_folder()
    host = rendezvous.advertised_host(place)
    count = training_settings(job)["workers"]
    assert folder
    with ExitStack() as stack:
        client = (
            None if place.rank else stack.enter_context(dask_clusters.start_scheduler(host, folder))
        )
        offered = (client.scheduler.address, 0) if client else None
        address, _ = rendezvous.exchange_address(folder / "dask.json", offered)
        names = range(place.rank * count, (place.rank + 1) * count)
        threads = job.topology.threads // count
        workers = stack.enter_context(
            dask_clusters.start_workers(address, host, folder, names, threads, tasks=threads)
        )

        def end_with(worker: Any) -> None:
            """Kill this rank if its worker dies.

            XGBoost would wait for a lost worker for ever. The runner restarts a lost rank.
            """
            worker.wait()
            if "dask.done" not in os.listdir(folder):
                os.kill(os.getpid(), signal.SIGKILL)

        watchers = [threading.Thread(target=end_with, args=[w], daemon=True) for w in workers]
        for watcher in watchers:
            watcher.start()
        if client:
            stack.callback((folder / "dask.done").touch)
            client.wait_for_workers(count * place.size, timeout=rendezvous.WAIT_SECONDS)
        else:
            watchers[0].join()
        yield client


def encode_rows(folder: Path, numbers: np.ndarray, encoder: Any) -> np.ndarray:
    return encoder.transform(Rows(folder).tidied(numbers)).astype(np.float32)


def fit(
    client: Any,
    estimator: Any,
    encoder: Any,
    folder: Path,
    numbers: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
) -> Any:
    """Fit XGBoost over the workers, each of which reads its own rows.

    The result is a plain estimator, which needs no Dask.
    """
    by_name = client.scheduler_info(-1)["workers"]
    workers = sorted(by_name, key=lambda address: int(by_name[address]["name"]))
    count = len(workers) * math.ceil(len(numbers) / (ROWS_PER_PART * len(workers)))
    parts = np.array_split(np.arange(len(numbers)), min(count, len(numbers)))
    width = encode_rows(folder, numbers[:1], encoder).shape[1]

    def spread(function: Any, shape: tuple[int, ...], kind: Any, arguments: Any) -> Any:
        blocks = []
        for number, part in enumerate(parts):
            where = [workers[number % len(workers)]]
            future = client.submit(function, *arguments(part), workers=where, pure=False)
            blocks.append(dask.array.from_delayed(future, (len(part), *shape), kind))
        return dask.array.concatenate(blocks)

    def column(values: np.ndarray) -> Any:
        return spread(np.asarray, (), values.dtype, lambda part: [values[part]])

    features = spread(
        encode_rows, (width,), np.float32, lambda part: [folder, numbers[part], encoder]
    )
    settings = xgboost.collective.Config(tracker_host_ip=get_address_host(client.scheduler.address))
    twin = getattr(xgboost.dask, f"Dask{type(estimator).__name__}")
    shared = twin(coll_cfg=settings, **estimator.get_params())
    shared.client = client
    with client.as_current():
        shared.fit(
            features, column(targets), sample_weight=None if weights is None else column(weights)
        )
    estimator.load_model(shared.get_booster().save_raw())
    return estimator
