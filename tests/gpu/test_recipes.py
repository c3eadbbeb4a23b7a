"""Every recipe and plugin gives the CPU's results on a device, from training to serving."""

from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_flatten

from tests.gpu import cases
from tests.support.ranks.resume_cases import fingerprint, rewound
from tests.support.training import difference
from tests.support.twin import on_twin, rules
from training.engine import graphs, hardware
from training.engine.loop import Trainer
from training.engine.moving import UserLossMode
from training.engine.packages import load_package
from training.engine.scoring import scoring_of
from training.engine.task import load_task
from training.programs.serve import answer_batch
from trainway.models.predictions import PredictOptions

every_case = pytest.mark.parametrize("name", cases.NAMES)


def results(case, package, device):
    """What evaluation, prediction, drift and serving get from a packaged model."""
    scoring, model = scoring_of(package), load_package(package, device)
    options = PredictOptions(new_tokens=3)
    found = [list(scoring.score(model, case.held_out, 0, 1))]
    found += [
        list(scoring.predict(model, case.items, options)),
        list(scoring.observe(model, case.items)),
    ]
    if scoring.tune_for_serving:
        scoring.tune_for_serving(model)
    found.append(answer_batch(scoring, model, case.items, options))
    assert not any("error" in answer for answer in (*found[1], *found[3])), found
    return tree_flatten(found)[0]


def assert_like_the_cpu(case, device):
    (trainer, weights), (_, expected) = case.train(device), case.train("cpu")
    if device != "cuda":  # whose dropout draws other numbers
        assert difference(weights, expected) < 1e-4, difference(weights, expected)
    (package := Path("package")).mkdir()
    trainer.task.package(weights, package, trainer.task.calibration(trainer.best_scores, print))
    # TF32's rounding would reorder boxes whose scores are close.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        found, expected = (results(case, package, one) for one in (f"{device}:0", "cpu"))
    close = [
        pytest.approx(one, rel=1e-2, abs=1e-3) if isinstance(one, float) else one
        for one in expected
    ]
    assert found == close, (found, expected)


@every_case
@on_twin
def test_a_device_gives_the_results_of_the_cpu(name, accelerator, shards, tiny_models):
    hardware.choose_kernels(deterministic=True)
    assert_like_the_cpu(cases.prepare(name, shards, tiny_models), accelerator)


@every_case
@on_twin
def test_so_does_one_with_the_rules_of_mps(name, shards, tiny_models):
    rules.State.is_mps = True
    assert_like_the_cpu(cases.prepare(name, shards, tiny_models), "twin")


@every_case
@on_twin
def test_a_run_in_16_bits_resumes_to_the_same_weights(name, accelerator, shards, tiny_models):
    hardware.choose_kernels(deterministic=True)
    case = cases.prepare(name, shards, tiny_models)
    more = ["train.precision=bf16", "train.checkpoint_steps=3", "train.checkpoints_kept=9"]
    whole = fingerprint(*case.train(accelerator, *more, folder="whole"))
    assert fingerprint(*case.train(accelerator, *more, folder=rewound("whole", 3, "cut"))) == whole


@pytest.mark.parametrize(
    ("name", "more"),
    [
        # torchvision's detection losses count their matches on the host.
        *((name, ["train.precision=bf16"]) for name in cases.NAMES if name != "detection"),
        ("small-cnn", ["train.precision=fp16", "train.clip_norm=1", "train.data_on_device=true"]),
        ("small-cnn", ["train.precision=fp16", "train.optimizer=adamw", "train.mixup=0.2"]),
        ("small-cnn", ["train.precision=fp16", "train.optimizer=muon"]),
    ],
)
@on_twin
def test_a_step_never_waits_for_the_device(name, more, accelerator, shards, tiny_models):
    case, world = cases.prepare(name, shards, tiny_models), cases.world_on(accelerator)
    spec = case.load(*more)
    trainer = Trainer(load_task(spec, case.inputs), spec.train, world, 2, case.inputs.get("code"))
    first, *_, last = trainer._loaded(trainer.task.training_batch, trainer.epoch_micro_batches(1))
    trainer._step(first, 1e-3)  # which tunes
    backend = graphs.BACKENDS[accelerator](world.device)
    with backend.warming_up() as waits:
        totals = trainer._step(last, 1e-3)
    with backend.warming_up() as of_reading:
        assert totals["loss"].isfinite()
    assert (waits, len(of_reading)) == ([], 1), waits


@on_twin
def test_a_loss_sees_changes_to_its_tensors_and_loses_no_write(accelerator):
    mode, weights, there = UserLossMode(), torch.ones(2), torch.ones(2, device=accelerator)
    for change in (weights.fill_, weights.numpy().fill):
        for value in (2, 3):
            change(value)
            with mode.on(accelerator):
                assert (there * weights).tolist() == [value] * 2
    with pytest.raises(RuntimeError), mode.on(accelerator):
        weights += there


@on_twin
def test_the_twin_refuses_what_cuda_does():
    there, here = torch.ones(2, device="twin"), torch.ones(2)
    refused = [
        lambda: there + here,
        lambda: here[there.long()],
        there.numpy,
        lambda: torch.rand(2, device="twin", generator=torch.Generator()),
        lambda: torch.autocast("twin", torch.bfloat16)(torch.nn.BCELoss())(there, there),
        lambda: graphs.BACKENDS["twin"]("twin").capture(there.sum().item),
        lambda: graphs.BACKENDS["twin"]("twin").capture(lambda: here.to("twin", non_blocking=True)),
    ]
    for attempt in refused:
        with pytest.raises((RuntimeError, TypeError)):
            attempt()
    with torch.autocast("twin", torch.bfloat16):
        assert (there @ there).dtype == torch.bfloat16
