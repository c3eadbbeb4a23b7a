"""Finding out which annotations a source has, and what it is meant for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trainway.core.errors import BadInput
from trainway.data.questions import ask
from trainway.data.sources.listing import Listing, fingerprint, strip_wrapper_folders
from trainway.recipes.annotated.data import classification
from trainway.recipes.annotated.data.exports import Export
from trainway.recipes.annotated.data.formats import coco, cvat, label_studio, mask_files, voc, yolo
from trainway.recipes.annotated.data.formats.mask_pairs import pair_masks
from trainway.recipes.annotated.data.formats.yolo_settings import find_settings
from trainway.recipes.annotated.data.shapes import is_rectangle
from trainway.recipes.annotated.data.source import Source
from trainway.recipes.image.data.image_files import images_in
from trainway.spec.model import Data

# Where formats agree, the first is used, since it keeps the most.
READERS = {
    "coco": coco.read,
    "cvat": cvat.read,
    "label_studio": label_studio.read,
    "voc": voc.read,
    "yolo": yolo.read,
}
TOPIC = "annotation_format"
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Description:
    """What a source's annotations are.

    Attributes:
        format: Theirs in words, like `Pascal VOC`.
        images: How many images they annotate.
        has_boxes: `detection` can read them. An outline has a box, but a mask file has none.
        has_outlines: There are mask files, or nearly all objects have outlines that are more than rectangles.
        has_image_labels: Folders, a table or tags label the images as a whole too.
    """

    format: str
    images: int
    has_boxes: bool
    has_outlines: bool
    has_image_labels: bool = False


_last_described: dict[
    tuple[object, ...], Description | None
] = {}  # Each kind and `init` ask in turn.


def read_exports(source: Source, data: Data) -> list[Export]:
    """Read a source's annotations in each format that it has, or only in the one that the user has chosen.

    Raises:
        BadInput: If a file of annotations is damaged.
    """
    chosen = READERS.get(data.read_as.get(TOPIC, "").casefold())
    if chosen and (export := chosen(source)):
        return [export]
    return [*mask_files.read(source), *filter(None, (read(source) for read in READERS.values()))]


def choose_export(exports: Sequence[Export], data: Data) -> Export:
    """Choose the export that annotates the most images, if the others add nothing to it.

    Raises:
        Question: If they do.
    """
    if len(exports) == 1:
        return exports[0]
    counts = [
        {one.image: one.count for one in e.images if one.image and one.count} for e in exports
    ]
    most = max(counts, key=len)
    best = exports[counts.index(most)]

    def agrees(other: Export, by_image: dict[str, int]) -> bool:
        if best.has_masks or other.has_masks:
            same = 0 if best.has_masks == other.has_masks else len(by_image.keys() & most.keys())
        else:
            same = sum(most.get(image) == count for image, count in by_image.items())
        return other is best or same >= NEARLY_ALL * len(by_image)

    by_key = {export.key: export for export in exports}
    if all(map(agrees, exports, counts)) and data.read_as.get(TOPIC, "").casefold() not in by_key:
        return best
    cause = (
        f"The source has annotations that differ, in {' and in '.join(e.format for e in exports)}."
    )
    choices = {
        export.key: f"those in {export.format}, of {len(by_image):,} images, are right"
        for export, by_image in zip(exports, counts, strict=True)
    }
    return by_key[ask(data, TOPIC, cause, choices, code="annotation.several_formats")]


def describe(listing: Listing, data: Data) -> Description | None:
    """Describe a source's annotations, or return None if it has none.

    Raises:
        BadInput: If a file of annotations is damaged.
    """
    key = fingerprint(listing), data.encoding, data.read_as.get(TOPIC)
    if key not in (known := dict(_last_described)):
        known = {key: _describe(Source(strip_wrapper_folders(listing), data.encoding), data)}
        _last_described.clear()
        _last_described.update(known)
    return known[key]


def _describe(source: Source, data: Data) -> Description | None:
    if not (exports := read_exports(source, data)):
        return None
    outlined = [export for export in exports if export.has_masks or _has_true_outlines(export)]
    export = max(outlined or exports, key=lambda one: len(_images_of(one)))
    has_boxes = any(not one.has_masks for one in exports)
    return Description(
        export.format,
        len(_images_of(export)),
        has_boxes,
        bool(outlined),
        _has_image_labels(source, export),
    )


def _images_of(export: Export) -> set[str]:
    return {one.image for one in export.images if one.image}


def _has_true_outlines(export: Export) -> bool:
    shapes = export.shapes
    outlines = [shape for shape in shapes if shape.has_outline]
    rectangles = sum(map(is_rectangle, outlines))
    return len(outlines) >= NEARLY_ALL * len(shapes) and rectangles < NEARLY_ALL * len(outlines)


def _has_image_labels(source: Source, export: Export) -> bool:
    if classification.are_tagged(export) or classification.has_label_table(
        source, False, export.files
    ):
        return True
    if export.has_masks or not (folders := classification.folder_classes(_images_of(export))):
        return False
    if export.without_file and not find_settings(
        source
    ):  # Only files beside the images tell otherwise.
        return True
    return {name.casefold() for name in folders} <= {one.label.casefold() for one in export.shapes}


def detect_kind(listing: Listing, data: Data) -> Literal["boxes", "masks"] | None:
    """Name the kind of annotated data that a source is meant as, if any."""
    if data.has_labels or data.text:
        return None
    try:
        found = describe(listing, data)
    except BadInput:  # Reading it as boxes names the damage.
        source = Source(strip_wrapper_folders(listing), data.encoding)
        has_classes = classification.folder_classes(source.images)
        return None if has_classes or classification.has_label_table(source, False) else "boxes"
    if not found or found.has_image_labels:
        return None
    return "masks" if found.has_outlines else "boxes"


def refuse_as_classes(listing: Listing, data: Data) -> None:
    """Refuse to classify images that have only boxes or masks, whose folders would pass for classes.

    Raises:
        BadInput: If the source is such, or has only annotations that are damaged.
    """
    source = Source(listing, data.encoding)
    if data.has_labels or not source.images or classification.folder_classes(source.images):
        return
    try:
        exports = read_exports(source, data)
    except BadInput:
        if classification.has_label_table(source, any_column=True):
            return
        raise
    if not exports or any(map(classification.are_tagged, exports)):
        return
    read = {name for export in exports for name in export.files}
    if classification.has_label_table(source, any_column=True, read=read):
        return
    is_outlined = any(export.has_masks or _has_true_outlines(export) for export in exports)
    what, recipe = ("masks or outlines", "segmentation") if is_outlined else ("boxes", "detection")
    also = ", or recipe: detection" if is_outlined and not all(e.has_masks for e in exports) else ""
    raise BadInput(
        f"The source's images have {what} ({exports[0].format}), and no class as a whole.",
        f"Use recipe: {recipe}{also}. If its folders really are classes, set data.label=folder.",
        code="image.has_annotations",
    )


def input_images(listing: Listing) -> list[str]:
    """List a folder's images without its masks, which leaves those to predict on."""
    images = images_in(listing)
    masks = pair_masks(images, listing)
    return [name for name in images if name not in masks]
