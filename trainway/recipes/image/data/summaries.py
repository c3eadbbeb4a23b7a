"""What registration remembers of each image, so that it is decoded only once."""

from __future__ import annotations

import json
import struct
from typing import NamedTuple

from PIL import Image

from trainway.recipes.image.data.levels import ValueRange, range_of
from trainway.recipes.image.inference import Unreadable, decode, deep_values

THUMBNAIL_SIDE = 8
LAYOUT = struct.Struct(f"<II{3 * THUMBNAIL_SIDE**2}s")  # and then the value range as JSON


class ImageSummary(NamedTuple):
    """An image's size, a tiny thumbnail, and for more than 8 bits the range of its values."""

    width: int
    height: int
    thumbnail: bytes
    value_range: ValueRange | None

    @classmethod
    def from_bytes(cls, stored: bytes) -> ImageSummary:
        width, height, thumbnail = LAYOUT.unpack_from(stored)
        values = stored[LAYOUT.size :]
        return cls(width, height, thumbnail, ValueRange(*json.loads(values)) if values else None)


def summarise_image(content: bytes) -> bytes | str:
    """Decode an image file, and return its `ImageSummary` as bytes, or why it cannot be read."""
    try:
        image, values = decode(content), deep_values(content)
    except (Unreadable, OSError) as error:
        return str(getattr(error, "strerror", None) or error)
    thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
    value_range = b"" if values is None else json.dumps(range_of(values)).encode()
    return LAYOUT.pack(image.width, image.height, thumbnail.tobytes()) + value_range
