"""What is done for speed must give what the plain way gives."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2.functional import resized_crop

from training.engine import batches, muon
from training.engine.optimization import build_optimizer
from training.image import augment, network, small_maps
from training.image.task import ImageTask
from trainway.pipeline.validation import load_spec
from trainway.recipes.image.inference import normalise
from trainway.spec.model import Augment, Model, Train


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 6), pairs(1, 3), pairs(1, 2), pairs(0, 2), st.booleans(), st.booleans())
def test_convolutions_by_taps_match_torchs(sides, kernel, stride, padding, bias, frozen):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(64, 65, kernel, stride, padding, bias=bias).double()
    plain.to(memory_format=torch.channels_last).weight.requires_grad_(not frozen)
    small_maps.speed_up(fast := copy.deepcopy(plain))
    inputs = torch.randn(2, 64, *map(max, sides, kernel), dtype=torch.double, requires_grad=True)
    found = []
    for layer in (plain, fast):
        outputs, learning = (
            layer(inputs).relu_(),
            [p for p in layer.parameters() if p.requires_grad],
        )
        found.append([outputs, *torch.autograd.grad(outputs.sin().sum(), [inputs, *learning])])
    torch.testing.assert_close(*found)


def test_only_small_maps_go_by_taps():
    layer = torch.nn.Conv2d(64, 64, 3, padding=1, bias=False).to(memory_format=torch.channels_last)
    small_maps.speed_up(layer)
    ways = [layer(torch.ones(1, 64, side, side)).grad_fn.name() for side in (2, 4, 5)]
    assert ["Taps" in way for way in ways] == [True, True, False]


@pytest.mark.parametrize("name", ["resnet10t", "torchvision/resnet18"])
def test_pooling_first_changes_no_output_or_gradient(name):
    plain, images, found = (
        network.build(Model(name=name), 3, None, None),
        torch.randn(2, 3, 40, 40),
        [],
    )
    network.pool_first(fast := copy.deepcopy(plain))
    for model in (plain, fast):
        found.append(torch.autograd.grad(model(images).square().sum(), [*model.parameters()]))
    assert type(fast.maxpool) is torch.nn.ReLU and all(map(torch.equal, *found))


@pytest.mark.parametrize("channels", [1, 3])
def test_normalising_by_rows_matches_broadcasting(channels):
    pixels, mean, std = torch.rand(2, channels, 5, 7) * 255, [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
    before, (shift, scale) = pixels.clone(), torch.tensor([mean, std]).view(2, 3, 1, 1)
    torch.testing.assert_close(normalise(pixels, mean, std), (before / 255 - shift) / scale)
    assert pixels.equal(before)


@pytest.mark.parametrize("shape", [(64, 200), (48, 20)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    optimizers = (
        muon.Muon([{"params": [ours], "orthogonal": True, "weight_decay": 0.1}], 0.01, 0.9),
        torch.optim.Muon([theirs], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        ours.grad = (gradient := torch.randn(shape)).clone()
        theirs.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()  # theirs rounds to bf16


def test_muon_leaves_the_last_layer_to_adamw_and_its_state_loads():
    def made():
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 130, 3), torch.nn.Flatten(), torch.nn.Linear(130, 2)
        model = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
        return model, build_optimizer(model, Train(optimizer="muon"))

    def step(model, optimizer):
        model(torch.arange(54.0).view(2, 3, 3, 3).sin()).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    first, second = made(), made()
    step(*first)
    kinds = ["velocity" in first[1].state[one] for one in first[0].parameters()]
    assert kinds == [True, False, False, False]
    for old, new in zip(first, second, strict=True):
        new.load_state_dict(copy.deepcopy(old.state_dict()))
    step(*first)
    step(*second)
    assert all(map(torch.equal, first[0].parameters(), second[0].parameters()))


@given(pairs(4, 60), st.sampled_from([1, 3]), st.integers(4, 32), st.booleans(), st.booleans())
def test_the_accelerators_way_to_crop_matches_torchvisions(sides, channels, size, crop, flip):
    random, settings = np.random.default_rng(0), Augment(crop=crop, flip=flip)
    images = [
        random.integers(256, size=(*own, channels), dtype=np.uint8)
        for own in (sides, (9, 30), sides[::-1])
    ]
    chance = augment.draws(0, 1, np.arange(3))
    found = augment.resize_crops(augment.pad_crops(images, size, settings, chance))
    for pixels, own, result in zip(images, chance, found, strict=True):
        shape = pixels.shape[:2]
        box = (
            augment.random_box(*shape, 0.35, own[augment.CROP])
            if crop
            else augment.centre_box(*shape)
        )
        expected = resized_crop(torch.from_numpy(pixels).permute(2, 0, 1).float(), *box, [size] * 2)
        expected = expected.flip(2) if flip and own[augment.FLIP] < 0.5 else expected
        torch.testing.assert_close(result, expected.expand(3, -1, -1), atol=0.01, rtol=0)


def test_images_grow_to_their_final_size(shards):
    spec = load_spec("digits", ["train.progressive_sizes=[4, 6]"])
    recipe, sizes = ImageTask(spec, {"train": shards["train"]}), []
    for step in range(6):
        (piece,) = batches.micro_batches(recipe.train_samples[:4], 1, step, 0, 1, 1, step / 6)
        sizes.append(recipe.training_batch(piece)["pixels"].shape[-1])
    assert sizes == [4, 4, 6, 6, 8, 8] and recipe.validation_batch(piece)["pixels"].shape[-1] == 8
