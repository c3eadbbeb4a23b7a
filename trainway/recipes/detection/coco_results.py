"""Writing a detector's boxes as COCO results, with the ids and in the pixels of a COCO file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from typing import TypedDict, cast

import numpy as np

from trainway.core.errors import BadInput
from trainway.data.sources.listing import Listing
from trainway.models.config import ModelConfig
from trainway.models.predictions import Answer, Item
from trainway.recipes.annotated.data.canvases import Canvas, as_shown, unclear_orientation
from trainway.recipes.annotated.data.formats import coco
from trainway.recipes.annotated.data.orientation import UPRIGHT, Header, read_header
from trainway.recipes.annotated.drawing import Box
from trainway.recipes.common.output_formats import Predicted
from trainway.spec.model import Data


class CocoEntry(TypedDict):
    """What a COCO file says of an image."""

    image: int | str  # its id
    categories: dict[str, int]  # the file's ids, by name
    canvas: Canvas | None  # the picture that its boxes refer to, or None if that is unclear


class DetectionItem(Item, total=False):
    """An image, with its entry if a COCO file lists it."""

    coco: CocoEntry


class DetectionAnswer(Answer, total=False):
    """A detector's answer."""

    boxes: list[Box]


class DetectionConfig(ModelConfig, total=False):
    """A detector's `model.json`."""

    score_threshold: float
    category_ids: dict[str, int]  # by class, if it was trained on COCO files


def read_entries(listing: Listing, data: Data) -> dict[str, CocoEntry]:
    """Read what a listing's COCO files say of its images, by their paths."""
    listed = {listing[n].path: one for n, one in coco.list_images(listing, data.encoding).items()}
    canvases = as_shown([one.entry for one in listed.values()], list(map(_header_of, listed)), data)
    are_resized = data.read_as.get("image_size", "").casefold() == "scale"
    entries: dict[str, CocoEntry] = {}
    for (path, one), shown in zip(listed.items(), canvases, strict=True):
        stated = one.entry.size if are_resized and not one.entry.size_ignores_exif else None
        canvas = shown._replace(drawn=stated) if shown and stated else shown
        entries[path] = {"image": one.id, "categories": one.categories, "canvas": canvas}
    return entries


def _header_of(path: str) -> Header:
    try:
        return read_header(Path(path).read_bytes())
    except Exception:  # noqa: BLE001 (Pillow raises many kinds, and the image's row will say why)
        return Header((1, 1), UPRIGHT)


def require_clear_images(items: Iterator[Item]) -> None:
    """Refuse images that COCO results could not tell apart, or whose orientation is unclear.

    Raises:
        BadInput: If two have one id.
        Question: If nothing shows which way up a COCO file has an image.
    """
    names: dict[int | str, str] = {}
    for item in (cast(DetectionItem, item) for item in items if "error" not in item):
        if (id := _id_of(item)) in names:
            raise BadInput(
                f"{names[id]} and {item['input']} would both have the id {id} in COCO results.",
                "Give one COCO file as the input, or give each image a name of its own.",
                code="predict.repeated_image_id",
            )
        names[id] = item["input"]
        if "coco" in item and not item["coco"]["canvas"]:
            raise unclear_orientation(item["input"])


def write_results(predicted: Predicted, file: Path) -> None:
    """Write the boxes as the list that pycocotools' `loadRes` takes.

    The ids are those of a COCO file among the inputs. Without one, an image's is its file's stem,
    and a category's is that of the training data, or else counts the model's classes from 1.
    """
    config, separator = cast(DetectionConfig, predicted.config), "["
    with file.open("w") as results:
        for item, row in predicted.answered():
            entry = cast(DetectionItem, item).get("coco")
            known = (entry["categories"] if entry else {}) or config["category_ids"]
            categories = _category_ids(config["classes"], known)
            for box in cast(DetectionAnswer, row)["boxes"]:
                corners = np.reshape(box["box"], (2, 2))
                if entry and entry["canvas"]:  # which JSON has made a list
                    corners = Canvas(*entry["canvas"]).restore_points(corners)
                result = {
                    "image_id": _id_of(cast(DetectionItem, item)),
                    "category_id": categories[box["label"]],
                    "category_name": box["label"],
                    "bbox": [*corners.min(0).tolist(), *np.ptp(corners, axis=0).round(2).tolist()],
                    "score": box["score"],
                }
                results.write(f"{separator}\n{json.dumps(result)}")
                separator = ","
        results.write("[]\n" if separator == "[" else "\n]\n")


def _id_of(item: DetectionItem) -> int | str:
    if "coco" in item:
        return item["coco"]["image"]
    stem = PurePosixPath(item["input"]).stem
    return int(stem) if stem.isdecimal() else stem


def _category_ids(classes: Sequence[str], known: Mapping[str, int]) -> dict[str, int]:
    """Give each class its known id, or else the next after all those, which COCO's scores pass over."""
    by_spelling = {name.casefold(): id for name, id in known.items()} | dict(known)
    ids = {name: by_spelling.get(name, by_spelling.get(name.casefold())) for name in classes}
    unused = count(max(known.values(), default=0) + 1)
    return {name: next(unused) if id is None else id for name, id in ids.items()}
