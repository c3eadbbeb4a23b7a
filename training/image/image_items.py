"""Decoding the image of one input, wherever its bytes are."""

from __future__ import annotations

import base64

import numpy as np
from PIL import Image

from trainway.data.store.objects import read_sample_file
from trainway.models.predictions import Item
from trainway.recipes.image.inference import Levels, Unreadable, decode


def decode_item(item: Item, levels: Levels | None) -> Image.Image | str:
    """Decode an item's image, or return a text that says why it cannot be read."""
    if "read" in item:
        return item["read"]()
    try:
        content = (
            base64.b64decode(item["bytes"]) if "bytes" in item else read_sample_file(item["path"])
        )
        return decode(content, levels)
    except (Unreadable, OSError) as error:
        return getattr(error, "strerror", None) or str(error)


def image_measures(pixels: np.ndarray) -> dict[str, float]:
    """Measure the brightness, contrast and colourfulness of H x W x 3 bytes, each from 0 to 1."""
    red, green, blue = np.moveaxis(pixels, 2, 0).astype(np.float32) / 255
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    measures = {"brightness": grey.mean(), "contrast": grey.std(), "colourfulness": spread.mean()}
    return {name: round(float(value), 5) for name, value in measures.items()}


def measure_image(item: Item) -> dict[str, float]:
    """Measure an input for drift, for a model whose own preprocessing is not known."""
    image = decode_item(item, None)
    return {} if isinstance(image, str) else image_measures(np.asarray(image.resize((128, 128))))
