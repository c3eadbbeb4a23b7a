"""Images of more than 8 bits keep their contrast, by one rule for the dataset."""

import numpy as np
import pytest
from PIL import Image

from tests.support.data import deep_png
from tests.support.errors import raises
from tests.support.sources import add, write
from trainway.data.store.versions import Store
from trainway.recipes.image.data.shard_packer import pack
from trainway.recipes.image.data.shards import Shards

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


def scans(home, folder, black, white, as_type):
    """Each scan of the class `dim` is half as bright as those of `bright`."""
    for number in range(4):
        label, brightness = [("bright", 1), ("dim", 0.5)][number % 2]
        values = black + np.roll(RAMP, number, 0) * (white - black) * brightness
        if as_type == "colour":
            write(folder / f"{label}/{number}.png", deep_png(np.stack([values] * 3, 2)))
        else:
            Image.fromarray(values.astype(as_type)).save(
                write(folder / f"{label}/{number}.tif", "")
            )
    return add(home, folder)


@pytest.mark.parametrize("side", [None, 64])
@pytest.mark.parametrize(
    ("black", "white", "as_type"),
    [
        (0, 4095, "uint16"),
        (0, 1023, "colour"),
        (0, 255, "uint16"),
        (29_000, 31_000, "uint16"),
        (-1000, 3000, "int32"),
        (0, 0.01, "float32"),
        (0, 4000, "float32"),
    ],
)
def test_training_sees_the_contrast_and_the_difference_in_brightness(
    home, tmp_path, black, white, as_type, side
):
    version = scans(home, tmp_path / "set", black, white, as_type)
    shards = Shards(pack(Store(home), version.digest, ["train", "val"], side))
    for sample, label in enumerate(shards.labels):
        pixels = shards.pixels(sample)
        assert pixels.min() == 0
        assert int(pixels.max()) == pytest.approx([255, 127][label], abs=7)
        assert len(np.unique(pixels)) > 100


def test_images_that_fill_their_range_need_no_rule(home, tmp_path):
    version = scans(home, tmp_path / "set", 0, 65535, "uint16")
    assert Store(home).manifest(version.digest).columns == {}


def test_a_dead_pixel_does_not_darken_the_rest_and_mixed_depths_are_named(home, tmp_path):
    values = RAMP * 4095
    values[3, 3] = 65535
    write(tmp_path / "set/dim/dead.png", deep_png(values))
    assert scans(home, tmp_path / "set", 0, 4095, "uint16").report["levels"] == [0, 4095]
    write(tmp_path / "set/dim/full.png", deep_png(RAMP * 65535))
    with raises("image.mixed_depths", "nearly black"):
        add(home, tmp_path / "set")
    assert add(home, tmp_path / "set", read_as={"levels": "shared"})
