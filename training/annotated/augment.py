"""Placing a training image on the canvas at a random scale and place, with its boxes or its mask."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from training.image.augment import CROP, FLIP
from trainway.recipes.annotated.packaged import Size
from trainway.spec.model import Augment

MAX_STRETCH = 1.15  # of one side against the other
MIN_VISIBLE_SHARE = 0.25  # of a box's area, below which what is left is no target


@dataclass(frozen=True)
class Placement:
    """Where an image lies on the canvas.

    Attributes:
        canvas: Its width and height.
        size: The image's, after resizing.
        offset: Of its top left corner, which is negative where it is cropped.
        is_mirrored: Whether the whole canvas is then flipped.
    """

    canvas: Size
    size: Size
    offset: Size = (0, 0)
    is_mirrored: bool = False

    @classmethod
    def at_random(
        cls, canvas: Size, fitted: Size, settings: Augment, draws: np.ndarray
    ) -> Placement:
        """Draw a placement. A crop zooms in as far as `crop_min_scale` allows, and out as far."""
        is_mirrored = bool(settings.flip and draws[FLIP] < 0.5)
        if not settings.crop:
            return cls(canvas, fitted, (0, 0), is_mirrored)
        zoom, stretch, across, down = draws[CROP].tolist()
        scale = settings.crop_min_scale ** (zoom - 0.5)
        aspect = math.sqrt(MAX_STRETCH ** (2 * stretch - 1))
        width = max(1, round(fitted[0] * scale * aspect))
        height = max(1, round(fitted[1] * scale / aspect))
        offset = round(across * (canvas[0] - width)), round(down * (canvas[1] - height))
        return cls(canvas, (width, height), offset, is_mirrored)

    def move_image(
        self, image: Image.Image, resampling: Image.Resampling, padding: int | tuple[int, ...]
    ) -> np.ndarray:
        """Put an image or a mask on the canvas. Only the part that shows is resized."""
        start = np.maximum(self.offset, 0)
        end = np.minimum(np.add(self.offset, self.size), self.canvas)
        source = np.subtract([start, end], self.offset) * np.array(image.size) / self.size
        width, height = (end - start).tolist()
        part = image.resize((width, height), resampling, tuple(source.ravel().tolist()))
        canvas = Image.new(image.mode, self.canvas, padding)
        canvas.paste(part, tuple(start.tolist()))
        return np.asarray(canvas)[:, ::-1] if self.is_mirrored else np.asarray(canvas)

    def move_boxes(self, corners: np.ndarray, original: Size) -> tuple[np.ndarray, np.ndarray]:
        """Move boxes from the original's pixels to the canvas's, and tell which show enough."""
        points = corners.reshape(-1, 2, 2) * np.divide(self.size, original) + self.offset
        clipped = points.clip(0, self.canvas)
        whole, visible = (one[:, 1] - one[:, 0] for one in (points, clipped))
        # torchvision refuses a box that has no area in fp32.
        shows = (visible.prod(1) >= MIN_VISIBLE_SHARE * whole.prod(1)) & (visible.min(1) > 0.01)
        if self.is_mirrored:
            clipped[:, :, 0] = self.canvas[0] - clipped[:, ::-1, 0]
        return clipped.reshape(-1, 4).astype(np.float32), shows
