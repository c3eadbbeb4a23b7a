"""Augmentation, as a function of the seed, the epoch and the sample."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch.nn.functional import interpolate

from trainway.spec.model import Augment

# Which of a sample's random numbers decides what.
CROP, FLIP, COLOR, ERASE = slice(0, 4), 4, slice(5, 8), slice(8, 13)
DRAWS = 13
ASPECT = math.log(4 / 3)
SIDE_STEP = 32  # Padding to a multiple leaves few shapes for the allocator and for CUDA graphs.
LUMA = (0.299, 0.587, 0.114)


def draws(seed: int, epoch: int, samples: np.ndarray) -> np.ndarray:
    """Draw `DRAWS` numbers in [0, 1) for each sample, by SplitMix64 of a counter."""
    start = np.random.SeedSequence([seed, epoch]).generate_state(1, np.uint64)
    offsets = np.arange(DRAWS, dtype=np.uint64)
    counter = samples.astype(np.uint64)[:, None] * np.uint64(DRAWS) + offsets
    bits: np.ndarray = start + counter * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def random_box(
    height: int, width: int, min_scale: float, random_draws: np.ndarray
) -> tuple[int, ...]:
    """Return the top, left, height and width of a random crop with an aspect from 3:4 to 4:3."""
    scale, shape, down, across = random_draws.tolist()
    aspect = math.exp(ASPECT * (2 * shape - 1))
    largest = min(width * width / aspect, height * height * aspect)
    least = min(min_scale * height * width, largest)
    area = least + scale * (largest - least)
    tall = min(height, max(1, round(math.sqrt(area / aspect))))
    wide = min(width, max(1, round(math.sqrt(area * aspect))))
    return int(down * (height - tall + 1)), int(across * (width - wide + 1)), tall, wide


def centre_box(height: int, width: int) -> tuple[int, ...]:
    side = min(height, width)
    return (height - side) // 2, (width - side) // 2, side, side


def box(height: int, width: int, augment: Augment, random_draws: np.ndarray) -> tuple[int, ...]:
    """Return an image's crop: a random one if `augment.crop` is set, or else its central square."""
    if augment.crop:
        return random_box(height, width, augment.crop_min_scale, random_draws[CROP])
    return centre_box(height, width)


def _region(pixels: np.ndarray, augment: Augment, random_draws: np.ndarray) -> np.ndarray:
    top, left, tall, wide = box(pixels.shape[0], pixels.shape[1], augment, random_draws)
    return pixels[top : top + tall, left : left + wide]


def crop_and_resize(
    images: list[np.ndarray], size: int, augment: Augment, random_draws: np.ndarray
) -> torch.Tensor:
    """Crop, resize and flip, on bytes. The result is N x 3 x size x size, channels last."""
    batch = torch.empty(
        len(images), 3, size, size, dtype=torch.uint8, memory_format=torch.channels_last
    )
    for slot, pixels, sample_draws in zip(batch.split(1), images, random_draws, strict=True):
        # torch has vector code for bytes only if they are dense, with the channels last.
        dense = np.ascontiguousarray(_region(pixels, augment, sample_draws)[None])
        region = torch.from_numpy(dense).permute(0, 3, 1, 2)
        if region.shape[2:] != (size, size):
            region = interpolate(region, (size, size), mode="bilinear", antialias=True)
        slot.copy_(region.flip(3) if augment.flip and sample_draws[FLIP] < 0.5 else region)
    return batch


def pad_crops(
    images: list[np.ndarray], size: int, augment: Augment, random_draws: np.ndarray
) -> dict[str, torch.Tensor]:
    """Copy the crops into one padded array of bytes.

    This is the host's half of `cut` for an accelerator.
    """
    crops = [
        _region(pixels, augment, sample_draws)
        for pixels, sample_draws in zip(images, random_draws, strict=True)
    ]
    sides = np.array([crop.shape[:2] for crop in crops])
    largest = -(-sides.max(0) // SIDE_STEP) * SIDE_STEP
    padded = np.empty((len(crops), *largest, 3), np.uint8)  # the rest gets no weight
    for slot, crop in zip(padded, crops, strict=True):
        slot[: crop.shape[0], : crop.shape[1]] = crop
    return {"regions": torch.from_numpy(padded)} | grid(sides, size, augment, random_draws)


def grid(
    sides: np.ndarray, size: int, augment: Augment, random_draws: np.ndarray
) -> dict[str, torch.Tensor]:
    """Return each crop's height and width, and where in it each new pixel's centre lies."""
    centres = (np.arange(size, dtype=np.float32) + 0.5) / size
    mirrored = (random_draws[:, FLIP, None] < 0.5) & augment.flip
    return {
        "sides": torch.from_numpy(sides.astype(np.float32)),
        "down": torch.from_numpy(centres[None]),
        "across": torch.from_numpy(np.where(mirrored, centres[::-1], centres)),
    }


def resize_crops(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Resize and flip the crops on the device, as two matrix products for each image."""
    pixels = batch["regions"].float()
    tall, wide = batch["sides"].T[..., None, None]

    def weights(centres: torch.Tensor, side: torch.Tensor, padded: int) -> torch.Tensor:
        """Build a triangle filter around each new pixel, as wide as it needs to be against aliasing."""
        old = torch.arange(padded, device=pixels.device) + 0.5
        reach = (side / centres.shape[1]).clamp(min=1)
        near = (1 - (old - centres[..., None] * side).abs() / reach).relu() * (old < side)
        return near / near.sum(2, keepdim=True)

    with torch.autocast(pixels.device.type, enabled=False):
        rows = weights(batch["down"], tall, pixels.shape[1]) @ pixels.flatten(2)
        across = weights(batch["across"], wide, pixels.shape[2])
        return torch.einsum("nyxc,nzx->ncyz", rows.unflatten(2, pixels.shape[2:]), across)


def vary_color(pixels: torch.Tensor, strength: float, random_draws: torch.Tensor) -> torch.Tensor:
    """Jitter brightness, contrast and saturation, in that order, on the device."""
    factors = 1 + strength * (2 * random_draws[:, COLOR] - 1)
    brightness, contrast, saturation = factors.T[..., None, None, None]
    pixels = (pixels * brightness).clamp_(0, 255)
    pixels = torch.lerp(_grey(pixels).mean((2, 3), keepdim=True), pixels, contrast).clamp_(0, 255)
    return torch.lerp(_grey(pixels), pixels, saturation).clamp_(0, 255)


def _grey(pixels: torch.Tensor) -> torch.Tensor:
    return pixels[:, :1] * LUMA[0] + pixels[:, 1:2] * LUMA[1] + pixels[:, 2:] * LUMA[2]


def erase(inputs: torch.Tensor, share: float, random_draws: torch.Tensor) -> torch.Tensor:
    """Blank a rectangle, 15 to 55% of each side, in normalised images on the device."""
    chosen, tall, wide, down, across = random_draws[:, ERASE].T[..., None]
    line = (torch.arange(inputs.shape[-1], device=inputs.device) + 0.5) / inputs.shape[-1]

    def band(length: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
        length = 0.15 + 0.4 * length
        start = place * (1 - length)
        return (line >= start) & (line < start + length) & (chosen < share)

    hole = band(tall, down)[:, None, :, None] & band(wide, across)[:, None, None, :]
    return inputs.masked_fill_(hole, 0)
