"""Training in this process or on real ranks, and comparing the weights."""

import json
import sys

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file

from tests.support.paths import SUPPORT
from tests.support.processes import start_cli
from trainway.distributed.world import World
from trainway.runtime import checkpoint_files

ALONE = World(0, 0, 1, torch.device("cpu"))


def train_on_ranks(ranks, cases):
    """The weights after each of `cases`, which are as `tests/support/ranks/train_cases.py` takes them."""
    program = sys.executable, SUPPORT / "ranks/train_cases.py", json.dumps(cases)
    process = start_cli("launch", "-n", ranks, "--", *program)
    err = process.communicate(timeout=600)[1]
    assert process.returncode == 0, err[-6000:]
    return [load_file(f"{number}.safetensors") for number in range(len(cases))]


def difference(weights, other):
    return max(float((weights[name] - other[name]).abs().max()) for name in weights)


def last_state(run):
    """The weights and the optimizer's state in the final checkpoint."""
    folder = run.folder / "train" / checkpoint_files.FOLDER
    reader = dcp.FileSystemReader(folder / checkpoint_files.list_complete(folder)[-1].name)
    shapes = reader.read_metadata().state_dict_metadata
    state = {name: torch.empty(about.size) for name, about in shapes.items()}
    dcp.load(state, storage_reader=reader, no_dist=True)
    return state
