"""A user's code loads in worker processes, which change no result."""

import collections
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.gpu import cases
from tests.support.errors import raises
from tests.support.ranks.resume_cases import fingerprint, rewound
from training.engine import batches, loader_workers
from training.engine.loader_workers import Loader
from training.engine.moving import to_device
from trainway.core.errors import BadInput

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are for Linux")


@pytest.mark.parametrize("name", ["own recipe", "plugins"])
def test_any_number_of_workers_gives_the_same_weights_also_after_a_resume(name, shards):
    case, saving = (
        cases.prepare(name, shards, None),
        ["train.checkpoint_steps=3", "train.checkpoints_kept=9"],
    )

    def ending(workers, folder):
        trainer, weights = case.train(
            "cpu", *saving, f"train.loader_workers={workers}", folder=folder
        )
        assert trainer.loader.workers == workers
        return fingerprint(trainer, weights)

    alone = ending(0, "alone")
    assert [ending(3, "three"), ending(1, rewound("three", 3, "cut"))] == [alone, alone]


def loaded(load, workers=2, count=8, threads=2):
    """Return each step's `value`, and the messages."""
    steps = (
        list(batches.micro_batches(torch.tensor([n]).numpy(), 1, n, 0, 1, 1)) for n in range(count)
    )
    loader = Loader(workers, threads, True, 1, (said := []).append)
    found = loader.load(lambda micro_batch: {"value": load(micro_batch.step)}, steps)
    return [batch["value"] for ((_, batch),) in found], said


def test_workers_do_not_share_a_position_in_an_open_file():
    Path("data").write_bytes(bytes(range(200)))
    with Path("data").open("rb", buffering=0) as file:

        def read(number):
            file.seek(number)
            os.sched_yield()
            return file.read(1)[0]

        assert loaded(read, workers=4, count=200)[0] == list(range(200))
        assert file.tell() == 0


def test_a_worker_outlives_the_warning_of_a_scheduler():
    rank = os.getpid()

    def warned(number):
        assert os.getpid() != rank
        os.kill(os.getpid(), signal.SIGTERM)
        return number

    assert loaded(warned) == (list(range(8)), [])


def test_an_error_keeps_its_code_and_what_fails_only_in_a_worker_loads_here():
    def refusing(number):
        raise BadInput("No.", code="plugin.bad_sample")

    with raises("plugin.bad_sample"):
        loaded(refusing)
    rank = os.getpid()
    values, (said,) = loaded(lambda number: number // (os.getpid() == rank))
    assert values == list(range(8)) and "ZeroDivisionError" in said


@pytest.mark.parametrize(
    ("slow", "steps_held", "processes"), [(0, 4, 3), (99, 4, 1), (0, 10**15, 1)]
)
def test_auto_starts_workers_for_slow_loading_that_fits_shared_memory(
    slow, steps_held, processes, monkeypatch
):
    monkeypatch.setattr(loader_workers, "SLOW_ON_CPU", slow)
    monkeypatch.setattr(loader_workers, "STEPS_PER_WORKER", steps_held)
    assert len(set(loaded(lambda _: os.getpid(), "auto")[0])) == processes


def test_a_dataset_with_a_generator_of_its_own_draws_as_without_workers():
    def drawn(workers):
        generator = torch.Generator().manual_seed(0)
        values, said = loaded(lambda _: torch.rand(1, generator=generator), workers)
        return torch.cat(values).tolist(), len(said)

    assert drawn(2) == (drawn(0)[0], 1)


def test_a_dataset_that_needs_threads_of_its_own_loads_here(monkeypatch):
    monkeypatch.setattr(loader_workers, "PATIENCE", 0.2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        values, (said,) = loaded(lambda number: pool.submit(int, number).result())
    assert values == list(range(8)) and "TimeoutError" in said


def test_a_batch_that_finds_no_shared_memory_loads_here():
    rank = os.getpid()

    def large(number):
        if os.getpid() != rank:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return torch.full((9999,), number)

    values, (said,) = loaded(large)
    assert [int(one[0]) for one in values] == list(range(8)) and "one core" in said


def test_a_batch_that_cannot_be_pickled_loads_here_and_keeps_its_type():
    kind = collections.namedtuple("Unlisted", "number")
    values, (said,) = loaded(lambda number: kind(torch.tensor(number)))
    assert [one.number for one in to_device(values, "cpu")] == list(range(8)) and "one core" in said
