"""Reading the regions in Label Studio's JSON and JSON_MIN. Their coordinates are percentages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from trainway.core.errors import BadInput
from trainway.recipes.annotated.data import shapes
from trainway.recipes.annotated.data.exports import (
    MALFORMED,
    AnnotatedImage,
    Annotation,
    Export,
    Fault,
    Size,
    to_number,
    to_size,
)
from trainway.recipes.annotated.data.formats import run_lengths
from trainway.recipes.annotated.data.names import split_of_file
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.image.data.image_finder import names_an_image

Object = dict[str, Any]
START = re.compile(r'"(annotations|annotation_id|original_width)"\s*:')
# The keys of which the value of any region in an image has one.
GEOMETRY = {"x", "points", "rle", "vertices", "imageDataURL"}
HAS_GEOMETRY = re.compile(rf'"({"|".join(sorted(GEOMETRY))})"\s*:')


def read(source: Source) -> Export | None:
    """Read a source's exports of Label Studio, if they have labelled regions of images.

    Raises:
        BadInput: If one is damaged.
    """
    export = Export("label_studio", "Label Studio")
    for name, head in source.documents():
        if head[:1] == "{" or not START.search(head):
            continue
        try:
            tasks = list(_tasks_in(_objects(source.json(name))))
        except BadInput:
            if HAS_GEOMETRY.search(head):
                raise
            continue
        for task in tasks:
            if _add(export, name, task, source):
                export.files.add(name)
    has_labels = any(shape.label for one in export.images for shape in one.annotations)
    return export if has_labels else None


def _objects(listed: object) -> list[Object]:
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []


def _tasks_in(rows: list[Object]) -> Iterator[Object]:
    """Yield the tasks in the layout of the full JSON. JSON_MIN has a row for each annotation."""
    joined: dict[str, Object] = {}
    for number, row in enumerate(rows):
        if isinstance(row.get("data"), dict):
            yield row
        elif "annotation_id" in row:
            task = joined.setdefault(str(row.get("id", number)), {"data": row, "annotations": []})
            results = [one | {"value": one} for cell in row.values() for one in _objects(cell)]
            if row["annotation_id"] is not None:
                task["annotations"].append({"result": results, "updated_at": row.get("updated_at")})
    yield from joined.values()


def _add(export: Export, name: str, task: Object, source: Source) -> bool:
    """Add a task's image, and tell whether it has one that somebody has annotated."""
    cells = [cell for cell in task["data"].values() if isinstance(cell, str)]
    written = next(filter(names_an_image, cells), None) or task["data"].get("image")
    submitted = [one for one in _objects(task.get("annotations")) if not one.get("was_cancelled")]
    if not (isinstance(written, str) and submitted):
        return False
    submitted.sort(key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at"))))
    image, problem = source.find_image(written, name)
    one = AnnotatedImage(name, image, [], problem, split=split_of_file(name), shows_upright=True)
    for annotation in submitted[:-1]:
        for _ in _regions_in(annotation):
            one.annotations.append(Annotation("an earlier annotation", fault=Fault.SUPERSEDED))
    for number, (value, size) in enumerate(_regions_in(submitted[-1]), 1):
        one.size = one.size or size
        one.annotations.append(_read_region(value, size, f"region {number}"))
    export.images.append(one)
    values = (result.get("value") for result in _objects(submitted[-1].get("result")))
    export.tagged += any(map(_labels_the_image, _objects(list(values))))
    return True


def _labels_the_image(value: Object) -> bool:
    return bool(value.keys() & {"choices", "taxonomy"}) and not value.keys() & GEOMETRY


def _regions_in(annotation: Object) -> list[tuple[Object, Size | None]]:
    """Join the results of each region, since its shape and its label may come from two controls."""
    regions: dict[str, tuple[Object, Size | None]] = {}
    for number, result in enumerate(_objects(annotation.get("result"))):
        value = result.get("value")
        if isinstance(value, dict) and value.keys() & GEOMETRY:
            size = to_size(result.get("original_width"), result.get("original_height"))
            # Imported regions may all have one id, or none.
            geometry = [value.get(key) for key in ("x", "y", "width", "height", "points", "rle")]
            key = f"{result.get('id', '' if 'type' not in result else number)} {geometry}"
            if key in regions and _label_in(value) and _label_in(regions[key][0]):
                key += f" {number}"
            regions.setdefault(key, ({}, size))[0].update(value)
    return list(regions.values())


def _label_in(value: Object) -> str:
    """Return a region's first label, as Label Studio's own converters do."""
    lists = (value[key] for key in value if key.endswith("labels"))
    return next((str(one[0]) for one in lists if isinstance(one, list) and one), "")


def _read_region(value: Object, size: Size | None, place: str) -> Annotation:
    annotation = Annotation(place, _label_in(value), is_relative=True)

    def shares(*keys: str) -> list[float]:
        return [to_number(value[key]) / 100 for key in keys]

    def turn(points: np.ndarray, degrees: float) -> np.ndarray:
        """Rotate about the region's x and y, in pixels, since shares of unequal sides would skew it."""
        scale = np.array(size, np.float64).reshape(2)
        return shapes.rotate(points * scale, degrees, np.array(shares("x", "y")) * scale) / scale

    try:
        degrees = to_number(value.get("rotation") or 0) % 360
        if "rle" in value:
            annotation.pixels = partial(run_lengths.decode_brush, value["rle"], size or (0, 0))
        elif "points" in value:
            annotation.polygons = [shapes.to_points(value["points"]) / 100]
        elif "radiusX" in value:
            points = shapes.ellipse(*shares("x", "y", "radiusX", "radiusY"))
            annotation.polygons = [turn(points, degrees) if degrees else points]
        elif "height" in value:
            x, y, width, height = shares("x", "y", "width", "height")
            if degrees:
                corners = shapes.corners_of((x, y, x + width, y + height))
                annotation.polygons, annotation.is_rotated = [turn(corners, degrees)], True
            else:
                annotation.box = x, y, x + width, y + height
        else:
            annotation.fault = Fault.OTHER_SHAPE
    except MALFORMED:
        annotation.fault = Fault.MALFORMED
    return annotation
