"""MNIST's file format: one file of images, and one of labels, for each split."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from trainway.core.errors import BadInput
from trainway.data.sources.listing import split_named_in
from trainway.data.store.samples import Sample

IMAGES = re.compile(r"(.*)images[-.]idx3[-.]ubyte(\.gz)?", re.I)
LABELS = re.compile(r"(.*)labels[-.]idx1[-.]ubyte(\.gz)?", re.I)
MAX_BYTES = 8 * 2**30


def read(path: Path, name: str, dimensions: int) -> np.ndarray:
    """Read an IDX file as an array. `name` is what the user calls the file.

    Raises:
        BadInput: If it is damaged.
    """
    with path.open("rb") as raw:
        zipped = raw.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{dimensions + 1}I", file.read(4 * dimensions + 4))
            if magic != 0x800 + dimensions or not 0 < math.prod(shape) <= MAX_BYTES:
                raise ValueError("its header is not that of unsigned bytes, up to 8 GiB")
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (ValueError, struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(
            f"{name} is not a whole IDX file: {error}.", "Copy it again.", code="image.damaged_idx"
        ) from error


def pairs(listing: Collection[str]) -> dict[str, tuple[str, str]]:
    """Pair each file of images with its file of labels, by the start of their names.

    torchvision keeps each file both zipped and unzipped, and one of them is enough.

    Raises:
        BadInput: If one lacks its partner.
    """
    images = {match[1]: name for name in listing if (match := IMAGES.fullmatch(name))}
    labels = {match[1]: name for name in listing if (match := LABELS.fullmatch(name))}
    for prefix in sorted(set(images) ^ set(labels)):
        name, other = (images[prefix], "labels") if prefix in images else (labels[prefix], "images")
        raise BadInput(
            f"{name} has no {other} file beside it.",
            "Give the folder that holds both.",
            code="image.unpaired_idx",
        )
    return {prefix: (images[prefix], labels[prefix]) for prefix in images}


def samples(stored: dict[str, Path]) -> list[Sample]:
    """List the labelled samples of these IDX files."""
    found = []
    for prefix, (images, labels) in pairs(stored).items():
        count = len(read(stored[images], images, 3))
        values = read(stored[labels], labels, 1)
        if count != len(values):
            raise BadInput(
                f"{images} has {count} images, but {labels} has {len(values)} labels.",
                code="image.idx_count_mismatch",
            )
        split = split_named_in(prefix)
        found += [Sample(images, row, str(label), split) for row, label in enumerate(values)]
    return found
