"""Small pictures of a dataset's images: previews, thumbnails and the contact sheet."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from trainway.core.parallel import in_threads
from trainway.data.report.previews import SamplePreview
from trainway.data.splits.assignment import draw
from trainway.data.store.manifest import Manifest
from trainway.data.store.samples import Sample
from trainway.recipes.image.data import idx
from trainway.recipes.image.data.shards import Shards
from trainway.recipes.image.fonts import load_font
from trainway.recipes.image.inference import Levels, Unreadable, decode

PREVIEW_SIZE, THUMBNAIL_SIZE = (192, 192), (256, 256)
SHEET_CLASSES, SHEET_COLUMNS, CELL, CAPTION = 12, 8, 112, 22


def preview_images(
    manifest: Manifest, name: str, path: Path, samples: Mapping[int | None, SamplePreview]
) -> Iterator[SamplePreview]:
    """Add a small JPEG to the sample of an image file, or to those of an IDX file."""
    if None in samples:
        yield replace(samples[None], image=small_jpeg(path.read_bytes(), manifest.levels))
        return
    pixels = idx.read(path, name, 3)
    for row, sample in samples.items():
        image = Image.fromarray(pixels[row])
        enlarged = ImageOps.contain(image, PREVIEW_SIZE, Image.Resampling.NEAREST)
        yield replace(sample, image=_jpeg(enlarged))


def small_jpeg(content: bytes, levels: Levels | None = None) -> bytes | None:
    """Shrink an image file to a small JPEG. Return None if it is no image."""
    try:
        return _jpeg(ImageOps.contain(decode(content, levels), PREVIEW_SIZE))
    except Unreadable:
        return None


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()


def draw_thumbnails(packed: Path, ids: Sequence[str]) -> list[str]:
    """Draw these samples of a folder of shards as PNG files in base 64."""
    shards = Shards(packed)
    numbers = {id: number for number, id in enumerate(shards.ids())}
    encoded = []
    for image in (shards.image(numbers[id]) for id in ids):
        image.thumbnail(THUMBNAIL_SIZE)
        image.save(file := io.BytesIO(), "png", compress_level=1)
        encoded.append(base64.b64encode(file.getvalue()).decode())
    return encoded


def draw_contact_sheet(manifest: Manifest, path_of: Callable[[str], Path]) -> bytes:
    """Draw a JPEG with a row of random samples for each of the first classes."""
    by_class: dict[str, list[Sample]] = {label: [] for label in manifest.classes[:SHEET_CLASSES]}
    for sample in manifest.by_label():
        by_class.get(sample.label, []).append(sample)
    rows_of = cache(lambda name: idx.read(path_of(name), name, 3))

    def thumbnail(sample: Sample) -> Image.Image:
        if sample.row is None:
            whole = decode(path_of(sample.path).read_bytes(), manifest.levels)
            return ImageOps.fit(whole, (CELL - 4, CELL - 4))
        image = Image.fromarray(rows_of(sample.path)[sample.row])
        return image.resize((CELL - 4, CELL - 4), Image.Resampling.NEAREST)

    sheet = Image.new("RGB", (SHEET_COLUMNS * CELL + 4, len(by_class) * (CELL + CAPTION)), "white")
    pen, font = ImageDraw.Draw(sheet), load_font(14)
    for row, (label, samples) in enumerate(by_class.items()):
        top = row * (CELL + CAPTION)
        pen.text((4, top + 3), f"{' '.join(label.split())[:80]}  ({len(samples):,})", "black", font)
        spaced = samples[:: max(1, len(samples) // 100)]
        chosen = sorted(spaced, key=lambda sample: draw(sample.id))[:SHEET_COLUMNS]
        spread = in_threads if chosen and chosen[0].row is None else map
        for column, image in enumerate(spread(thumbnail, chosen)):
            sheet.paste(image, (4 + column * CELL, top + CAPTION))
    return _jpeg(sheet)
