"""The loop on one device, below the pipeline."""

import json
import subprocess
import sys

import pytest
import torch

from tests.support import graph_stand_in
from tests.support.paths import ROOT
from tests.support.ranks.train_cases import train_case
from tests.support.specs import BUSY, small
from tests.support.training import difference
from training.engine import graphs, hardware
from training.engine.loop import Trainer
from training.image.task import ImageTask
from trainway.distributed.world import World
from trainway.pipeline.validation import load_spec


@pytest.fixture
def world(device, monkeypatch):
    if device == "cpu":
        graph_stand_in.install(monkeypatch)
    hardware.choose_kernels(deterministic=True)
    yield World(0, 0, 1, torch.device(device, 0) if device == "cuda" else torch.device("cpu"))
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "more",
    [
        ["train.precision=bf16", "train.accumulation=2", "train.ema=0.9"],
        ["train.precision=fp16", "train.optimizer=sgd"],
        ["train.precision=fp16", "train.data_on_device=false"],
        ["train.precision=bf16", "train.optimizer=muon"],
    ],
)
def test_replayed_steps_give_the_weights_of_plain_ones(shards, world, more, monkeypatch):
    def trained():
        torch.manual_seed(0)
        return train_case([*BUSY, *more], shards["both"], world)

    trainer, replayed = trained()
    assert trainer.graphs.replays > 20 and not trainer.graphs.has_given_up
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 0)
    assert difference(replayed, trained()[1]) == 0


@pytest.mark.parametrize("on_device", ["true", "false"])
def test_a_step_never_waits_for_the_device(shards, world, on_device):
    spec = load_spec(
        "digits", [*BUSY, "train.cuda_graphs=false", f"train.data_on_device={on_device}"]
    )
    trainer = Trainer(ImageTask(spec, {"train": shards["train"]}), spec.train, world, 2)
    first, second, *_ = trainer._loaded(trainer.task.training_batch, trainer.epoch_micro_batches(1))
    trainer._step(first, 1e-3)  # which tunes
    with graphs.BACKENDS[world.device.type](world.device).warming_up() as waits:
        totals = trainer._step(second, 1e-3)
    with graphs.BACKENDS[world.device.type](world.device).warming_up() as others:
        assert totals["loss"].isfinite()
    assert (waits, len(others)) == ([], 1)


def test_ddp_and_fsdp_train_like_one_plain_model(shards, device):
    """One GPU takes only one rank of NCCL, so the wrappers are put on a world of one."""
    settings = small(
        "colours:1", "train.optimizer=sgd", "train.precision=fp32", "model.args={dropout: 0}"
    )
    program = [sys.executable, "-m", "tests.support.ranks.wrapped_alone", device]
    done = subprocess.run(
        [*program, json.dumps(settings), shards["both"]], cwd=ROOT, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert found.pop("backend") == ("nccl" if device == "cuda" else "gloo")
    assert found.keys() == {"DistributedDataParallel", "FSDP"} and max(found.values()) < 1e-3
