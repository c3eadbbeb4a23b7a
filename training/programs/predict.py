"""Predicting with a packaged model, a part of the inputs at a time, over Dask's workers.

It is a job's program, or replies to a subprocess call. Parts that have their results are skipped.
"""

from __future__ import annotations

import json
import sys
import threading
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from training.engine.packages import load_package
from training.engine.scoring import Scoring, scoring_of
from training.programs.entry import run_as_rank
from trainway.core.files import write_atomically
from trainway.execution.workers import Plan, Workers
from trainway.models.predictions import Answer, Item, PredictOptions, StoredOptions, row_for
from trainway.recipes.common.job_settings import prediction_settings
from trainway.runtime import placement
from trainway.runtime.job import Job
from trainway.runtime.replies import reply_to_call

MANY_PARTS = 32  # from which it pays to load the model in several processes
_lock = threading.Lock()  # a worker's threads share the model


@lru_cache(maxsize=1)
def _load_model(package: str, device: str, devices: int) -> tuple[Scoring, Any]:
    if devices > 1:
        from distributed import get_worker  # noqa: PLC0415 (optional package)

        name = str(get_worker().name)
        device = f"{device}:{int(name) % devices}" if name.isdecimal() else device
    scoring = scoring_of(package)
    return scoring, load_package(Path(package), device)


def predict_part(part: str, into: str, model: tuple[str, str, int], options: StoredOptions) -> None:
    """Predict on one file of items, and write its rows into the folder `into`.

    An item that has an `error` already, or gets one, keeps its place.
    """
    by_column = part.endswith(".arrow")
    items, readable = _read_columns(part) if by_column else _read_lines(part)
    with _lock:
        scoring, loaded = _load_model(*model)
        answer_all = scoring.predict_columns if by_column else scoring.predict
        assert answer_all
        asked = PredictOptions.from_json(options)
        predictions = iter(answer_all(loaded, readable, asked) if len(readable) else [])
    lines = []
    for item in items:
        answer = Answer(error=item["error"]) if "error" in item else next(predictions)
        lines.append(json.dumps(row_for(item, options["blank"], answer)) + "\n")
    write_atomically(_results_of(part, into), "".join(lines))


def _results_of(part: str, into: str) -> Path:
    return Path(into, Path(part).name).with_suffix(".jsonl")


def _read_lines(part: str) -> tuple[list[Item], Any]:
    """Read a part's items, and return them with those that have no error."""
    items: list[Item] = [json.loads(line) for line in Path(part).read_bytes().splitlines()]
    return items, [item for item in items if "error" not in item]


def _read_columns(part: str) -> tuple[list[Item], Any]:
    """Read a part's rows as items without values, with the features of those that have no error."""
    import pyarrow.feather  # noqa: PLC0415 (only tables need it)

    rows = pyarrow.feather.read_table(part)
    items: list[Any] = [{"input": name} for name in rows["input"].to_pylist()]
    for key in ("id", "error"):
        for item, value in zip(items, rows[key].to_pylist(), strict=True):
            if value is not None:
                item[key] = value
    return items, rows.filter(rows["error"].is_null()).drop_columns(["input", "id", "error"])


def predict(
    package: str,
    parts: list[str],
    into: str,
    options: StoredOptions,
    plan: dict[str, Any],
    device: str = "cpu",
    devices: int = 0,
) -> None:
    """Predict on the parts that have no results yet, in this process or on Dask's workers."""
    from training.programs.predict import predict_part as task  # noqa: PLC0415 (workers lack __main__)

    left = [part for part in parts if not _results_of(part, into).exists()]
    with Workers(Plan(**plan), Path(into).parent) as workers:
        where = workers.plan.where
        worthwhile = len(left) >= MANY_PARTS and workers.count > 1 and find_spec("distributed")
        if where == "process" or (where == "auto" and not worthwhile):
            for part in left:
                task(part, into, (package, device, 0), options)
        else:
            list(workers.map(task, left, into, (package, device, devices), options, large=True))


def main(job: Job) -> None:
    """Predict on this node's share of the parts, with its own workers."""
    settings = prediction_settings(job)
    rank = placement.detect().rank
    count = settings["workers"]
    parts = sorted(map(str, Path(settings["inputs"]).glob("*.jsonl")))[rank :: job.topology.nodes]
    where = "local" if count > 1 and len(parts) > 1 else "process"
    plan = {"where": where, "count": count, "threads": job.topology.threads // count}
    device = job.topology.device
    devices = 0 if device == "cpu" else count
    output = f"{job.folder}/output"
    predict(settings["package"], parts, output, settings["options"], plan, device, devices)


if __name__ == "__main__":
    if sys.argv[1:]:
        reply_to_call(predict)
    else:
        run_as_rank(main)
