"""Drawing boxes and masks over images. A class has the same colour wherever it is drawn."""

from __future__ import annotations

import colorsys
import io
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from PIL import Image, ImageDraw

from trainway.recipes.image.fonts import load_font

Colour = tuple[int, int, int]
BACKGROUND = "background"  # the class that is left as it is
MASK_OPACITY = 0.55
MAX_NAMED_BOXES = 12  # The names of more would hide the image, so each class is then named once.
MAX_NAME = 30
GOLDEN_RATIO = 0.618034  # Steps of it around the hues keep any number of them apart.


class _Outline(TypedDict):
    label: str
    box: list[float]  # x1, y1, x2, y2


class Box(_Outline, total=False):
    """An object in an image. Only a predicted one has a score."""

    score: float


def colour_of(number: int) -> Colour:
    """Return the colour of the class with this index."""
    shade = colorsys.hsv_to_rgb(number * GOLDEN_RATIO % 1, 0.9, (1, 0.75)[number // 5 % 2])
    red, green, blue = (round(255 * part) for part in shade)
    return red, green, blue


def draw_boxes(
    image: Image.Image, boxes: Sequence[Box], classes: Sequence[str], scale: float = 1
) -> Image.Image:
    """Return a copy of an image with boxes drawn on it. `scale` takes them to its pixels."""
    drawn = image.convert("RGB")
    pen, named = ImageDraw.Draw(drawn), set()
    corners = [[scale * value for value in one["box"]] for one in boxes]
    colours = [_colour_by_name(one["label"], classes) for one in boxes]
    for place, colour in zip(corners, colours, strict=True):
        pen.rectangle(place, outline=colour, width=max(1, round(max(drawn.size) / 300)))
    for one, (left, top, _, _), colour in zip(boxes, corners, colours, strict=True):
        if len(boxes) <= MAX_NAMED_BOXES or one["label"] not in named:
            named.add(one["label"])
            score = f" {one['score']:.2f}" if "score" in one else ""
            _write_tag(drawn, _short(one["label"]) + score, (left, top), colour)
    return drawn


def draw_mask(image: Image.Image, mask: Image.Image, classes: Sequence[str]) -> Image.Image:
    """Return a copy of an image that is tinted by class, with each name on its class's pixels.

    The mask holds class indices, and is resized to the image. Any other value is left untinted.
    """
    indices = np.asarray(mask.resize(image.size, Image.Resampling.NEAREST))
    pixels = np.array(image.convert("RGB"))
    shown = [
        n for n in np.unique(indices).tolist() if n < len(classes) and classes[n] != BACKGROUND
    ]
    for number in shown:
        inside = indices == number
        tint = MASK_OPACITY * np.array(colour_of(number))
        pixels[inside] = (1 - MASK_OPACITY) * pixels[inside] + tint
    drawn = Image.fromarray(pixels)
    for number in shown:
        rows, columns = np.nonzero(indices == number)
        if len(rows) >= indices.size / 200:
            middle = np.hypot(rows - rows.mean(), columns - columns.mean()).argmin()
            place = float(columns[middle]), float(rows[middle])
            _write_tag(drawn, _short(classes[number]), place, colour_of(number))
    return drawn


def in_grid(panels: Sequence[tuple[str, Image.Image]], columns: int) -> Image.Image:
    """Lay images out in rows of so many, each under its title."""
    gap, caption = 6, 18
    width = max(image.width for _, image in panels) + gap
    height = max(image.height for _, image in panels) + caption + gap
    size = min(columns, len(panels)) * width - gap, -(-len(panels) // columns) * height - gap
    grid = Image.new("RGB", size, "white")
    for number, (title, image) in enumerate(panels):
        left, top = number % columns * width, number // columns * height
        ImageDraw.Draw(grid).text(
            (left + 2, top + 1), " ".join(title.split()), "black", load_font(13)
        )
        grid.paste(image, (left, top + caption))
    return grid


def to_jpeg(image: Image.Image) -> bytes:
    """Encode a drawing. Its colours keep their full resolution, or thin lines would fade."""
    image.save(file := io.BytesIO(), "jpeg", quality=88, subsampling=0)
    return file.getvalue()


def _colour_by_name(name: str, classes: Sequence[str]) -> Colour:
    return colour_of(classes.index(name)) if name in classes else (160, 160, 160)


def _short(name: str) -> str:
    return " ".join(name.split())[:MAX_NAME]


def _write_tag(image: Image.Image, text: str, place: tuple[float, float], colour: Colour) -> None:
    """Write a text on a patch of colour just above a place, and within the image."""
    pen, font = ImageDraw.Draw(image), load_font(max(9, round(max(image.size) / 55)))
    _, _, width, height = pen.textbbox((0, 0), text, font)
    left, top = max(0, min(place[0], image.width - width - 2)), max(0, place[1] - height - 1)
    pen.rectangle((left, top, left + width + 2, top + height + 1), fill=colour)
    is_light = 0.3 * colour[0] + 0.6 * colour[1] + 0.1 * colour[2] > 130
    pen.text((left + 1, top), text, "black" if is_light else "white", font)
