"""What training a detector and a segmenter share: the canvas, the batches' pixels and the package."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import cast

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from training.annotated import network
from training.annotated.augment import Placement
from training.engine import hardware
from training.engine.packages import add_code, describe_package, save_weights
from training.engine.task import Batch, MicroBatch, TrainingTask
from training.engine.validation import choose_validation
from training.image import augment
from training.image.network import pool_first
from trainway.models.config import ModelConfig
from trainway.recipes.annotated import network_parts, packaged
from trainway.recipes.annotated.packaged import PADDING, Size, fitted_size
from trainway.recipes.annotated.packed import PackedImages
from trainway.recipes.image import inference as images
from trainway.spec.model import Spec

STRIDE = 32  # of the coarsest feature map, and so a canvas's sides are multiples of it
FITTING_SHARE = 0.9  # of the training images, which get their full size on the canvas
IMAGES_SHOWN, COLUMNS_SHOWN = 8, 4
LIBRARIES = ("torch", "torchvision", "timm", "safetensors", "numpy", "pillow")


def choose_canvas(sizes: np.ndarray, longer_side: int) -> Size:
    """Choose the one size to which all images are padded, so that little of it is padding.

    With one size, what a network gives for an image does not depend on the others in its batch.
    """
    scaled = (sizes * longer_side / sizes.max(1, keepdims=True)).round()
    sides = np.quantile(scaled, FITTING_SHARE, axis=0, method="higher")
    width, height = (STRIDE * np.ceil(sides.clip(min=1) / STRIDE)).astype(int).tolist()
    return width, height


class AnnotatedTask(TrainingTask):
    """Trains on packed images that have boxes or masks. A subclass adds the targets and the loss."""

    inference: ModuleType  # which is copied into the package

    def __init__(self, spec: Spec, inputs: dict[str, Path]) -> None:
        self.spec, self.train, self.inputs = spec, spec.train, inputs
        self.code = inputs.get("code")
        self.packed = packed = PackedImages(inputs["train"])
        self.train_samples, self.validation_split, self.validation_samples = choose_validation(
            packed.index, spec.train, np.zeros(len(packed), int)
        )
        self.canvas = choose_canvas(packed.sizes[self.train_samples], spec.train.image_size)

    def targets(self, samples: np.ndarray, placements: Sequence[Placement]) -> Batch:
        """Move these samples' boxes or masks to their places, and return them as tensors."""
        raise NotImplementedError

    def draw_targets(self, image: Image.Image, batch: Batch, number: int) -> Image.Image:
        """Draw the targets of one sample of a batch over its canvas."""
        raise NotImplementedError

    def build_model(self) -> torch.nn.Module:
        model = self.spec.model
        built = network.build(self.spec.recipe, model.name, len(self.packed.classes), model.args)
        if model.pretrained or model.weights:
            weights = load_file(self.inputs["start"] / "weights.safetensors")
            built.load_state_dict(weights, strict=False)  # `prepare` has checked them.
            network.keep_statistics(built, weights)
        if model.freeze_backbone:
            network.backbone_of(built).requires_grad_(False)
        pool_first(network.backbone_of(built))
        self.network = built.to(memory_format=torch.channels_last)
        return self.network

    def move_to(self, device: torch.device) -> str | None:
        if hardware.is_mps(device):  # In older torch, its batch norm is wrong for channels last.
            self.network.to(memory_format=torch.contiguous_format)
            self.network.normalize.channels_last = False
        return None

    def original_size(self, sample: int) -> Size:
        width, height = self.packed.sizes[sample].tolist()
        return width, height

    def fitted_size(self, sample: int) -> Size:
        return fitted_size(self.original_size(sample), self.train.image_size, self.canvas)

    def training_batch(self, micro_batch: MicroBatch) -> Batch:
        # Padding repeats the first sample, so a loss that is a mean over the batch is still its own.
        samples = np.where(micro_batch.counts > 0, micro_batch.samples, micro_batch.samples[0])
        draws = augment.draws(self.train.seed, micro_batch.epoch, samples)
        placements = [
            Placement.at_random(self.canvas, self.fitted_size(sample), self.train.augment, own)
            for sample, own in zip(samples, draws, strict=True)
        ]
        batch = self._load(samples, placements, micro_batch.counts)
        return batch | {"random_draws": torch.from_numpy(draws.astype(np.float32))}

    def validation_batch(self, micro_batch: MicroBatch) -> Batch:
        samples = micro_batch.samples
        placements = [Placement(self.canvas, self.fitted_size(sample)) for sample in samples]
        return self._load(samples, placements, micro_batch.counts)

    def _load(self, samples: np.ndarray, placements: list[Placement], counts: np.ndarray) -> Batch:
        pixels = [
            placement.move_image(self.packed.image(sample), Image.Resampling.BILINEAR, PADDING)
            for sample, placement in zip(samples, placements, strict=True)
        ]
        tensors = {"pixels": torch.from_numpy(np.stack(pixels)), "counts": torch.from_numpy(counts)}
        return tensors | self.targets(samples, placements)

    def network_inputs(self, batch: Batch) -> torch.Tensor:
        """Return a batch's N x H x W x 3 pixels. A training batch also gets colour jitter."""
        pixels, strength = batch["pixels"], self.train.augment.color
        if not (strength and "random_draws" in batch):
            return pixels
        varied = augment.vary_color(pixels.permute(0, 3, 1, 2), strength, batch["random_draws"])
        return varied.permute(0, 2, 3, 1).contiguous()

    def show_batch(self, micro_batch: MicroBatch, device: torch.device, folder: Path) -> None:
        """Save a training batch with its targets drawn on it."""
        batch = self.training_batch(micro_batch)
        canvases = self.network_inputs(batch)[:IMAGES_SHOWN].to(torch.uint8).numpy()
        width, height = (side + 4 for side in self.canvas)
        columns, rows = min(len(canvases), COLUMNS_SHOWN), -(-len(canvases) // COLUMNS_SHOWN)
        sheet = Image.new("RGB", (columns * width - 4, rows * height - 4), "white")
        for number, pixels in enumerate(canvases):
            row, column = divmod(number, COLUMNS_SHOWN)
            drawn = self.draw_targets(Image.fromarray(pixels), batch, number)
            sheet.paste(drawn, (column * width, row * height))
        folder.mkdir(parents=True, exist_ok=True)
        sheet.save(folder / "augmented-batch.png", compress_level=1)

    def package(
        self, weights: dict[str, torch.Tensor], folder: Path, calibration: ModelConfig
    ) -> None:
        levels = {"levels": self.packed.levels} if self.packed.levels else {}
        config = {
            "recipe": self.spec.recipe,
            "name": self.spec.model.name,
            "args": self.spec.model.args,
            "classes": self.packed.classes,
            "preprocessing": {"size": self.train.image_size, "canvas": self.canvas, **levels},
        }
        # An environment of the user's own may lack the reader of HEIC.
        libraries = [*LIBRARIES, *(["pillow-heif"] if find_spec("pillow_heif") else [])]
        helpers = packaged, network_parts, network.network_module(self.spec.recipe)
        save_weights(weights, folder / "weights.safetensors")
        described = cast(ModelConfig, config) | calibration
        describe_package(folder, self.inference, described, libraries, helpers)
        shutil.copyfile(images.__file__, folder / "images.py")
        add_code(folder, self.code)
