"""Reading the XML of CVAT for images 1.1."""

from __future__ import annotations

import posixpath
import re
from functools import partial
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
from trainway.recipes.annotated.data.formats import run_lengths
from trainway.recipes.annotated.data.names import split_of_file, split_of_path
from trainway.recipes.annotated.data.source import Source

ROOT = re.compile(r"<annotations[\s>]")
SHAPES = re.compile(r"<(box|polygon|mask|ellipse|polyline|points|cuboid|skeleton)\s")


def read(source: Source) -> Export | None:
    """Read a source's CVAT files, if they have any shape.

    Raises:
        BadInput: If one is damaged, or holds the tracks of a video.
    """
    export = Export("cvat", "CVAT")
    for name in source.named(".xml"):
        if not ROOT.search(source.head(name)):
            continue
        if not SHAPES.search(source.text(name)):  # Its tags label whole images.
            continue
        root = source.xml(name)
        if root.find("track") is not None:
            raise BadInput(
                f"{name} holds the tracks of a video.",
                "Export the task as CVAT for images.",
                code="annotation.video_tracks",
            )
        export.files.add(name)
        for element in root.findall("image"):
            export.images.append(_read_image(element, name, source))
            export.tagged += element.find("tag") is not None
    return export if export.images else None


def _read_image(element: Element, name: str, source: Source) -> AnnotatedImage:
    written, subset = element.get("name", ""), element.get("subset", "")
    image, problem = source.find_image(posixpath.join(subset, written), name)
    drawn = (one for one in element if one.tag != "tag" and one.get("outside") != "1")
    return AnnotatedImage(
        name,
        image,
        [_read_shape(one, f"shape {number}") for number, one in enumerate(drawn, 1)],
        problem,
        to_size(element.get("width"), element.get("height")),
        split_of_path(subset) or split_of_file(name),
        shows_upright=True,
    )


def _read_shape(element: Element, place: str) -> Annotation:
    annotation = Annotation(place, element.get("label", ""))

    def numbers(*names: str) -> list[float]:
        return [to_number(element.attrib[name]) for name in names]

    try:
        annotation.z_order = int(to_number(element.get("z_order") or 0))
        degrees = to_number(element.get("rotation") or 0)
        if element.tag == "box":
            x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
            shapes.set_box(annotation, (x1, y1, x2, y2), degrees)
        elif element.tag == "polygon":
            pairs = element.attrib["points"].strip("; ").split(";")
            annotation.polygons = [shapes.to_points([_pair(one) for one in pairs])]
        elif element.tag == "ellipse":
            points = shapes.ellipse(*numbers("cx", "cy", "rx", "ry"))
            annotation.polygons = [shapes.rotate(points, degrees)]
        elif element.tag == "mask":
            window = list(map(int, numbers("left", "top", "width", "height")))
            annotation.pixels = partial(run_lengths.decode_cvat, element.attrib["rle"], window)
        else:
            annotation.fault = Fault.OTHER_SHAPE
    except MALFORMED:
        annotation.fault = Fault.MALFORMED
    return annotation


def _pair(text: str) -> tuple[float, float]:
    x, y = map(float, text.split(","))
    return x, y
