"""Trains each case to its end, and then again from its checkpoints of the given steps."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import torch

import trainway
from tests.support.ranks.train_cases import train_case
from trainway.distributed.checkpoints.state import State
from trainway.runtime import checkpoint_files


def rewound(folder, step, into):
    """A copy of the checkpoints as they were when `step` had just been saved."""
    shutil.copytree(folder, into)
    for later in checkpoint_files.list_complete(Path(into)):
        if later.step > step:
            shutil.rmtree(Path(into, later.name))
    return str(into)


def fingerprint(trainer, kept):
    """Of the weights to keep, and this rank's last weights, buffers and optimizer state."""
    last = State({"model": trainer.model, "optimizer": trainer.optimizer}).take()
    digest = hashlib.sha256(repr(last.own["optimizer"]).encode())
    for tensors in (kept, last.shared, last.own["model"]):
        for name, tensor in sorted(tensors.items()):
            local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
            as_bytes = local.contiguous().flatten().view(torch.uint8)  # NumPy has no bfloat16
            digest.update(name.encode() + as_bytes.numpy().tobytes())
    return digest.hexdigest()


def endings(overrides, inputs, world, steps, name):
    ends = [fingerprint(*train_case(overrides, inputs, world, folder=name))]
    for step in steps:
        folder = world.broadcast(world.is_main and rewound(name, step, f"{name}-{step}"))
        ends.append(fingerprint(*train_case(overrides, inputs, world, folder=folder)))
    return ends


if __name__ == "__main__":
    world = trainway.setup(seed=0)
    for name, (overrides, inputs, steps) in json.loads(sys.argv[1]).items():
        ends = world.all_gather(endings(overrides, inputs, world, steps, name))
        if world.is_main:
            Path(f"{name}.json").write_text(json.dumps(ends))
    trainway.cleanup()
