"""The evaluation job's program: it scores packaged models, sample by sample.

Ranks take whole batches in turn and never pad, so each sample is scored once, in the same batch
at any number of ranks.
"""

from __future__ import annotations

import gc
import json
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from training.engine.packages import load_package
from training.engine.scoring import scoring_for
from training.programs import observe
from training.programs.entry import run_as_rank
from trainway.core.files import write_atomically, write_json
from trainway.recipes.common.job_settings import evaluation_settings
from trainway.runtime import placement
from trainway.runtime.job import Job

# A model cannot be pickled, so forked processes find their work here.
_inherited: list[Callable[[int], None]] = []


def main(job: Job) -> None:
    """Score each of the job's models, and write a file of rows for each rank.

    On CPUs a node's ranks are forks of this process, which spares each the seconds of importing.
    """
    settings = evaluation_settings(job)
    scoring = scoring_for(settings["recipe"])
    place = placement.detect()
    device = job.topology.device
    data = Path(settings["data"])
    forks = settings.get("workers", 1)
    torch = sys.modules.get("torch")  # Tables are scored without it.
    if device != "cpu":
        from trainway.distributed import devices  # noqa: PLC0415 (tables need no torch)

        device = str(devices.choose_device(place, None))
    ranks = range(place.rank * forks, (place.rank + 1) * forks)
    forking = torch is not None and forks > 1 and sys.platform == "linux"
    if torch and forking:
        torch.set_num_threads(1)  # OpenMP's threads would not survive a fork

    def score(model: Any, role: str, rank: int) -> None:
        if torch and forking:
            torch.set_num_threads(job.topology.threads // forks)
        rows = scoring.score(model, data, rank, job.topology.ranks * forks)
        left_out = set() if settings.get("probabilities") else {"probabilities"}
        kept = ({key: value for key, value in row.items() if key not in left_out} for row in rows)
        lines = "".join(json.dumps(row) + "\n" for row in kept)
        write_atomically(Path(job.folder, "output", f"{role}-{rank}.jsonl"), lines)
        if role == "challenger" and settings.get("observe") and scoring.reference_samples:
            seen = observe.observe_held_out(scoring, model, data, rank, job.topology.ranks * forks)
            observe.write(seen, Path(job.folder, "output", f"observed-{rank}.jsonl"))

    def evaluate(role: str, folder: Path) -> None:
        model = _load_where_it_fits(folder, device)
        work = partial(score, model, role)
        if forking:
            _run_in_forks(work, ranks)
        else:
            for rank in ranks:
                work(rank)
        if role == "challenger" and place.rank == 0 and scoring.explain:
            write_json(Path(job.folder, "output", "explanation.json"), scoring.explain(model, data))

    for role, folder in settings["models"].items():
        evaluate(role, Path(folder))
        gc.collect()  # A model may refer to itself, and the device may have room for only one.


def _load_where_it_fits(folder: Path, device: str) -> Any:
    """Load a model onto the device or, if it is too large for that, onto the host.

    A model that was trained in shards may be.
    """
    if device != "cpu":
        import torch  # noqa: PLC0415 (tables need no torch)

        with suppress(torch.OutOfMemoryError):
            return load_package(folder, device)
        print(f"Warning: the model does not fit {device}, so it is scored on the CPU.", flush=True)
    return load_package(folder, "cpu")


def _run_in_forks(work: Callable[[int], None], ranks: range) -> None:
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(len(ranks), context, _inherited.append, (work,)) as pool:
        list(pool.map(_do_inherited, ranks))


def _do_inherited(rank: int) -> None:
    _inherited[-1](rank)


if __name__ == "__main__":
    run_as_rank(main)
