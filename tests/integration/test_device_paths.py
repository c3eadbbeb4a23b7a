"""The fast paths for GPUs, with their logic on a CPU. `tests/gpu` runs them on the real thing."""

import copy
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.ranks.train_cases import train_case
from tests.support.runs import run_stages
from tests.support.specs import BUSY, small
from tests.support.training import ALONE, difference
from training.engine import adaptive_settings, batches, hardware
from training.engine.loop import Trainer
from training.engine.report import Report
from training.image import augment, sources, task
from training.programs import probe
from trainway.distributed.history.history import History
from trainway.distributed.strategies import wrap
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
    ("side", "kernel", "stride", "dilation", "is_small"),
    [
        (1, 3, 2, 1, True),
        (1, 7, 2, 1, True),
        (2, 7, 1, 1, True),
        (10, 3, 1, 12, True),
        (2, 3, 1, 1, False),
    ],
)
def test_bf16_on_a_cpu_gives_right_gradients_over_small_maps(
    side, kernel, stride, dilation, is_small
):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(256, 512, kernel, stride, dilation * (kernel // 2), dilation)
    layer.to(memory_format=torch.channels_last)
    inputs = torch.randn(16, 256, side, side).contiguous(memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(layer(inputs).sum(), layer.weight)
    wrapped = copy.deepcopy(wrap(layer, precision="bf16", world=ALONE))
    (found,) = torch.autograd.grad((outputs := wrapped(inputs)).sum(), wrapped.weight)
    error = float((found - expected).norm() / expected.norm())
    assert outputs.dtype == torch.bfloat16 and error < 0.01
    assert (error < 1e-5) == is_small  # Only those pay for fp32.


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


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(("visible", "is_problem"), [(None, True), ("0", True), ("", False)])
def test_a_card_that_torch_does_not_see_is_a_problem_unless_it_was_hidden(
    visible, is_problem, monkeypatch
):
    Path("nvidia0").touch()
    monkeypatch.setattr(probe, "NVIDIA_CARDS", "nvidia[0-9]*")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert ("CUDA" in probe.accelerator()["problem"]) == is_problem


def test_the_report_has_a_profile_and_an_augmented_batch(home, colours):
    run = run_stages(
        home, "digits", small(colours, "train.profile=true", "train.augment={erase: 1}")
    )
    report = run.folder / "report"
    events = json.loads(gzip.decompress((report / "profile-trace.json.gz").read_bytes()))[
        "traceEvents"
    ]
    assert sum(event["name"].startswith("Optimizer.step") for event in events) == 3
    assert "aten::convolution_backward" in (report / "profile.txt").read_text()
    assert "The costliest operations of steps 6 to 8: " in run.log.path.read_text()
    first = np.asarray(Image.open(report / "augmented-batch.png"))[:96, :96].reshape(-1, 3)
    erased = np.round(np.array(task.IMAGENET["mean"]) * 255)
    assert 0 < (first == erased).all(1).mean() < 0.5
