"""The evaluation job's program: it scores packaged models, sample by sample.

Ranks take whole batches in turn and never pad, so each sample is scored once, in the same batch
at any number of ranks.
"""

from __future__ import annotations

import importlib
import json
from pathlib import Path

from training.entry import run_as_rank
from training.packages import load_package
from trainway.files import write_atomically
from trainway.runtime import devices, placement
from trainway.runtime.job import Job

SCORERS = {"image": "training.image.scoring", "language": "training.language.scoring"}


def main(job: Job) -> None:
    scorer = importlib.import_module(SCORERS[job.settings["recipe"]])
    place = placement.detect()
    rank, device = place.rank, str(devices.choose_device(place, None))
    for role, folder in job.settings["models"].items():
        model = load_package(Path(folder), device)
        rows = scorer.score(model, Path(job.settings["data"]), rank, job.topology.ranks)
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        write_atomically(Path(job.folder, "output", f"{role}-{rank}.jsonl"), lines)


if __name__ == "__main__":
    run_as_rank(main)
