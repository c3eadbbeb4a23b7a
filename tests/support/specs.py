"""Specs, and users' code, that several tests train with."""

import json
from pathlib import Path


def small(source, *more):
    """Overrides that turn the preset `digits` into a run of a second, with two ranks, on `source`."""
    settings = ["name=colours", "train.epochs=6", "train.batch_size=12", "gate.min=null"]
    return [f"data.source={source}", "compute.processes_per_node=2", *settings, *more]


AWKWARD = 'it\'s $(touch x) {output} "q" %s\nline'


def project(folder, source, **spec):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(source)
    tree = {"recipe": "script", "script": {"command": "python train.py"}} | spec
    (folder / "spec.yaml").write_text(json.dumps(tree))
    return folder / "spec.yaml"


SLOWED = """
import os, time
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.2), nn.Flatten(), nn.Linear(288, num_classes))

    def forward(self, x):
        if os.path.exists(os.environ.get("SLOW_WHILE", "")):
            time.sleep(float(os.environ.get("PAUSE", 0.3)))
        return super().forward(x)
"""


def table_spec(source, label, **more):
    Path("spec.yaml").write_text(
        json.dumps({"recipe": "tabular", "data": {"source": str(source), "label": label}} | more)
    )
    return "spec.yaml"


GATED = """
import os, time
from sklearn.tree import DecisionTreeClassifier

class Gated(DecisionTreeClassifier):
    def fit(self, features, labels):
        with open(os.environ["FITS"], "a+") as file:
            print(os.getpid(), file=file, flush=True)
            file.seek(0)
            time.sleep(600 * (len(file.readlines()) == 2))
        return super().fit(features, labels)
"""


# All that varies from step to step, on `colours`: batches of 10, 10, 10 and 6, at two sizes.
BUSY = small("colours:1", "train.batch_size=10", "train.epochs=10", "train.progressive_sizes=[6]")
BUSY += ["train.augment={color: 0.2, erase: 0.5}", "train.mixup=0.3", "train.clip_norm=1"]
BUSY += [
    "model.args={dropout: 0.3, width: 4}",
    "train.data_on_device=true",
    "train.cuda_graphs=true",
]
