"""Trains each of a list of cases on the ranks that it is started on, and saves the weights."""

import json
import sys
from pathlib import Path

from safetensors.torch import save_file

from training.loop import Trainer
from training.recipe import load_recipe
from training.report import Report
from trainway.runtime.world import cleanup, setup
from trainway.spec.load import load_spec


def train_case(overrides, shards, world):
    spec = load_spec("digits", overrides)
    trainer = Trainer(load_recipe(spec, {"train": Path(shards)}), spec.train, world, 1)
    return trainer, trainer.fit(Report(world, 0, trainer.total))


if __name__ == "__main__":
    cases, shards, into = sys.argv[1:]
    world = setup(seed=0)
    for number, case in enumerate(json.loads(cases)):
        _, weights = train_case(case, shards, world)
        if world.is_main:
            save_file(
                {k: v.contiguous() for k, v in weights.items()}, f"{into}/{number}.safetensors"
            )
    cleanup()
