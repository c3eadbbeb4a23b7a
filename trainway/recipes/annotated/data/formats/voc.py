"""Reading Pascal VOC's XML, which has a file for each image."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

from trainway.core.errors import BadInput
from trainway.recipes.annotated.data import shapes
from trainway.recipes.annotated.data.exports import (
    MALFORMED,
    AnnotatedImage,
    Annotation,
    Export,
    Fault,
    to_number,
    to_size,
)
from trainway.recipes.annotated.data.names import folder_of
from trainway.recipes.annotated.data.partners import only_one
from trainway.recipes.annotated.data.source import Source

ROOT = re.compile(r"<annotation[\s>/]")
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(source: Source) -> Export | None:
    """Read a source's VOC files, if they have any object.

    Raises:
        BadInput: If one declares entities, or none can be read.
    """
    names = source.named(".xml")
    marked = {name for name in names if ROOT.search(source.head(name))}
    folders, damage = set(map(folder_of, marked)), []
    export = Export("voc", "Pascal VOC", without_file="unlabelled")
    is_cvat = any(name.rpartition("/")[2] == "labelmap.txt" for name in source.named(".txt"))
    for name in names:
        found = source.partners.find(name)
        if name not in marked and not (found and folder_of(name) in folders):
            continue
        image, problem = only_one(found)
        try:
            root = source.xml(name)
        except BadInput as error:
            if error.code == "annotation.xml_entities":
                raise
            damage.append(error)
            export.images.append(AnnotatedImage(name, image, problem=error.cause.rstrip(".")))
            continue
        if root.tag != "annotation":
            continue
        # People rename both files, and leave the name inside as it was.
        if not image and (written := _text(root, "filename")):
            image, problem = source.find_image(written, name)
        objects = [_read_object(one, n) for n, one in enumerate(root.findall("object"), 1)]
        size = to_size(_text(root, "size/width"), _text(root, "size/height"))
        shows_upright = is_cvat or _text(root, "owner/name") == "Label Studio"
        export.images.append(
            AnnotatedImage(name, image, objects, problem, size, shows_upright=shows_upright)
        )
    if any(one.annotations for one in export.images):
        return export
    if damage:
        raise damage[0]
    return None


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _read_object(element: Element, number: int) -> Annotation:
    annotation = Annotation(f"object {number}", _text(element, "name"))
    attributes = {_text(a, "name"): _text(a, "value") for a in element.findall("attributes/*")}
    try:
        if (polygon := element.find("polygon")) is not None:
            # Roboflow has <x1>, <y1> and so on, and LabelMe <pt><x> and <y>.
            values = [one.text for one in polygon.iter() if re.fullmatch(r"[xy]\d*", one.tag)]
            annotation.polygons = [shapes.to_points(list(map(to_number, values)))]
        if (box := element.find("bndbox")) is not None:
            x1, y1, x2, y2 = (to_number(_text(box, corner)) for corner in CORNERS)
            shapes.set_box(annotation, (x1, y1, x2, y2), to_number(attributes.get("rotation", 0)))
        elif not annotation.polygons:
            annotation.fault = Fault.OTHER_SHAPE
    except MALFORMED:
        annotation.fault = Fault.MALFORMED
    return annotation
