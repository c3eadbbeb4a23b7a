"""The loop on one device, below the pipeline."""

import io
import json
import math
import random
import subprocess
import sys
from contextlib import redirect_stdout
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from tests.gpu.cases import IMAGES, world_on
from tests.support.paths import ROOT, SUPPORT
from tests.support.processes import start_cli
from tests.support.ranks.resume_cases import endings
from tests.support.ranks.train_cases import train_case
from tests.support.specs import BUSY, small
from tests.support.training import ALONE, difference
from tests.support.twin import on_twin
from training.engine import graphs, hardware
from training.engine.muon import Muon
from training.image.task import ImageTask
from trainway.recipes.image.inference import adaptive_average


def trained(overrides, shards, accelerator):
    hardware.choose_kernels(deterministic=True)
    torch.manual_seed(0)
    return train_case([*BUSY, *overrides], shards["both"], world_on(accelerator))


@pytest.mark.parametrize(
    "more",
    [
        ["train.precision=bf16", "train.accumulation=2", "train.ema=0.9"],
        ["train.precision=fp16", "train.optimizer=sgd"],
        ["train.precision=fp16", "train.optimizer=muon", "train.class_weights={red: 3}"],
        ["train.precision=fp16", "train.data_on_device=false"],
    ],
)
@on_twin
def test_replayed_steps_give_the_weights_of_plain_ones(shards, accelerator, more):
    trainer, replayed = trained(more, shards, accelerator)
    assert trainer.graphs.replays > 10 and not trainer.graphs.has_given_up
    with mock.patch.object(graphs, "MAX_GRAPHS", 0):
        assert difference(replayed, trained(more, shards, accelerator)[1]) == 0


@on_twin
def test_a_rate_in_a_tensor_trains_like_a_number(shards, accelerator):
    short = [
        "model.args={dropout: 0, width: 4}",
        "train.max_steps=12",
        "train.optimizer=muon",
        "train.precision=fp32",
    ]
    found = [
        trained([*short, f"train.cuda_graphs={on}"], shards, accelerator)[1] for on in (True, False)
    ]
    assert difference(*found) < 1e-3


@on_twin
def test_a_graphed_run_resumes_to_the_same_weights(shards, accelerator):
    hardware.choose_kernels(deterministic=True)
    saving = ["train.checkpoint_steps=5", "train.checkpoints_kept=99"]
    whole, resumed = endings([*BUSY, *saving], shards["both"], world_on(accelerator), [15], "all")
    assert resumed == whole


@pytest.mark.parametrize("reason", ["waits for the device", "random numbers on the host"])
@on_twin
def test_a_step_that_no_graph_could_repeat_goes_on_without(shards, accelerator, reason):
    build = ImageTask.build_model

    def habit(_, inputs):
        inputs[0].sum().item() if "waits" in reason else random.random()

    def with_the_habit(task):
        (model := build(task)).register_forward_pre_hook(habit)
        return model

    with (
        mock.patch.object(ImageTask, "build_model", with_the_habit),
        redirect_stdout(out := io.StringIO()),
    ):
        trainer, _ = trained(["train.cuda_graphs=auto", "train.max_steps=16"], shards, accelerator)
    (line,) = (line for line in out.getvalue().splitlines() if "CUDA graphs" in line)
    assert (trainer.step, trainer.graphs.replays) == (16, 0)
    assert line.startswith("CUDA graphs are not used") and reason in line


@pytest.mark.parametrize("overflows", [False, True])
@on_twin
def test_muon_takes_a_loss_scale_as_if_it_were_applied_outside(accelerator, overflows):
    def stepped(is_scaled):
        weight = torch.nn.Parameter(torch.arange(12.0).view(3, 4).to(accelerator))
        optimizer = Muon([{"params": [weight], "orthogonal": True, "weight_decay": 0.1}], 0.1, 0.9)
        scaler = torch.GradScaler(accelerator, enabled=is_scaled)
        for factor in [1, *([math.inf] * (overflows and is_scaled)), 2]:
            scaler.scale(weight.sin().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return weight.detach().cpu()

    torch.testing.assert_close(stepped(True), stepped(False))


@pytest.mark.parametrize("size", [4, (3, None), 9])
@on_twin
def test_pooling_by_products_is_adaptive_pooling(accelerator, size):
    maps = torch.randn(2, 3, 7, 5)
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, size)
    torch.testing.assert_close(adaptive_average(maps.to(accelerator), size).cpu(), expected)


@on_twin
def test_all_epochs_copy_on_one_stream(shards):
    trained(["train.max_steps=9", "train.cuda_graphs=false"], shards, "twin")
    assert torch.twin.Stream.made == 2  # beside the usual one


def test_two_devices_with_small_shares_train_like_one_cpu(shards):
    """Which they can only if batch norm's statistics are those of the whole batch."""
    models = ["model.args={dropout: 0}", "model={name: test_efficientnet, args: {}}"]
    cases = [
        [[*IMAGES, "train.max_steps=3", "train.lr=1e-4", model], str(shards["both"])]
        for model in models
    ]
    process = start_cli(
        "launch", "-n", 2, "--", sys.executable, SUPPORT / "twin/ranks.py", json.dumps(cases)
    )
    err = process.communicate(timeout=600)[1]
    assert process.returncode == 0, err[-6000:]
    for number, case in enumerate(cases):
        assert difference(load_file(f"{number}.safetensors"), train_case(*case, ALONE)[1]) < 1e-3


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
