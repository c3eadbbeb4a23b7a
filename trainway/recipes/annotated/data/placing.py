"""Taking one annotation to its upright image, as a box or as an outline, and finding its faults."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trainway.recipes.annotated.data import rle, shapes
from trainway.recipes.annotated.data.canvases import DECIMALS, Canvas
from trainway.recipes.annotated.data.exports import MALFORMED, Annotation, Corners, Fault, Size
from trainway.recipes.annotated.data.rle import Rle


class PlacedBox(NamedTuple):
    """A box within its image. `kept` is the share of it that clipping has left."""

    corners: Corners
    area: float
    kept: float


class PlacedOutline(NamedTuple):
    rle: Rle
    area: int
    is_clipped: bool


def place_box(annotation: Annotation, canvas: Canvas) -> PlacedBox | Fault:
    """Return an annotation's box, or else its outline's bounds, or why it has neither."""
    area: float | None = None
    polygons = [canvas.place_points(part, annotation.is_relative) for part in annotation.polygons]
    if box := annotation.box:
        if box[2] <= box[0] or box[3] <= box[1]:
            return Fault.NO_AREA
        points = canvas.place_points(np.reshape(box, (2, 2)), annotation.is_relative)
    elif polygons:
        points = np.concatenate(polygons)
    elif isinstance(outline := place_outline(annotation, canvas), Fault):
        return outline
    else:
        points, area = np.reshape(rle.bounds(outline.rle), (2, 2)), outline.area
    if isinstance(clipped := _clip(points, canvas.upright), Fault):
        return clipped
    (x1, y1, x2, y2), kept = clipped
    if annotation.area and not annotation.is_rotated:
        return PlacedBox((x1, y1, x2, y2), annotation.area * _scale_of_areas(canvas), kept)
    if polygons and not annotation.is_rotated:
        area = kept * sum(map(shapes.polygon_area, polygons))
    return PlacedBox((x1, y1, x2, y2), round(float(area or (x2 - x1) * (y2 - y1)), DECIMALS), kept)


def _scale_of_areas(canvas: Canvas) -> float:
    return canvas.upright[0] * canvas.upright[1] / (canvas.drawn[0] * canvas.drawn[1])


def _clip(points: np.ndarray, size: Size) -> tuple[Corners, float] | Fault:
    """Clip some points' bounds to an image, and return them with the share that is left."""
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    # What is under a pixel in both directions is a slip, or a share that was written for pixels.
    if left == right or top == bottom or max(right - left, bottom - top) < 1:
        return Fault.NO_AREA
    x1, y1 = max(0.0, left), max(0.0, top)
    x2, y2 = min(float(size[0]), right), min(float(size[1]), bottom)
    if x2 <= x1 or y2 <= y1:
        return Fault.OUTSIDE
    return (x1, y1, x2, y2), (x2 - x1) * (y2 - y1) / ((right - left) * (bottom - top))


def place_outline(annotation: Annotation, canvas: Canvas) -> PlacedOutline | Fault:
    """Return an annotation's outline, or else its filled box, or why it has neither."""
    is_clipped = False
    if annotation.pixels:
        try:
            outline = rle.encode(canvas.place_pixels(annotation.pixels(canvas.drawn)))
        except MALFORMED:
            return Fault.MALFORMED
    else:
        parts = annotation.polygons or [shapes.corners_of(annotation.box or (0, 0, 0, 0))]
        parts = [
            canvas.place_points(part, annotation.is_relative) for part in parts if len(part) > 2
        ]
        if not parts:
            return Fault.NO_AREA
        points = np.concatenate(parts)
        if isinstance(clipped := _clip(points, canvas.upright), Fault):
            return clipped
        # pycocotools takes memory for each step along an edge, also outside the image.
        if (abs(points / canvas.upright - 0.5) > 2).any():
            return Fault.OUTSIDE
        outline, is_clipped = rle.from_polygons(parts, canvas.upright), clipped[1] < 1
    area = rle.area(outline)
    return PlacedOutline(outline, area, is_clipped) if area else Fault.NO_AREA
