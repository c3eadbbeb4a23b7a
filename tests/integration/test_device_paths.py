"""The fast paths for GPUs, with their logic on a CPU. `tests/gpu` runs them on the real thing."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import graph_stand_in
from tests.support.ranks.resume_cases import endings
from tests.support.ranks.train_cases import train_case
from tests.support.specs import BUSY, small
from tests.support.training import ALONE, difference
from training.engine import adaptive_settings, batches, graphs, hardware
from training.engine.loop import Trainer
from training.engine.report import Report
from training.image import augment, sources, task
from trainway.distributed.history.history import History
from trainway.pipeline.validation import load_spec
from trainway.spec.model import Augment


class Images:
    """All that a source needs of shards."""

    def __init__(self, images):
        self.images, self.index = images, {"shape": np.array([one.shape for one in images])}
        self.pixels = images.__getitem__

    def __len__(self):
        return len(self.images)


SHAPES = st.lists(
    st.tuples(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3])),
    min_size=2,
    max_size=5,
)


@given(SHAPES, st.integers(4, 24), st.booleans(), st.integers(0, 99))
def test_every_source_cuts_the_same_pixels(shapes, size, crop, seed):
    generator, settings = np.random.default_rng(seed), Augment(crop=crop)
    shards = Images([generator.integers(256, size=shape, dtype=np.uint8) for shape in shapes])
    samples = generator.permutation(np.arange(1, len(shards)))  # The first is held out.
    draws = augment.draws(seed, 1, samples)

    def pixels_from(source):
        return source.pixels(source.select(samples, size, 1, draws)).float()

    def load(samples, size, epoch):
        return [shards.pixels(sample) for sample in samples]

    resident = pixels_from(sources.InDeviceMemory(shards, np.sort(samples), settings, ALONE.device))
    torch.testing.assert_close(
        resident, pixels_from(sources.ResizedOnDevice(load, settings)), atol=0.01, rtol=0
    )
    assert (
        resident - pixels_from(sources.CutOnHost(load, settings))
    ).abs().max() < 2  # bytes are rounded


def test_mixing_and_colour_are_the_same_from_device_memory(shards):
    found = []
    for on_device in ("false", "true"):
        own = task.ImageTask(
            load_spec("digits", [*BUSY, f"train.data_on_device={on_device}"]),
            {"train": shards["train"]},
        )
        own.move_to(ALONE.device)
        (micro_batch,) = batches.micro_batches(own.train_samples[:8], 1, 0, 0, 1, 1)
        found.append(own.network_inputs(own.training_batch(micro_batch)))
    assert 0 < (found[0] - found[1]).abs().max() < 2 / 255 / 0.224


def test_images_that_do_not_fit_stay_on_the_host(shards, monkeypatch, capsys):
    monkeypatch.setattr(task, "free_memory", lambda device: 1000)
    trainer, _ = train_case([*BUSY, "train.max_steps=1"], shards["both"], ALONE)
    out = capsys.readouterr().out
    assert type(trainer.task.source) is sources.CutOnHost
    assert "Warning: The images stay on the host: they take" in out
    assert "Warning: CUDA graphs are not used: the device is cpu." in out


@pytest.mark.parametrize(
    "more",
    [
        ["train.accumulation=2", "train.ema=0.9"],
        ["train.optimizer=sgd", "train.precision=fp16"],
        ["train.optimizer=muon", "train.class_weights={red: 3}"],
    ],
)
def test_replayed_steps_give_the_weights_of_plain_ones(shards, more, monkeypatch):
    graph_stand_in.install(monkeypatch)

    def trained():
        torch.manual_seed(0)
        return train_case([*BUSY, *more], shards["both"], ALONE)

    trainer, replayed = trained()
    assert (len(trainer.graphs.graphs), trainer.graphs.replays) == (
        4,
        40 - 4 * graphs.WARM_UP_STEPS,
    )
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 0)
    assert difference(replayed, trained()[1]) == 0


def test_a_rate_in_a_tensor_trains_like_a_number(shards, monkeypatch):
    graph_stand_in.install(monkeypatch)
    short = [
        *BUSY,
        "model.args={dropout: 0, width: 4}",
        "train.max_steps=12",
        "train.optimizer=muon",
    ]
    found = [
        train_case([*short, f"train.cuda_graphs={on}"], shards["both"], ALONE)[1]
        for on in (True, False)
    ]
    assert difference(*found) < 1e-3


def test_a_graphed_run_resumes_to_the_same_weights(shards, monkeypatch):
    graph_stand_in.install(monkeypatch)
    saving = ["train.checkpoint_steps=5", "train.checkpoints_kept=99"]
    whole, *resumed = endings([*BUSY, *saving], shards["both"], ALONE, [10, 25], "all")
    assert resumed == [whole] * 2


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        (lambda x: x.sum().item(), "waits for the device"),
        (lambda x: random.random(), "random numbers on the host"),
    ],
)
def test_a_step_that_no_graph_could_repeat_goes_on_without(
    shards, habit, reason, monkeypatch, capsys
):
    graph_stand_in.install(monkeypatch)
    build = task.ImageTask.build_model

    def with_the_habit(own):
        model = build(own)
        model.register_forward_pre_hook(lambda _, inputs: habit(inputs[0]) and None)
        return model

    monkeypatch.setattr(task.ImageTask, "build_model", with_the_habit)
    trainer, _ = train_case([*BUSY, "train.cuda_graphs=auto"], shards["both"], ALONE)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "CUDA graphs" in line)
    assert (trainer.step, trainer.graphs.replays) == (40, 0)
    assert line.startswith("CUDA graphs are not used") and reason in line


@pytest.mark.parametrize(("gain", "dtype"), [(1.1, torch.float32), (2.0, torch.bfloat16)])
def test_bf16_is_tried_on_a_cpu_that_has_it_and_the_choice_is_kept(
    shards, gain, dtype, monkeypatch
):
    measure = adaptive_settings.gain_from_bf16
    monkeypatch.setattr(hardware, "has_fast_bf16_on_cpu", lambda: True)
    monkeypatch.setattr(adaptive_settings, "MIN_PARAMETERS_FOR_BF16", 0)
    monkeypatch.setattr(
        adaptive_settings, "gain_from_bf16", lambda *given: measure(*given) and gain
    )
    spec = load_spec("digits", small("colours:1", "train.epochs=40", "model.args={dropout: 0.3}"))
    trainer = Trainer(task.ImageTask(spec, {"train": shards["both"]}), spec.train, ALONE, 1)
    before = {name: value.clone() for name, value in trainer.module.state_dict().items()}
    state = torch.get_rng_state()
    adaptive_settings.try_bf16(
        trainer,
        adaptive_settings.AdaptedSettings(Path()),
        Report(History(world=ALONE, report=False)),
    )
    assert difference(before, trainer.module.state_dict()) == 0 and state.equal(
        torch.get_rng_state()
    )
    later = adaptive_settings.AdaptedSettings(Path()).applied_to(spec.train)
    assert (trainer.dtype, later.precision) == (dtype, "bf16" if gain > 1.2 else "fp32")


@pytest.mark.parametrize(
    ("name", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA L4", 121),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
    ],
)
def test_a_devices_peak_is_known_or_left_out(name, teraflops):
    assert hardware.peak_flops_of(name) == (teraflops and teraflops * 1e12)
