"""Going on from a checkpoint, in this process and on real ranks."""

import json
import random
import sys
import threading
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import trainway
from tests.support.processes import start_cli
from tests.support.ranks.resume_cases import endings, rewound
from tests.support.ranks.train_cases import train_case
from tests.support.specs import small
from tests.support.training import ALONE, difference
from trainway.core.errors import BadInput, TrainwayError
from trainway.distributed.world import World
from trainway.runtime import checkpoint_files
from trainway.runtime.events import EventLog
from trainway.runtime.job import ATTEMPT_VARIABLE, Job, Topology, attempt_name

EVERY_STEP = ["train.checkpoint_steps=1", "train.checkpoints_kept=99", "train.epochs=3"]


NOISY = [
    *EVERY_STEP,
    "model.args={dropout: 0.3, width: 4}",
    "train.augment=true",
    "train.mixup=0.3",
]


BEST = "train.early_stopping={metric: loss, patience: 1}"
QUICK = [*EVERY_STEP, "train.epochs=2", "train.progressive_sizes=[4, 6]", "model.name=resnet10t"]
QUICK += ["model.args={channels: [8, 8, 64, 64]}"]  # wide enough to go tap by tap
PLAIN = [*EVERY_STEP, "model.args={batch_norm: false, dropout: 0, width: 4}", "train.lr=1e-3"]


def settings(*overrides):
    return small("colours:1", *overrides)


@pytest.mark.parametrize(
    "more", [[BEST, "train.lr=0.5"], ["train.precision=fp16", "train.optimizer=sgd"]]
)
def test_one_process_ends_the_same_from_any_step(shards, more, capsys):
    whole, *resumed = endings(settings(*NOISY, *more), shards["both"], ALONE, [1, 3, 4], "all")
    assert resumed == [whole] * 3
    assert "Resuming from the checkpoint of step 4." in capsys.readouterr().out


@pytest.mark.parametrize("ranks", [3, pytest.param(2, marks=pytest.mark.release)])
def test_ranks_end_the_same_and_another_topology_skips_and_repeats_nothing(shards, ranks):
    data = str(shards["both"])
    cases = {
        "ddp": (settings(*NOISY, BEST), data, [1, 5]),
        "fsdp": (settings(*NOISY, "train.strategy=fsdp"), data, [4]),
        "quick": (settings(*QUICK, "train.optimizer=muon"), data, [4]),
        "sharded": (settings(*QUICK, "train.strategy=fsdp"), data, [4]),
        "plain": (settings(*PLAIN, "train.strategy=fsdp"), data, []),
    }
    program = sys.executable, "-m", "tests.support.ranks.resume_cases", json.dumps(cases)
    process = start_cli("launch", "-n", ranks, "--", *program)
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err[-6000:]
    assert out.count("Resuming from") == 5
    for name in ("ddp", "fsdp", "quick", "sharded"):
        by_rank = json.loads(Path(f"{name}.json").read_text())
        assert [len(set(ends)) for ends in by_rank] == [1] * ranks
    _, whole = train_case(settings(*PLAIN), data, ALONE)
    _, moved = train_case(settings(*PLAIN), data, ALONE, folder=rewound("plain", 4, "moved"))
    assert difference(whole, moved) < 2e-5


def small_checkpoint(width=2, **options):
    model = torch.nn.Linear(2, width)
    optimizer = torch.optim.AdamW(model.parameters())
    notes = {}
    options = {"every_steps": 1, "world": ALONE} | options
    checkpoint = trainway.Checkpoint(model=model, optimizer=optimizer, notes=notes, **options)
    return checkpoint, model, notes


def save_steps(count, **options):
    checkpoint, model, notes = small_checkpoint(**options)
    for step in range(checkpoint.restore() + 1, count + 1):
        torch.nn.init.constant_(model.weight, step)
        notes["step"] = step
        checkpoint.step()
    checkpoint.finish()
    return [
        Path("checkpoints", found.name)
        for found in checkpoint_files.list_complete(Path("checkpoints"))
    ]


@pytest.mark.parametrize("file", ["__0_0.distcp", ".metadata", "rank-0.pt", "complete.json"])
@pytest.mark.parametrize("harm", ["bit", "cut", "gone"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(file, harm):
    kept = save_steps(4)
    assert [folder.name[-1] for folder in kept] == ["2", "3", "4"]
    content = bytearray((path := kept[-1] / file).read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[: 10 if harm == "cut" else None])
    if harm == "gone":
        path.unlink()
    checkpoint, model, notes = small_checkpoint()
    assert (checkpoint.restore(), model.weight[0, 0].item(), notes) == (3, 3, {"step": 3})
    checkpoint.finish()
    assert [folder.name[-1] for folder in save_steps(4)] == ["2", "3", "4"]


def test_with_every_checkpoint_damaged_it_does_not_start_over_unasked():
    (only,) = save_steps(1)
    (only / "rank-0.pt").write_text("")
    with pytest.raises(TrainwayError, match=r"All 1 checkpoints .* are damaged"):
        save_steps(2)


def test_another_model_is_refused_by_name():
    save_steps(1)
    with pytest.raises(BadInput, match=r"another model: model\.bias"):
        save_steps(2, width=3)


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_weights_that_have_diverged_are_not_saved(value):
    checkpoint, model, _ = small_checkpoint()
    checkpoint.step()
    torch.nn.init.constant_(model.weight, float(value))
    checkpoint.step()
    checkpoint.finish()
    assert checkpoint_files.step_reached(Path()) == 1


class Drawing:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index, random.random() + np.random.rand() + torch.rand(1).item()


def read(samples, batch_size, ranks, state=None, steps=None):
    """What all ranks read, in order and without padding, and the position after it."""
    worlds = [World(rank, rank, ranks, ALONE.device) for rank in range(ranks)]
    samplers = [trainway.Sampler(Drawing(samples), batch_size, 7, world) for world in worlds]
    for sampler in samplers if state else ():
        sampler.load_state_dict(state)
    seen = []
    for batches in islice(zip(*samplers, strict=True), steps):
        assert sum(sampler.weight for sampler in samplers) == pytest.approx(ranks)
        for (indices, draws), sampler in zip(batches, samplers, strict=True):
            seen += zip(indices.tolist(), draws.tolist(), strict=True) if sampler.weight else ()
    return seen, samplers[0].state_dict()


@given(st.integers(4, 40), st.integers(4, 12), st.integers(1, 4), st.integers(1, 4), st.data())
def test_the_sampler_skips_and_repeats_nothing(samples, batch_size, before, after, data):
    outer = torch.get_rng_state()
    whole, _ = read(samples, batch_size, 1)
    steps = data.draw(st.integers(0, samples // batch_size))
    first, state = read(samples, batch_size, before, steps=steps)
    assert first + read(samples, batch_size, after, state)[0] == whole
    assert sorted(index for index, _ in whole) == list(range(samples))
    assert torch.equal(outer, torch.get_rng_state())


def test_an_epoch_that_was_broken_out_of_is_not_entered_again():
    sampler = trainway.Sampler(Drawing(20), 4, world=ALONE)
    checkpoint = trainway.Checkpoint(sampler=sampler, world=ALONE)
    next(iter(sampler))
    checkpoint.epoch()
    checkpoint.finish()
    assert (list(sampler.epochs(3)), len(list(sampler))) == ([1, 2], 5)


def test_the_sampler_refuses_another_batch_size():
    with pytest.raises(BadInput, match="batch_size is 5, but was 4"):
        read(20, 5, 1, read(20, 4, 1, steps=1)[1])


@pytest.fixture
def in_attempt(tmp_path, monkeypatch):
    """Makes this process a rank of a cluster's job, in the attempt with a given number."""
    job = Job("run", "train", str(tmp_path), "", "", [], Topology(), scheduler="slurm")
    (tmp_path / "job.json").write_text(job.to_json())

    def enter(number):
        (attempt := tmp_path / attempt_name(number)).mkdir(parents=True)
        monkeypatch.setenv(ATTEMPT_VARIABLE, str(attempt))
        EventLog.of_this_job.cache_clear()

    yield enter
    EventLog.of_this_job.cache_clear()


def test_a_superseded_attempt_neither_saves_nor_prunes(in_attempt):
    in_attempt(1)
    stale, _, _ = small_checkpoint(keep=1)
    stale.step()
    stale.wait()
    in_attempt(2)
    kept = save_steps(3)
    stale.step()
    with pytest.raises(TrainwayError, match="A later attempt has taken the job over"):
        stale.wait()
    stale.store._prune()  # as if it had been held up just after its last check
    assert sorted(Path("checkpoints").iterdir()) == sorted(kept) and len(kept) == 3
    stale.wait = lambda: None
    stale.finish()


@pytest.mark.parametrize("file", ["__0_0.distcp", ".metadata", "rank-0.pt"])
@pytest.mark.parametrize("harm", ["short", "absent"])
def test_on_a_cluster_a_checkpoints_file_may_only_be_late(in_attempt, file, harm):
    in_attempt(1)
    content = (path := save_steps(2)[-1].absolute() / file).read_bytes()
    path.write_bytes(content[:10])
    if harm == "absent":
        path.unlink()
    threading.Timer(0.3, path.write_bytes, [content]).start()
    checkpoint, model, _ = small_checkpoint()
    assert (checkpoint.restore(), model.weight[0, 0].item()) == (2, 2)
    checkpoint.finish()
