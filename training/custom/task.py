"""The training task for a custom `trainway.Recipe`. As a subprocess call, it tries a recipe out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from training.custom import recipe_calls
from training.engine import batches, plugins
from training.engine.moving import UserLossMode, in_full_precision, to_device
from training.engine.packages import add_code, providers_of, write_package
from training.engine.prefetch import Load
from training.engine.task import Batch, MicroBatch, TrainingTask
from training.engine.validation import BatchScores, as_array, choose_validation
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
SHAPES_COMPARED = 32  # samples of each split


def held_out_split(recipe: public.Recipe, folder: Path) -> tuple[str, Any]:
    """Return the name and the dataset of the split that is reported: `test`, or else `val`."""
    for split in ("test", "val"):
        if (samples := recipe.dataset(folder, split)) is not None and len(samples):
            return split, samples
    raise BadInput(
        "Its method dataset gives no samples for val or test, so nothing could be scored.",
        code="plugin.no_held_out_samples",
    )


@torch.no_grad()
def score_batch(
    recipe: public.Recipe,
    network: torch.nn.Module,
    dataset: Any,
    numbers: Sequence[int],
    device: str,
    mode: UserLossMode,
) -> tuple[list[float], dict[str, BatchScores]]:
    """Score these held-out samples as one batch, and return their losses and scores.

    A model that computes its own loss gives one for the whole batch, or none.
    """
    samples = load_seeded(dataset.__getitem__, numbers, 0, 0)
    inputs, targets = to_device(recipe_calls.collate(recipe, samples, numbers[0], 0, 0), device)
    outputs = recipe.call_model(network, inputs, targets)
    with mode.on(device):
        if recipe_calls.overrides(recipe, "loss"):
            losses = recipe_calls.sample_losses(recipe, outputs, targets, len(numbers)).tolist()
        else:
            mean = recipe_calls.model_loss(outputs, is_required=False)
            losses = [] if mean is None else [mean.item()]
        return losses, recipe_calls.scores(recipe, outputs, targets, len(numbers))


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
        self.has_loss_method = recipe_calls.overrides(self.recipe, "loss")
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
        numbers, is_real = micro_batch.samples, micro_batch.counts > 0
        if not self.has_loss_method and is_real.any():
            # A model's own mean cannot leave padding out. Only a lone sample is padded, so copies
            # of it give the same mean.
            numbers = np.where(is_real, numbers, numbers[0])
        samples = load_seeded(self._sample, numbers, seed, epoch)
        inputs, targets = recipe_calls.collate(self.recipe, samples, numbers[0], seed, epoch)
        return {
            "inputs": inputs,
            "targets": targets,
            "counts": torch.from_numpy(micro_batch.counts),
        }

    validation_batch = training_batch

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        targets, counts = batch["targets"], batch["counts"]
        outputs = in_full_precision(self.recipe.call_model(model, batch["inputs"], targets))
        with self.user_loss_mode.on(counts.device):
            if self.has_loss_method:
                losses = recipe_calls.sample_losses(self.recipe, outputs, targets, len(counts))
                summed: dict[str, Any] = {"loss": (losses.float() * counts).sum()}
            else:  # With only padding this is 0, and its backward pass still reaches the other ranks.
                mean = recipe_calls.model_loss(outputs, is_required=model.training)
                summed = {} if mean is None else {"loss": mean * counts.sum()}
            summed["count"] = counts.sum()
            if not model.training:
                summed["scores"] = recipe_calls.scores(self.recipe, outputs, targets, len(counts))
            return summed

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
        held_out = held_out_split(task.recipe, Path(data))[1]
        if not recipe_calls.overrides(task.recipe, "collate"):
            for dataset in (task.training, task.validation, held_out):
                _require_equal_shapes(task.recipe, dataset)
        model = task.build_model()
        (first,) = batches.micro_batches(task.train_samples[:SAMPLES_TRIED], 1, 0, 0, 1, 1)
        batch = to_device(task.training_batch(first), "cpu")  # which gives it the loop's types
        task.loss_and_metrics(model.train(), batch)["loss"].backward()
        with torch.no_grad():
            results = task.loss_and_metrics(
                model.eval(), to_device(task.validation_batch(first), "cpu")
            )
        if recipe_calls.overrides(task.recipe, "collate") or not task.has_loss_method:
            _require_joinable_scores(task, model, held_out, results["scores"])
        arrays = {name: as_array(values) for name, values in results["scores"].items()}
        names = list(task.metrics(arrays)) if arrays else []
        return {"metrics": ["loss", *names] if "loss" in results else names}


def _spread_over(dataset: Any, count: int) -> list[int]:
    """Choose up to `count` sample numbers at even distances, from the first to the last."""
    return np.linspace(0, len(dataset) - 1, min(count, len(dataset))).round().astype(int).tolist()


def _require_equal_shapes(recipe: public.Recipe, dataset: Any) -> None:
    """Stack samples from all over a split with its first, which fails if their shapes differ."""
    if dataset is None or not len(dataset):
        return
    first = load_seeded(dataset.__getitem__, [0], 0, 0)
    for number in _spread_over(dataset, SHAPES_COMPARED)[1:]:
        pair = first + load_seeded(dataset.__getitem__, [number], 0, 0)
        recipe_calls.collate(recipe, pair, 0, 0, 0)


def _require_joinable_scores(
    task: CustomTask, model: torch.nn.Module, held_out: Any, scores: dict[str, BatchScores]
) -> None:
    """Score some held-out samples, and refuse a tensor whose rows differ in shape from `scores`."""
    for number in _spread_over(held_out, SAMPLES_TRIED):
        numbers = [number] * (2 if task.has_loss_method else 1)
        _, others = score_batch(task.recipe, model, held_out, numbers, "cpu", task.user_loss_mode)
        for name in scores.keys() & others.keys():
            one, other = (as_array(found[name]).shape[1:] for found in (scores, others))
            if one != other:
                raise BadInput(
                    f"Its score {name} has rows of shape {one} in one batch, and {other} in another.",
                    "Return a list with an item for each sample, since those may differ in shape.",
                    code="plugin.bad_score",
                )


TASK = CustomTask

if __name__ == "__main__":
    reply_to_call(try_out)
