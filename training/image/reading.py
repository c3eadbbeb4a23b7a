"""Decoding the image of one input, wherever its bytes are."""

from __future__ import annotations

import base64
from typing import Any

from PIL import Image

from trainway.data.store.objects import image_bytes
from trainway.recipes.image.inference import Levels, Unreadable, decode


def image_of(item: dict[str, Any], levels: Levels | None) -> Image.Image | str:
    """The image, or a text that says why it cannot be read."""
    if "read" in item:
        return item["read"]()
    try:
        content = base64.b64decode(item["bytes"]) if "bytes" in item else image_bytes(item["path"])
        return decode(content, levels)
    except (Unreadable, OSError) as error:
        return getattr(error, "strerror", None) or str(error)
