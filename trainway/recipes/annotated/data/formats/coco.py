"""Reading COCO's JSON, with boxes, polygons and both kinds of run lengths."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trainway.core.errors import BadInput
from trainway.data.labels.label_cells import tidy_label
from trainway.data.sources.listing import Listing
from trainway.recipes.annotated.data import shapes
from trainway.recipes.annotated.data.exports import (
    MALFORMED,
    AnnotatedImage,
    Annotation,
    Export,
    Fault,
    Size,
    to_name,
    to_number,
    to_size,
)
from trainway.recipes.annotated.data.formats import run_lengths
from trainway.recipes.annotated.data.names import split_of_file
from trainway.recipes.annotated.data.source import Source

Document = dict[str, Any]
START = re.compile(r"""["'](images|annotations|categories)["']\s*:\s*\[""")
OWN_KEYS = re.compile(r"""["'](file_name|category_id|supercategory)["']""")
OWN_NAME = re.compile(r"(^|/)instances_[^/]*$|\.coco\.json$", re.I)
BESIDE_INSTANCES = ("person_keypoints", "stuff", "panoptic", "captions", "labels")


@dataclass(frozen=True)
class ListedImage:
    """An image's entry in a COCO file, with its id there and the ids of that file's classes."""

    entry: AnnotatedImage
    id: int | str
    categories: dict[str, int]


def read(source: Source) -> Export | None:
    """Read a source's COCO files that have objects, if it has any.

    Raises:
        BadInput: If one is damaged, or all are panoptic.
    """
    export, panoptic = Export("coco", "COCO"), None
    for name, document in _documents(source):
        listed = document["annotations"]
        if any("bbox" in one or "segmentation" in one for one in listed):
            export.files.add(name)
            _add(export, name, document, source)
        elif any("segments_info" in one for one in listed):
            panoptic = name
        elif not listed:
            export.files.add(name)
    if panoptic and not export.images:
        raise BadInput(
            f"{panoptic} has COCO's panoptic format, which Trainway does not read.",
            "Export instances, or a mask of classes for each image.",
            code="annotation.panoptic",
        )
    return export if export.images else None


def list_images(listing: Listing, encoding: str | None = None) -> dict[str, ListedImage]:
    """List, by their names, the images in a listing's COCO files, also in those without annotations.

    Raises:
        BadInput: If one is damaged.
    """
    source, images = Source(listing, encoding), dict[str, ListedImage]()
    for name, document in _documents(source):
        categories: dict[str, int] = {}
        _add_category_ids(categories, document)
        for listed in document["images"]:
            entry = _entry_for(listed, name, document, source)
            if entry.image and isinstance(listed.get("id"), int | str):
                images.setdefault(entry.image, ListedImage(entry, listed["id"], categories))
    return images


def _documents(source: Source) -> Iterator[tuple[str, Document]]:
    heads = {
        name: head
        for name, head in source.documents()
        if OWN_NAME.search(name) or (head[:1] != "[" and START.search(head))
    }
    bases = {name: name.rpartition("/")[2].lower() for name in heads}
    has_instances = any(base.startswith("instances") for base in bases.values())
    for name, head in heads.items():
        if has_instances and bases[name].startswith(BESIDE_INSTANCES):
            continue
        try:
            document = source.json(name)
        except BadInput:
            is_by_lines = re.match(r"\{[^\n]*\}\s*\n\{", head)
            is_named = OWN_NAME.search(name) and source.images
            if is_by_lines or not (is_named or OWN_KEYS.search(head)):
                continue
            raise
        if (images := _objects(document, "images")) and any(map(_file_name, images)):
            listed = {key: _objects(document, key) for key in ("annotations", "categories")}
            yield name, document | listed | {"images": images}


def _objects(document: Any, key: str) -> list[dict[str, Any]]:
    listed = document.get(key) if isinstance(document, dict) else None
    return (
        [one if isinstance(one, dict) else {} for one in listed] if isinstance(listed, list) else []
    )


def _file_name(image: dict[str, Any]) -> str:
    return str(image.get("file_name") or image.get("coco_url") or "")


def _key(id: object) -> str:
    """Spell an id in one way, since converters mix 7, 7.0 and "7"."""
    return str(id).removesuffix(".0")


def _add_category_ids(ids: dict[str, int], document: Document) -> None:
    """Add each class's id. Roboflow may give a class's name to an unused super-category too."""
    used = {_key(one.get("category_id")) for one in document["annotations"]}
    categories = document["categories"][::-1]
    for one in sorted(categories, key=lambda one: _key(one.get("id")) not in used):
        with suppress(*MALFORMED):
            ids.setdefault(tidy_label(to_name(one["name"])), int(one["id"]))


def _entry_for(
    listed: dict[str, Any], name: str, document: Document, source: Source
) -> AnnotatedImage:
    """Read one of a file's `images`, as yet without its annotations."""
    info = document.get("info")
    is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    is_cvat = document.get("licenses") == [{"name": "", "id": 0, "url": ""}]
    found, problem = source.find_image(_file_name(listed), name)
    size = to_size(listed.get("width"), listed.get("height"))
    image = AnnotatedImage(name, found, [], problem, size, split_of_file(name))
    image.shows_upright, image.size_ignores_exif = is_cvat or is_label_studio, is_label_studio
    return image


def _add(export: Export, name: str, document: Document, source: Source) -> None:
    by_id: dict[str, AnnotatedImage] = {}
    for listed in document["images"]:
        image = _entry_for(listed, name, document, source)
        if (first := by_id.setdefault(_key(listed.get("id")), image)).image != image.image:
            raise BadInput(
                f"{name} gives the id {listed.get('id')} to {first.image or 'a missing image'} and to "
                f"{_file_name(listed)}, so it is not clear whose its annotations are.",
                "Give each image an id of its own.",
                code="annotation.repeated_id",
            )
    labels = {_key(one.get("id")): to_name(one.get("name")) for one in document["categories"]}
    for number, listed in enumerate(document["annotations"], 1):
        category = _key(listed.get("category_id", ""))
        annotation = Annotation(
            f"annotation {number}", labels.get(category, "") if labels else category
        )
        if (owner := by_id.get(_key(listed.get("image_id")))) is None:
            export.strays.append((name, annotation))
            continue
        try:
            _read_shape(annotation, listed, owner.size if owner.size_ignores_exif else None)
        except MALFORMED:
            annotation.fault = Fault.MALFORMED
        owner.annotations.append(annotation)
    export.images += by_id.values()
    _add_category_ids(export.category_ids, document)


def _read_shape(annotation: Annotation, listed: dict[str, Any], scaled_by: Size | None) -> None:
    """Fill in an annotation. Label Studio has `scaled_by` the stated size its polygons, but not its boxes."""
    annotation.is_crowd = listed.get("iscrowd") in (1, "1")
    annotation.has_keypoints = bool(listed.get("keypoints"))
    outline = listed.get("segmentation")
    if isinstance(outline, dict):
        annotation.pixels = partial(run_lengths.decode_coco, outline)
    elif outline:
        try:
            annotation.polygons = _polygons_in(outline)
        except MALFORMED:
            annotation.pixels = _refuse  # Its box may still be of use.
    if scaled_by and annotation.polygons:
        annotation.polygons = [points / scaled_by for points in annotation.polygons]
        annotation.is_relative = True
        return
    with suppress(*MALFORMED):
        annotation.area = max(0.0, to_number(listed["area"])) or None
    if not listed.get("bbox"):
        if not annotation.has_outline:
            annotation.fault = Fault.OTHER_SHAPE if annotation.has_keypoints else Fault.MALFORMED
        return
    x, y, width, height = map(to_number, listed["bbox"])
    attributes = listed.get("attributes")  # CVAT's
    degrees = to_number(attributes.get("rotation", 0)) if isinstance(attributes, dict) else 0
    if not annotation.has_outline:
        shapes.set_box(annotation, (x, y, x + width, y + height), degrees)
    elif width > 0 and height > 0:
        annotation.box = x, y, x + width, y + height


def _polygons_in(outline: list[Any]) -> list[np.ndarray]:
    is_one = not isinstance(outline[0], list) or len(outline[0]) == len(outline[-1]) == 2
    return [shapes.to_points(part) for part in ([outline] if is_one else outline) if part != []]


def _refuse(size: Size) -> np.ndarray:
    raise ValueError("no polygons")
