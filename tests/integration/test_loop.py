"""The loop and the image recipe, in this process and on real ranks."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torchvision.transforms import functional as reference

from tests.support.ranks.train_cases import train_case
from tests.support.specs import small
from tests.support.training import ALONE, difference, train_on_ranks
from training.engine import batches
from training.engine.early_stopping import BestScore
from training.engine.optimization import learning_rate
from training.image import augment, network
from training.image.prepare import prepare
from training.image.task import ImageTask
from trainway.core.errors import BadInput, TrainwayError
from trainway.pipeline.validation import load_spec
from trainway.runtime.order import epoch_batches, steps_per_epoch
from trainway.spec.model import Augment, EarlyStopping, Model, Train

PLAIN = [
    "model.args={batch_norm: false, dropout: 0, width: 4}",
    "train.optimizer=sgd",
    "train.epochs=2",
]


ALL_AUGMENTS = "train.augment={color: 0.4, erase: 0.5}"


def settings(*overrides):
    return small("colours:1", *overrides)


def test_two_and_three_ranks_match_one(shards, tmp_path):
    everything = [
        ALL_AUGMENTS,
        "train.mixup=0.4",
        "train.label_smoothing=0.1",
        "train.clip_norm=0.5",
    ]
    cases = [
        settings(*PLAIN, "train.batch_size=11"),
        settings(*PLAIN, *everything, "train.class_weights={red: 3}", "train.accumulation=2"),
        settings(*PLAIN, "train.batch_size=3", "train.optimizer=adamw", "train.max_steps=5"),
        settings(*PLAIN, "train.epochs=9", "train.early_stopping={metric: loss, target: 1.2}"),
    ]
    alone = [train_case(case, shards["both"], ALONE) for case in cases]
    assert alone[3][0].step == 3  # every rank must stop there
    for ranks in (2, 3):
        together = train_on_ranks(ranks, [(case, str(shards["both"])) for case in cases])
        for (_, weights), other in zip(alone, together, strict=True):
            assert difference(weights, other) < 2e-5


@pytest.mark.parametrize(
    "override",
    [
        "train.augment.crop=true",
        "train.augment.flip=true",
        "train.augment.color=0.3",
        "train.augment.erase=0.5",
        "train.mixup=0.4",
        "train.label_smoothing=0.1",
        "train.class_weights={red: 3}",
        "train.clip_norm=0.01",
        "train.precision=bf16",
        "train.precision=fp16",
        "train.optimizer=adamw",
        "train.schedule=cosine",
        "train.weight_decay=0.5",
        "train.seed=1",
    ],
)
def test_each_setting_changes_the_weights(shards, override):
    _, plain = train_case(settings(*PLAIN), shards["both"], ALONE)
    _, changed = train_case(settings(*PLAIN, override), shards["both"], ALONE)
    assert 1e-6 < difference(plain, changed) < 2


def test_accumulation_changes_nothing(shards):
    _, whole = train_case(settings(*PLAIN), shards["both"], ALONE)
    _, pieces = train_case(settings(*PLAIN, "train.accumulation=5"), shards["both"], ALONE)
    assert difference(whole, pieces) < 1e-6


def test_a_non_finite_loss_stops_with_advice(shards):
    with pytest.raises(TrainwayError, match=r"non-finite.*Lower train\.lr"):
        train_case(settings(*PLAIN, "train.lr=1e30"), shards["both"], ALONE)


def test_early_stopping_keeps_the_best_weights(shards):
    steady = [*PLAIN, "train.schedule=constant", "train.warmup=0", "train.lr=0.05"]
    watch = "train.early_stopping={patience: 2}"
    trainer, kept = train_case(settings(*steady, watch, "train.epochs=50"), shards["both"], ALONE)
    assert trainer.step == (trainer.best.epoch + 2) * trainer.per_epoch
    _, then = train_case(
        settings(*steady, f"train.epochs={trainer.best.epoch}"), shards["both"], ALONE
    )
    assert difference(kept, then) == 0 < difference(kept, trainer.module.state_dict())


def test_with_one_held_out_split_early_stopping_watches_a_slice_of_train(shards):
    spec = load_spec("digits", settings("train.early_stopping.fraction=0.25"))
    recipe = ImageTask(spec, {"train": shards["train"]})
    assert recipe.validation_split == "tune"
    assert np.bincount(recipe.shards.labels[recipe.validation_samples]).tolist() == [3, 3, 3]
    assert sorted([*recipe.train_samples, *recipe.validation_samples]) == list(range(36))


def test_patience_counts_from_the_last_real_gain():
    rule, best = EarlyStopping(patience=2, min_delta=0.1), BestScore()
    assert [best.update(rule, s, e) for e, s in enumerate([0.5, 0.55, 0.52], 1)] == [
        True,
        True,
        False,
    ]
    assert (best.epoch, best.reason_to_stop(rule, 2)) == (2, None)
    assert "has not improved" in best.reason_to_stop(rule, 3)


@given(st.integers(1, 200), st.integers(1, 64), st.integers(1, 5), st.integers(1, 3))
def test_each_sample_counts_once_an_epoch_at_any_topology(samples, batch_size, ranks, accumulation):
    order = epoch_batches(np.arange(samples), batch_size, seed=3, epoch=1)
    assert len(order) == steps_per_epoch(samples, batch_size)
    assert sorted(np.concatenate(order)) == list(range(samples))
    for batch in order:
        parts = [
            p
            for r in range(ranks)
            for p in batches.micro_batches(batch, 1, 0, r, ranks, accumulation)
        ]
        assert len(parts) == ranks * accumulation
        assert min(len(part.samples) for part in parts) >= 2
        assert [n for part in parts for n in part.samples[part.counts == 1]] == list(batch)


def test_schedules():
    def rates(**options):
        return [learning_rate(Train(lr=1, **options), step, 1000, 100) for step in range(1000)]

    optimizer = torch.optim.SGD([torch.zeros(1)], 1)
    schedule, expected = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 1000), []
    for _ in range(1000):
        expected.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    assert rates() == pytest.approx(expected, abs=0.005)
    cosine = rates(schedule="cosine", warmup=0.2)
    assert [cosine[step] for step in (99, 200, 600)] == pytest.approx([0.5, 1, 0.5])
    steps = rates(schedule="step", decay_epochs=4)
    assert [steps[step] for step in (24, 399, 400, 800)] == pytest.approx([0.5, 1, 0.1, 0.01])


@given(st.integers(1, 500), st.integers(1, 500), st.floats(0.01, 1), st.integers(0, 99))
def test_crops_lie_inside_the_image(height, width, scale, sample):
    chance = augment.draws(0, 1, np.array([sample]))[0, augment.CROP]
    top, left, tall, wide = augment.random_box(height, width, scale, chance)
    assert 0 <= top < top + tall <= height
    assert 0 <= left < left + wide <= width


def test_augmentation_matches_torchvision():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    chance = augment.draws(0, 1, np.arange(6))
    cut = augment.crop_and_resize([pixels] * 6, 16, Augment(), chance)
    varied = augment.vary_color(cut, 0.4, torch.from_numpy(chance).float())
    for own, got, coloured in zip(chance, cut, varied, strict=True):
        box = augment.random_box(40, 50, Augment().crop_min_scale, own[augment.CROP])
        expected = reference.resized_crop(torch.from_numpy(pixels).permute(2, 0, 1), *box, [16, 16])
        expected = expected.flip(2) if own[augment.FLIP] < 0.5 else expected
        assert (got.int() - expected.int()).abs().max() <= 1
        expected = got / 255
        changes = (
            reference.adjust_brightness,
            reference.adjust_contrast,
            reference.adjust_saturation,
        )
        for change, amount in zip(changes, own[augment.COLOR], strict=True):
            expected = change(expected, 1 + 0.4 * (2 * amount - 1))
        assert torch.allclose(coloured / 255, expected, atol=1e-3)


def test_draws_are_uniform_and_differ_by_epoch():
    first, second = (augment.draws(0, epoch, np.arange(5000)) for epoch in (1, 2))
    assert np.abs(first.mean(0) - 0.5).max() < 0.02
    assert np.abs(np.corrcoef(np.hstack([first, second]).T) - np.eye(26)).max() < 0.06


@pytest.mark.parametrize("name", ["resnet10t", "torchvision/squeezenet1_1", "small-cnn"])
def test_a_frozen_backbone_keeps_the_weights_of_a_file(name, tmp_path):
    source = network.build(Model(name=name), 7, None, None).state_dict()
    torch.save({"state_dict": {f"module.{k}": v for k, v in source.items()}}, tmp_path / "w.pt")
    model = Model(name=name, weights=str(tmp_path / "w.pt"), freeze_backbone=True)
    prepare(model.model_dump(), 3, 32, None, str(tmp_path))
    built = network.build(model, 3, None, tmp_path / "weights.safetensors").train()
    built(torch.randn(4, 3, 32, 32)).sum().backward()
    learning = {key for key, value in built.named_parameters() if value.grad is not None}
    changed = {
        key for key, value in built.state_dict().items() if not torch.equal(value, source[key])
    }
    assert changed == learning
    assert len(learning) == 2


def test_weights_that_do_not_fit_are_refused_before_the_job(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "w.safetensors")
    (tmp_path / "w.pt").write_text("not weights")
    for file, words in (("w.safetensors", "do not fit"), ("w.pt", "does not hold plain weights")):
        with pytest.raises(BadInput, match=words):
            prepare(
                {"name": "small-cnn", "weights": str(tmp_path / file)}, 3, 8, None, str(tmp_path)
            )
