"""Trains each of a list of cases on the ranks that it is started on, and saves the weights."""

import json
import sys
import uuid
from pathlib import Path

import torch
from safetensors.torch import save_file

import trainway
from training.engine.loop import Trainer
from training.engine.report import Report
from training.engine.task import load_task
from trainway.pipeline.validation import load_spec


def train_case(overrides, inputs, world, preset="digits", folder=None):
    spec = load_spec(preset, overrides)
    folders = inputs if isinstance(inputs, dict) else {"train": inputs}
    recipe = load_task(spec, {name: Path(folder) for name, folder in folders.items()})
    trainer = Trainer(recipe, spec.train, world, 1, recipe.code)
    history = trainway.History(world=world, report=False)
    folder = folder or world.broadcast(f"checkpoints-{uuid.uuid4().hex}")
    return trainer, trainer.fit(Report(history), Path(folder))


def about(trainer):
    """What this rank holds of the weights and the optimizer's state, and on which meshes."""
    parameters = list(trainer.model.parameters())
    moments = [value for state in trainer.optimizer.state.values() for value in state.values()]
    tensors = [t for t in (*parameters, *moments) if torch.is_tensor(t) and t.ndim]
    held = sum((t.to_local() if hasattr(t, "to_local") else t).numel() for t in tensors)
    meshes = {
        ",".join(
            f"{name}={size}" for name, size in zip(mesh.mesh_dim_names, mesh.shape, strict=True)
        )
        for parameter in parameters
        if (mesh := getattr(parameter, "device_mesh", None))
    }
    return {
        "share": str(held / sum(t.numel() for t in tensors)),
        "meshes": " ".join(sorted(meshes)),
    }


if __name__ == "__main__":
    world = trainway.setup(seed=0)
    for number, (overrides, inputs, *preset) in enumerate(json.loads(sys.argv[1])):
        trainer, weights = train_case(overrides, inputs, world, *preset)
        if world.is_main:
            save_file(weights, f"{number}.safetensors", about(trainer))
    trainway.cleanup()
