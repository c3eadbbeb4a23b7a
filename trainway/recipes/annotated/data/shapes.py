"""Building polygons from the shapes that tools draw, and measuring them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trainway.recipes.annotated.data.exports import Annotation, Corners

ELLIPSE_POINTS = 64
SKEW = 0.01  # of a rectangle's extent, by which rounding may have moved its corners


def to_points(values: Any) -> np.ndarray:
    """Read x and y in turn, or pairs of them, as N x 2 points. Raise one of `MALFORMED` if they are none."""
    points = np.asarray(values, np.float64).reshape(-1, 2)
    if not (len(points) and np.isfinite(points).all()):
        raise ValueError("no points")
    return points


def corners_of(box: Corners) -> np.ndarray:
    x1, y1, x2, y2 = box
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float64)


def ellipse(x: float, y: float, radius_x: float, radius_y: float) -> np.ndarray:
    angles = np.linspace(0, 2 * math.pi, ELLIPSE_POINTS, endpoint=False)
    return np.stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)], 1)


def rotate(points: np.ndarray, degrees: float, pivot: np.ndarray | None = None) -> np.ndarray:
    """Turn points clockwise, by default about their centre."""
    pivot = points.mean(0) if pivot is None else pivot
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points - pivot) @ np.array([(cos, sin), (-sin, cos)]) + pivot


def set_box(annotation: Annotation, box: Corners, degrees: float = 0) -> None:
    """Give an annotation a box that may be rotated about its centre."""
    if degrees % 360:
        annotation.polygons, annotation.is_rotated = [rotate(corners_of(box), degrees)], True
    else:
        annotation.box = box


def polygon_area(points: np.ndarray) -> float:
    x, y = points.T
    return abs(float(x[:-1] @ y[1:] - y[:-1] @ x[1:] + x[-1] * y[0] - y[-1] * x[0])) / 2


def is_rectangle(annotation: Annotation) -> bool:
    """Tell whether an outline is merely a box, upright or rotated.

    Any parallelogram counts, since relative coordinates skew a rotated rectangle.
    """
    if annotation.pixels or len(annotation.polygons) != 1:
        return False
    (points,) = annotation.polygons
    if len(points) == 5 and (points[0] == points[-1]).all():
        points = points[:4]
    if len(points) != 4:
        return False
    offset = points[0] + points[2] - points[1] - points[3]
    return bool((abs(offset) <= SKEW * np.ptp(points, axis=0)).all())
