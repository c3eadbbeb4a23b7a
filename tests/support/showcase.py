"""A home with a run of each kind of problem, for the web app to show."""

import shutil
import subprocess
from types import SimpleNamespace

import numpy as np

from tests.support import recipes
from tests.support.data import orders, write_images, write_tiny_models
from tests.support.runs import run_stages

AWKWARD = "=**b** <i>:red[x] $y$"
MISLABELLED = 3  # blue images among the green ones


def _images(folder):
    images = write_images(folder / "colours", 30)
    (images / "red").rename(images / AWKWARD)
    for number in range(MISLABELLED):
        shutil.move(images / f"blue/{number}.png", images / f"green/blue-{number}.png")
    train = {"epochs": 8, "batch_size": 12, "image_size": 8, "lr": 1e-2, "profile": True}
    return {
        "recipe": "image",
        "data": {"source": images},
        "model": {"name": "small-cnn"},
        "train": train,
    }


def _table(folder, label):
    table = orders(300)
    table["refund"] = table.late  # which gives the label away
    table["cost"] = table.price.fillna(0) * 2 + np.random.default_rng(0).normal(0, 50, 300)
    table.to_csv(folder / "orders.csv", index=False)
    return {"recipe": "tabular", "data": {"source": "orders.csv", "label": label}}


def _unscored(folder):
    (folder / "train.py").write_text("import sys\nopen(sys.argv[1] + '/model.pkl', 'w').write('w')")
    return {"recipe": "script", "script": {"command": "python train.py {output}"}}


DRAWS = """
import argparse, matplotlib.pyplot as plt
parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=384)
parser.parse_args()
plt.plot([1, 3, 2])
plt.savefig("fit.png")
"""


def _drawn(folder):
    """A script in a repository, with settings and a figure, which leaves no model."""
    (folder / "train.py").write_text(DRAWS)
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-qb", "work"], ["add", "."], ["commit", "-qm", "Draw"]):
        subprocess.run([*git, *words], check=True)
    return {"recipe": "script", "script": {"command": "python train.py"}}


def fill(home, folder, names=None):
    """Train each in a folder of its own, and return the runs by their models' names."""
    request = SimpleNamespace(
        getfixturevalue=lambda _: write_tiny_models(folder / "tiny", ["llama"])
    )
    specs = {
        "colours": _images,
        "late": lambda own: _table(own, "late"),
        "cost": lambda own: _table(own, "cost"),
        "tagged": lambda own: recipes.multi_label(own, request).spec,
        "chat": lambda own: recipes.chat(own, request).spec,
        "sums": lambda own: recipes.own(own, request).spec,
        "boxes": lambda own: recipes.detection(own, request).spec | {"recipe": "detection"},
        "masks": lambda own: recipes.segmentation(own, request).spec | {"recipe": "segmentation"},
        "unscored": _unscored,
        "drawn": _drawn,
    }
    runs = {}
    for name in names or specs:
        (own := folder / name).mkdir()
        settings = specs[name](own) | {"name": name}
        runs[name] = run_stages(home, recipes.write_spec(own, settings["recipe"], settings, 1))
    return runs
