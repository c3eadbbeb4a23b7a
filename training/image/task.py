"""Image classification: samples, batches, loss and packaging."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from training.classification.classifier import Classifier
from training.engine import hardware
from training.engine.hardware import free_memory
from training.engine.moving import to_device
from training.engine.packages import add_code, providers_of, write_package
from training.engine.prefetch import Load
from training.engine.report import fallback_message
from training.engine.task import Batch, MicroBatch
from training.image import augment, network, small_maps
from training.image.prepare import IMAGENET
from training.image.sources import BatchSource, CutOnHost, InDeviceMemory, ResizedOnDevice
from trainway.core.files import read_json
from trainway.distributed.checkpoints.sampler import load_seeded
from trainway.models.config import ModelConfig
from trainway.recipes.image import inference
from trainway.recipes.image.data.shards import Shards
from trainway.spec.model import Spec

# Random crops show objects larger than whole images do, so scoring trims the border too.
CENTRE_SHARE = 0.9
IMAGES_SHOWN, MIN_SIDE_SHOWN = 32, 96
LIBRARIES = ("torch", "torchvision", "timm", "safetensors", "numpy", "pillow")


class ImageTask(Classifier):
    """Trains a timm, torchvision or custom network on packed images."""

    def __init__(self, spec: Spec, inputs: dict[str, Path]) -> None:
        self.inputs, self.shards = inputs, (shards := Shards(inputs["train"]))
        super().__init__(spec, inputs.get("code"), shards.index, shards.classes, shards.labels)
        self.transform = None
        if spec.train.transform:
            from training.image.transform import CustomTransform  # noqa: PLC0415 (start-up time)

            self.transform = CustomTransform(spec.train.transform, self.code)
        start = inputs.get("start")
        self.statistics = read_json(start / "statistics.json") if start else IMAGENET
        self.centre_share = CENTRE_SHARE if spec.train.augment.crop else 1.0
        self.source: BatchSource = CutOnHost(self._images, spec.train.augment)
        self.scored_pixels: dict[bytes, np.ndarray] | None = None  # by samples, for later epochs

    def move_to(self, device: torch.device) -> str | None:
        if hardware.is_mps(device):  # In older torch, its batch norm is wrong for channels last.
            self.layout = torch.contiguous_format
            self.network.to(memory_format=self.layout)
        wanted, settings = self.train.data_on_device, self.train.augment
        if device.type != "cpu":
            self.source = ResizedOnDevice(self._images, settings)
        if not wanted or (wanted == "auto" and device.type == "cpu"):
            return None
        obstacle = InDeviceMemory.obstacle(self.shards, self.train_samples, free_memory(device))
        if self.transform or obstacle:
            reason = obstacle or "train.transform runs there"
            return fallback_message(wanted, f"The images stay on the host: {reason}.")
        self.source = InDeviceMemory(self.shards, self.train_samples, settings, device)
        self.scored_pixels = {}
        return None

    def build_model(self) -> torch.nn.Module:
        model = self.spec.model
        has_weights = model.pretrained or model.weights
        weights = self.inputs["start"] / "weights.safetensors" if has_weights else None
        before = set(sys.modules)
        built = network.build(model, len(self.shards.classes), self.inputs.get("code"), weights)
        self.imported = set(sys.modules) - before if ":" in model.name else set()
        # Channels-last convolutions are faster, but break a user's own `x.view(len(x), -1)`.
        self.layout = torch.contiguous_format if ":" in model.name else torch.channels_last
        network.pool_first(built)
        if not self.train.compile:
            small_maps.speed_up(built)
        self.network = built.to(memory_format=self.layout)
        return self.network

    def loaders_of_user_code(self) -> list[Load]:
        return [self.training_batch] if self.transform else []

    def training_batch(self, micro_batch: MicroBatch) -> Batch:
        # With mixup, each sample's partner is the one across the whole batch, on whichever rank.
        partners = (
            micro_batch.batch[::-1][micro_batch.positions]
            if self.train.mixup
            else micro_batch.batch[:0]
        )
        samples = np.concatenate([micro_batch.samples, partners])
        random_draws = augment.draws(self.train.seed, micro_batch.epoch, samples)
        sizes = [*self.train.progressive_sizes, self.train.image_size]
        size = sizes[int(micro_batch.progress * len(sizes))]
        batch = self.source.select(samples, size, micro_batch.epoch, random_draws)
        batch |= {
            "random_draws": torch.from_numpy(random_draws.astype(np.float32)),
            "labels": torch.from_numpy(self.labels[samples]),
            "weights": torch.from_numpy(self.sample_weights[samples]),
            "counts": torch.from_numpy(micro_batch.counts),
        }
        if alpha := self.train.mixup:
            random = np.random.default_rng([self.train.seed, micro_batch.epoch, micro_batch.step])
            mix = random.beta(alpha, alpha)
            batch["mix"] = torch.tensor(max(mix, 1 - mix))
        return batch

    def _images(self, samples: np.ndarray, size: int, epoch: int) -> list[np.ndarray]:
        if not (transform := self.transform):
            return [self.shards.pixels(sample) for sample in samples]
        return load_seeded(
            lambda sample: transform(self.shards.pixels(sample), size),
            samples,
            self.train.seed,
            epoch,
        )

    def validation_batch(self, micro_batch: MicroBatch) -> Batch:
        kept = {} if self.scored_pixels is None else self.scored_pixels
        if (key := micro_batch.samples.tobytes()) not in kept:
            images, size = map(self.shards.image, micro_batch.samples), self.train.image_size
            kept[key] = np.stack([inference.centre(one, size, self.centre_share) for one in images])
        pixels = kept[key]
        return {
            "pixels": torch.from_numpy(pixels).permute(0, 3, 1, 2),
            "labels": torch.from_numpy(self.shards.labels[micro_batch.samples]),
            "counts": torch.from_numpy(micro_batch.counts),
        }

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        counts, loss = batch["counts"], None
        logits = model(self.network_inputs(batch).contiguous(memory_format=self.layout)).float()
        labels = batch["labels"].split(len(counts))
        if "weights" in batch:  # Only training batches have them.
            pairs = zip(labels, batch["weights"].split(len(counts)), strict=True)
            losses = [weights * self.loss(logits, target) for target, weights in pairs]
            loss = torch.lerp(losses[1], losses[0], batch["mix"]) if "mix" in batch else losses[0]
        return self.sums(logits, labels[0], counts, loss)

    def network_inputs(self, batch: Batch) -> torch.Tensor:
        """Return a batch's normalised images.

        A training batch also gets colour jitter, erasing and mixup.
        """
        pixels = batch["pixels"] if "pixels" in batch else self.source.pixels(batch)
        settings = self.train.augment
        random_draws = batch.get("random_draws")  # Only training batches have them.
        if random_draws is not None and settings.color:
            pixels = augment.vary_color(pixels, settings.color, random_draws)
        inputs = inference.normalise(pixels, **self.statistics)
        if random_draws is not None and settings.erase:
            inputs = augment.erase(inputs, settings.erase, random_draws)
        if "mix" in batch:
            images, partners = inputs.chunk(2)
            return torch.lerp(partners, images, batch["mix"])
        return inputs

    def show_batch(self, micro_batch: MicroBatch, device: torch.device, folder: Path) -> None:
        """Save a batch as the network gets it, but with the normalisation undone."""
        inputs = self.network_inputs(to_device(self.training_batch(micro_batch), device))
        images = inputs[:IMAGES_SHOWN].permute(0, 2, 3, 1).cpu().numpy()
        pixels = (images * self.statistics["std"] + self.statistics["mean"]).clip(0, 1) * 255
        side, gap = max(pixels.shape[1], MIN_SIDE_SHOWN), 4
        columns, rows = min(len(pixels), 8), -(-len(pixels) // 8)
        sheet = Image.new("RGB", (columns * (side + gap) - gap, rows * (side + gap) - gap), "white")
        for number, one in enumerate(pixels.round().astype(np.uint8)):
            tile = Image.fromarray(one).resize((side, side), Image.Resampling.NEAREST)
            sheet.paste(tile, (number % 8 * (side + gap), number // 8 * (side + gap)))
        folder.mkdir(parents=True, exist_ok=True)
        sheet.save(folder / "augmented-batch.png", compress_level=1)

    def package(
        self, weights: dict[str, torch.Tensor], folder: Path, calibration: ModelConfig
    ) -> None:
        framing = {"size": self.train.image_size, "centre_share": self.centre_share}
        levels = {"levels": self.shards.levels} if self.shards.levels else {}
        config: ModelConfig = {
            "recipe": "image",
            "name": self.spec.model.name,
            "args": network.constructor_args(self.spec.model),
            "classes": self.shards.classes,
            "preprocessing": framing | self.statistics | levels,
        }
        # An environment of the user's own may lack the reader of HEIC.
        optional = ["pillow-heif"] if find_spec("pillow_heif") else []
        libraries = {*LIBRARIES, *optional, *providers_of(self.imported)}
        write_package(folder, weights, inference, config | self.config() | calibration, libraries)
        add_code(folder, self.code)


TASK = ImageTask
