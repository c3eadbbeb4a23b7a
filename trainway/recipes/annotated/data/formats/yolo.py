"""Reading YOLO's labels: a text file for each image, with a box or a polygon on each line."""

from __future__ import annotations

import posixpath
import re
from functools import cache

from trainway.core.errors import BadInput
from trainway.recipes.annotated.data import shapes
from trainway.recipes.annotated.data.exports import (
    MALFORMED,
    AnnotatedImage,
    Annotation,
    Export,
    Fault,
    to_number,
)
from trainway.recipes.annotated.data.formats import class_tables
from trainway.recipes.annotated.data.formats.yolo_settings import Settings, find_settings
from trainway.recipes.annotated.data.names import folder_of
from trainway.recipes.annotated.data.partners import only_one
from trainway.recipes.annotated.data.source import Source

LINE = re.compile(r"^[ \t]*\d+(\.0*)?([ \t,;]+[-+]?[\d.][\d.eE+-]*){4}", re.M)
CLASS_LIST = re.compile(
    r"(^|/)([^/]*\.names|_darknet\.labels|_?(classes|labels|class_names)\.txt)$", re.I
)
CVATS_FOLDER = re.compile(r"(^|/)obj_\w+_data/")
FILES_TRIED = 50
VISIBILITIES = {0, 1, 2}


def read(source: Source) -> Export | None:
    """Read a source's YOLO labels, if it has any.

    Raises:
        BadInput: If its settings or its lists of classes cannot be read.
    """
    texts = [name for name in source.named(".txt") if not CLASS_LIST.search(name)]
    paired = {name: found for name in texts if (found := source.partners.find(name))}
    filled = [name for name in paired if source.listing[name].size]
    tried = filled[:: max(1, len(filled) // FILES_TRIED)]
    heads = [head for name in tried if (head := source.head(name))]
    if 2 * sum(bool(LINE.search(head.replace("\r", "\n"))) for head in heads) <= len(heads):
        return None
    folders = set(map(folder_of, paired))
    lists = _class_lists(source)
    export = Export("yolo", "YOLO", without_file="empty")
    settings_for = cache(lambda folder: _nearest(folder, lists))
    notes = (name for name in source.named(".json") if posixpath.basename(name) == "notes.json")
    is_label_studio = any("Label Studio" in source.text(name) for name in notes)
    for name in texts:
        is_near = folder_of(name) in folders
        if name not in paired and not (is_near and LINE.match(source.head(name))):
            continue
        image, problem = only_one(paired.get(name, []))
        one = AnnotatedImage(name, image, problem=problem)
        one.shows_upright = is_label_studio or bool(CVATS_FOLDER.search(name))
        if settings := settings_for(folder_of(name)):
            export.files.add(settings.file)
        try:
            one.annotations = [_read_line(*line, settings) for line in source.lines(name)]
        except BadInput as error:
            one.problem = error.cause.rstrip(".")
        export.images.append(one)
    if not export.files:
        export.warnings.append(
            "No data.yaml or classes.txt names the classes, so they are numbers."
        )
    return export


def _class_lists(source: Source) -> list[Settings]:
    """Read the files that name the classes. Ultralytics reads only its own, so those overrule others."""
    if found := find_settings(source):
        return found
    names = sorted(filter(CLASS_LIST.search, source.listing), key=lambda name: "labels." in name)
    lists = [Settings(name, class_tables.read_names(source, name), {}) for name in names]
    return [one for one in lists if one.names]


def _nearest(folder: str, lists: list[Settings]) -> Settings | None:
    """Choose the list of classes in a folder or the nearest above it, or else the source's only one."""
    above = [
        one
        for one in lists
        if f"/{folder}/".startswith(posixpath.join("/", folder_of(one.file), ""))
    ]
    if above:
        return max(above, key=lambda one: one.file.count("/"))
    for other in lists[1:]:
        if other.names != lists[0].names:
            raise BadInput(
                f"{lists[0].file} and {other.file} both name classes, and neither is beside or "
                f"above the labels in {folder}.",
                "Remove one of them.",
                code="annotation.several_settings",
            )
    return lists[0] if lists else None


def _fields(line: str) -> list[str]:
    """Split a line into its numbers. Its commas part them if it has decimal points, or nothing else does."""
    fields = re.split(r"[\s;]+", line.strip(";"))
    return re.split(r"[\s;,]+", line.strip(";,")) if "." in line or len(fields) == 1 else fields


def _read_line(number: int, line: str, settings: Settings | None) -> Annotation:
    annotation = Annotation(f"line {number}", is_relative=True)
    try:
        index, *values = map(to_number, _fields(line))
    except MALFORMED:
        annotation.fault = Fault.MALFORMED
        return annotation
    if index.is_integer() and index >= 0:
        annotation.label = settings.names.get(int(index), "") if settings else str(int(index))
    if settings and settings.keypoint_values:
        annotation.has_keypoints = len(values) == 4 + settings.keypoint_values
    else:
        annotation.has_keypoints = _are_keypoints(values[4:])
    if len(values) == 4 or annotation.has_keypoints:
        x, y, width, height = values[:4]
        annotation.box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        annotation.polygons = [shapes.to_points(values)]
    else:  # A fifth number may be a score, a track or an angle.
        annotation.place += f", with {len(values) + 1} numbers"
        annotation.fault = Fault.MALFORMED
    return annotation


def _are_keypoints(values: list[float]) -> bool:
    """Tell whether numbers are triples of x, y and visibility, and cannot be a polygon's points."""
    flags = set(values[2::3])
    return len(values) % 3 == 0 and flags <= VISIBILITIES and (2 in flags or len(values) % 2 == 1)
