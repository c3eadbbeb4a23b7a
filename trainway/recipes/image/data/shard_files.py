"""Writing one shard: the images end to end, and a listing of them."""

from __future__ import annotations

import hashlib
import io
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from trainway.core.caches import record_checksums
from trainway.core.files import digest_of, scratch_beside, write_atomically
from trainway.data.store.objects import verify_object
from trainway.recipes.image.data import idx
from trainway.recipes.image.inference import Levels, decode

QUALITY = 95
LISTING = np.dtype([("key", "<u8", 2), ("offset", "<i8"), ("length", "<i8"), ("shape", "<i4", 3)])

Member = tuple[int, str, int | None]  # an image's key, its file, and its row there


def key_of(content: str) -> int:
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:16], "big")


def keys_in(listing: np.ndarray) -> list[int]:
    return [high << 64 | low for high, low in listing["key"].tolist()]


@lru_cache(maxsize=2)
def _rows(path: str, changed: int) -> np.ndarray:
    return idx.read(verify_object(Path(path)), path, 3)


def packed_size(size: tuple[int, int], side: int | None) -> tuple[int, int]:
    """Return the width and height that an image has in shards whose shorter side is at most `side`."""
    scale = min(1, side / min(size)) if side else 1
    return round(size[0] * scale), round(size[1] * scale)


def content_of(member: Member, side: int | None, form: str, levels: Levels | None) -> np.ndarray:
    """Return an image as a shard holds it: its pixels, or a file's bytes."""
    _, path, row = member
    if row is not None:
        return _rows(path, os.stat(path).st_mtime_ns)[row, :, :, None]
    original = Path(path).read_bytes()
    verify_object(Path(path), original)
    if not side:
        return np.frombuffer(original, np.uint8)
    image = decode(original, levels)
    size = packed_size(image.size, side)
    if is_shrunk := size != image.size:
        image = image.resize(size, Image.Resampling.BICUBIC)
    if form == "decoded":
        return np.asarray(image)
    image.save(file := io.BytesIO(), "jpeg", quality=QUALITY)
    smaller = original if not is_shrunk and len(original) < file.tell() else file.getvalue()
    return np.frombuffer(smaller, np.uint8)


def write(
    members: list[Member], pool: str, side: int | None, form: str, levels: Levels | None
) -> str:
    """Write a shard into the pool, and return its name. It counts once its listing is there."""
    name = digest_of([key for key, _, _ in members])[:32]
    scratch = scratch_beside(Path(pool, name))
    listing = np.zeros(len(members), LISTING)
    try:
        with scratch.open("wb") as file:
            for number, member in enumerate(members):
                content = content_of(member, side, form, levels)
                shape = content.shape if content.ndim == 3 else (0, 0, 0)
                listing[number] = divmod(member[0], 2**64), file.tell(), content.size, shape
                file.write(content.tobytes())
        scratch.replace(Path(pool, f"{name}.bin"))
    finally:
        scratch.unlink(missing_ok=True)
    np.save(saved := io.BytesIO(), listing)
    write_atomically(Path(pool, f"{name}.npy"), saved.getvalue(), durable=False)
    record_checksums(
        Path(pool, f"{name}.npy"), [Path(pool, f"{name}.{kind}") for kind in ("npy", "bin")]
    )
    return name
