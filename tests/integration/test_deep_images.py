"""Models of images with more than 8 bits."""

import numpy as np

from tests.support.data import deep_png
from tests.support.recipes import write_spec
from tests.support.runs import predicted, run_stages
from tests.support.sources import write


def test_a_model_of_deep_images_predicts_with_its_datasets_levels(home, tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        values = random.integers(0, 300, (8, 8)) + 700 * (number % 2)
        write(tmp_path / f"set/{['dim', 'bright'][number % 2]}/{number}.png", deep_png(values))
    train = {"epochs": 15, "batch_size": 8, "image_size": 8, "lr": 1e-2, "augment": False}
    spec = {"data": {"source": "set"}, "model": {"name": "small-cnn"}, "train": train}
    record = run_stages(home, write_spec(tmp_path, "image", spec, 1)).read()
    assert (record.metrics["accuracy"], record.gate.baseline.score) == (1, 0.5)
    rows = predicted(home, "spec", [tmp_path / "set/dim/0.png", tmp_path / "set/bright/1.png"])
    assert [row["label"] for row in rows] == ["dim", "bright"]
