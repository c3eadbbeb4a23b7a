"""Where a training batch's pixels come from. All sources make the same crops from the same draws."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch

from training.engine.task import Batch
from training.image import augment
from trainway.recipes.image.data.shards import Shards
from trainway.spec.model import Augment

MAX_SHARE_OF_MEMORY = 0.4  # of what is free on the device; the rest is for training
IMAGES_PER_COPY = 1024

Images = Callable[[np.ndarray, int, int], list[np.ndarray]]  # from samples, size and epoch


class BatchSource(Protocol):
    """Makes a training batch's crops in two parts: one on the host, and one on the device."""

    def select(self, samples: np.ndarray, size: int, epoch: int, random_draws: np.ndarray) -> Batch:
        """Do the host's part, which may run on any thread, ahead of the step."""

    def pixels(self, batch: Batch) -> torch.Tensor:
        """Do the device's part, and return N x channels x size x size pixels from 0 to 255.

        It never waits for the device.
        """


class CutOnHost:
    """Crops and resizes on the host. It is for training on CPUs, which are fastest on bytes."""

    def __init__(self, images: Images, settings: Augment) -> None:
        self.images, self.settings = images, settings

    def select(self, samples: np.ndarray, size: int, epoch: int, random_draws: np.ndarray) -> Batch:
        images = self.images(samples, size, epoch)
        return {"pixels": augment.crop_and_resize(images, size, self.settings, random_draws)}

    def pixels(self, batch: Batch) -> torch.Tensor:
        return batch["pixels"]


class ResizedOnDevice(CutOnHost):
    """Resizes on the accelerator, so that the host only copies each crop's bytes."""

    def select(self, samples: np.ndarray, size: int, epoch: int, random_draws: np.ndarray) -> Batch:
        return augment.pad_crops(
            self.images(samples, size, epoch), size, self.settings, random_draws
        )

    def pixels(self, batch: Batch) -> torch.Tensor:
        return augment.resize_crops(batch)


class InDeviceMemory:
    """Keeps all images end to end on the device, so that the host sends only where each crop is."""

    def __init__(
        self, shards: Shards, samples: np.ndarray, settings: Augment, device: torch.device
    ) -> None:
        self.settings, self.shapes = settings, shards.index["shape"].astype(np.int64)
        heights, widths, channels = self.shapes[samples].T
        self.channels = int(channels.max())
        sizes = heights * widths * self.channels
        self.starts = np.zeros(len(shards), np.int64)
        self.starts[samples] = np.cumsum(sizes) - sizes
        # Every batch has the shape of the largest crop, as a CUDA graph needs.
        longest = np.ceil(np.minimum(heights, widths) * np.exp(augment.ASPECT)) + 1
        self.height = int(np.minimum(heights, longest).max())
        row = int(np.minimum(widths, longest).max()) * self.channels
        flat = torch.zeros(int(sizes.sum()) + row, dtype=torch.uint8, device=device)
        for first in range(0, len(samples), IMAGES_PER_COPY):
            some = samples[first : first + IMAGES_PER_COPY]
            part = np.concatenate([self._bytes_of(shards.pixels(sample)) for sample in some])
            flat[self.starts[some[0]] :][: len(part)].copy_(torch.from_numpy(part))
        self.rows = flat.unfold(0, row, 1)  # a view, with the row that begins at each byte

    def _bytes_of(self, pixels: np.ndarray) -> np.ndarray:
        return np.broadcast_to(pixels, (*pixels.shape[:2], self.channels)).reshape(-1)

    @staticmethod
    def obstacle(shards: Shards, samples: np.ndarray, free_bytes: int) -> str | None:
        """Return why the images cannot be kept on the device, or None if they can."""
        heights, widths, channels = shards.index["shape"][samples].astype(np.int64).T
        if not heights.all():
            return "they are packed as their original files; see data.shards"
        needed, room = (heights * widths).sum() * channels.max(), MAX_SHARE_OF_MEMORY * free_bytes
        if needed > room:
            return f"they take {needed / 1e9:.1f} GB, and there is room for {room / 1e9:.1f} GB"
        return None

    def select(self, samples: np.ndarray, size: int, epoch: int, random_draws: np.ndarray) -> Batch:
        shapes = self.shapes[samples]
        pairs = zip(shapes.tolist(), random_draws, strict=True)
        boxes = np.array(
            [
                augment.box(shape[0], shape[1], self.settings, sample_draws)
                for shape, sample_draws in pairs
            ]
        )
        top, left, tall, _ = boxes.T[..., None]
        # Lines past the crop get no weight.
        lines = top + np.minimum(np.arange(self.height), tall - 1)
        starts = self.starts[samples, None] + (lines * shapes[:, 1:2] + left) * self.channels
        grid = augment.grid(boxes[:, 2:], size, self.settings, random_draws)
        return {"row_starts": torch.from_numpy(starts)} | grid

    def pixels(self, batch: Batch) -> torch.Tensor:
        regions = self.rows[batch["row_starts"]].unflatten(2, (-1, self.channels))
        return augment.resize_crops(batch | {"regions": regions}).expand(-1, 3, -1, -1)
