"""The training task for a custom `trainway.Recipe`. As a subprocess call, it tries a recipe out."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from training.engine import batches, plugins
from training.engine.moving import UserLossMode, in_full_precision
from training.engine.packages import add_code, providers_of, write_package
from training.engine.prefetch import Load
from training.engine.task import Batch, MicroBatch, TrainingTask
from training.engine.validation import as_array, choose_validation
from trainway.core.errors import BadInput
from trainway.distributed import recipe as public
from trainway.distributed.checkpoints.sampler import load_seeded
from trainway.distributed.user_code import blaming
from trainway.models.config import ModelConfig
from trainway.recipes.custom import inference
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec

INDEX = np.dtype([("split", "S5"), ("draw", "<i8")])
SAMPLES_TRIED = 3


def held_out_split(recipe: public.Recipe, folder: Path) -> tuple[str, Any]:
    """Return the name and the dataset of the split that is reported: `test`, or else `val`."""
    for split in ("test", "val"):
        if (samples := recipe.dataset(folder, split)) is not None and len(samples):
            return split, samples
    raise BadInput(
        "Its method dataset gives no samples for val or test, so nothing could be scored.",
        code="plugin.no_held_out_samples",
    )


def forward(model: torch.nn.Module, inputs: Any) -> Any:
    """Call the model, passing a dictionary of inputs as keyword arguments."""
    return model(**inputs) if isinstance(inputs, dict) else model(inputs)


class CustomTask(TrainingTask):
    """Adapts a user's `trainway.Recipe` to the training loop.

    Samples are numbered through `train`, and on through `val` if training may see that.
    """

    def __init__(self, spec: Spec, inputs: dict[str, Path]) -> None:
        self.spec, self.code, folder = spec, inputs.get("code"), inputs["train"]
        before = set(sys.modules)
        kind = plugins.load_plugin("recipe", spec.recipe, self.code)
        self.imported = set(sys.modules) - before
        if not (isinstance(kind, type) and issubclass(kind, public.Recipe)):
            raise BadInput("It is not a subclass of trainway.Recipe.", code="plugin.not_a_recipe")
        self.recipe, self.user_loss_mode = kind(**spec.model.args), UserLossMode()
        self.training = self.recipe.dataset(folder, "train")
        if self.training is None or len(self.training) < 2:
            raise BadInput(
                "Its method dataset gives fewer than two samples for train.",
                code="plugin.too_few_samples",
            )
        self.reported_split, _ = held_out_split(self.recipe, folder)
        # Early stopping chooses, so it must not see the split that is reported.
        stops = spec.train.early_stopping
        sees_val = self.reported_split == "test" if stops else spec.train.validate
        self.validation = self.recipe.dataset(folder, "val") if sees_val else None
        sizes = len(self.training), 0 if self.validation is None else len(self.validation)
        index = np.zeros(sum(sizes), INDEX)
        index["split"] = np.repeat([b"train", b"val"], sizes)
        index["draw"] = np.random.default_rng(0).permutation(len(index))
        self.train_samples, self.validation_split, self.validation_samples = choose_validation(
            index, spec.train, np.zeros(len(index), int)
        )

    def build_model(self) -> torch.nn.Module:
        return self.recipe.build_model()

    def loaders_of_user_code(self) -> list[Load]:
        return [self.training_batch, self.validation_batch]

    def metrics(self, scores: dict[str, np.ndarray]) -> dict[str, float]:
        return {name: float(value) for name, value in self.recipe.metrics(scores).items()}

    def _sample(self, number: int) -> Any:
        count = len(self.training)
        return self.training[number] if number < count else self.validation[number - count]  # type: ignore[index]

    def training_batch(self, micro_batch: MicroBatch) -> Batch:
        seed, epoch = self.spec.train.seed, micro_batch.epoch
        samples = load_seeded(self._sample, micro_batch.samples, seed, epoch)
        if not (isinstance(samples[0], tuple | list) and len(samples[0]) == 2):
            raise BadInput(
                "Each item of its dataset must be a pair of inputs and targets.",
                code="plugin.bad_sample",
            )
        inputs, targets = default_collate(samples)
        return {
            "inputs": inputs,
            "targets": targets,
            "counts": torch.from_numpy(micro_batch.counts),
        }

    validation_batch = training_batch

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        outputs, counts = forward(model, batch["inputs"]), batch["counts"]
        outputs, targets = in_full_precision(outputs), batch["targets"]
        with self.user_loss_mode.on(counts.device):
            losses = plugins.check_sample_losses(self.recipe.loss(outputs, targets), len(counts))
            summed = {"loss": (losses.float() * counts).sum(), "count": counts.sum()}
            if model.training:
                return summed
            return summed | {"scores": self.recipe.scores(outputs, targets)}

    def package(
        self, weights: dict[str, torch.Tensor], folder: Path, calibration: ModelConfig
    ) -> None:
        config: ModelConfig = {
            "recipe": self.spec.recipe,
            "args": self.spec.model.args,
            "classes": [],
        }
        libraries = {"torch", "numpy", "safetensors", *providers_of(self.imported)}
        write_package(folder, weights, inference, config, libraries)
        add_code(folder, self.code)


def try_out(settings: Tree, data: str, code: str | None) -> dict[str, list[str]]:
    """Train on one batch and score it, and return the names of the recipe's `metrics`."""
    spec, folder = Spec.model_validate(settings), Path(code) if code else None
    inputs = {"train": Path(data)} | ({"code": folder} if folder else {})
    plugins.load_plugin("recipe", spec.recipe, folder)
    with blaming("recipe", spec.recipe, folder):
        task = CustomTask(spec, inputs)
        model = task.build_model()
        (first,) = batches.micro_batches(task.train_samples[:SAMPLES_TRIED], 1, 0, 0, 1, 1)
        batch = task.training_batch(first)
        task.loss_and_metrics(model.train(), batch)["loss"].backward()
        with torch.no_grad():
            scores = task.loss_and_metrics(model.eval(), batch)["scores"]
        for name, values in scores.items():
            if not torch.is_tensor(values) or values.shape[:1] != first.samples.shape:
                raise BadInput(
                    f"Its score {name} must be a tensor with a row for each sample.",
                    code="plugin.bad_score",
                )
        arrays = {name: as_array(values) for name, values in scores.items()}
        return {"metrics": ["loss", *(task.metrics(arrays) if arrays else ())]}


TASK = CustomTask

if __name__ == "__main__":
    reply_to_call(try_out)
