"""Telling a source's images from its other files."""

from __future__ import annotations

import re
import warnings
from pathlib import PurePosixPath

from trainway.data.sources.listing import Listing
from trainway.recipes.image.inference import open_image

IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|tiff?|gif|bmp|p[pgbn]m|avif|jp2|hei[cf]|hif)$", re.IGNORECASE
)
# Some of these are TIFF files, whose first image is only a thumbnail.
UNSUPPORTED: tuple[str, ...] = (
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".dng",
    ".orf",
    ".raf",
    ".rw2",
    ".pef",
    ".srw",
)
UNSUPPORTED += (".dcm", ".dicom", ".jxl", ".exr", ".psd", ".svg")
DOCUMENTS: tuple[str, ...] = (
    ".txt",
    ".md",
    ".json",
    ".jsonl",
    ".xml",
    ".csv",
    ".tsv",
    ".yaml",
    ".yml",
    ".xlsx",
)
DOCUMENTS += (".xmp", ".aae", ".ini", ".db", ".log", ".py", ".ipynb", ".parquet")


def has_image_suffix(name: str) -> bool:
    return bool(IMAGE_SUFFIX.search(name))


def images_in(listing: Listing) -> list[str]:
    """List the files that hold an image; and those that are named like one, so that damage is reported."""
    return [
        name
        for name, entry in listing.items()
        if has_image_suffix(name) or (not is_unsupported(name) and _has_image_header(entry.path))
    ]


def _has_image_header(path: str) -> bool:
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            open_image(file)
    except Exception:  # noqa: BLE001 (each format's library has its own)
        return False
    return True


def is_unsupported(name: str) -> bool:
    return name.lower().endswith(UNSUPPORTED)


def is_document(name: str) -> bool:
    return name.lower().endswith(DOCUMENTS)


def without_suffix(name: str) -> str:
    """Drop a name's suffix, which leaves what a photo shares with its raw file or its video."""
    return name.removesuffix(PurePosixPath(name).suffix)
