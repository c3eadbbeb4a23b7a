"""Fine-tunes a language model for two steps, and prints each rank's peak memory as JSON.

    trainway launch -n RANKS -- python -m benchmarks.speed.rank_memory START SCRATCH [OVERRIDE...]

Memory is Linux's `RssAnon`, read every 5 ms: what is resident, without mapped files. What the
process holds once its libraries are imported is taken off.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from pathlib import Path

import peft  # noqa: F401 (imported before the baseline is read)
import torch.distributed.fsdp  # noqa: F401 (likewise)

import trainway
from training.engine.loop import Trainer
from training.engine.report import Report
from training.engine.task import load_task
from trainway.pipeline.validation import load_spec

SHORT = ["train.max_steps=2", "train.batch_size=4", "train.checkpoint_steps=1000"]


def megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


def main(start: str, scratch: str, *overrides: str) -> None:
    world, spec = trainway.setup(seed=0, device="cpu"), load_spec("wikitext", [*SHORT, *overrides])
    task = load_task(spec, {"start": Path(start), "train": Path(start)})
    os.chdir(scratch)  # for the history and the checkpoint
    readings = [megabytes()]

    def watch() -> None:
        while True:
            readings.append(megabytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    trainer = Trainer(task, spec.train, world, 1)
    peaks = {"loading": max(*readings, megabytes()) - readings[0]}
    trainer.fit(Report(trainway.History(world=world, report=False)), Path("checkpoints"))
    by_rank = world.all_gather(peaks | {"training": max(readings) - readings[0]})
    if world.is_main:
        print(json.dumps(by_rank), flush=True)
    trainway.cleanup()


if __name__ == "__main__":
    main(*sys.argv[1:])
