"""Turning a source's checked annotations into its samples' boxes or masks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from trainway.data.labels.label_cells import choose_spellings, tidy_label
from trainway.data.questions import ask
from trainway.recipes.annotated.data import rle
from trainway.recipes.annotated.data.account import LIMIT, Account, Remark
from trainway.recipes.annotated.data.canvases import Canvas, Placed
from trainway.recipes.annotated.data.exports import AnnotatedImage, Annotation, Fault
from trainway.recipes.annotated.data.formats.class_tables import ClassTable
from trainway.recipes.annotated.data.mask_classes import choose_classes, require_few_classes
from trainway.recipes.annotated.data.mask_values import MaskSummary
from trainway.recipes.annotated.data.placing import PlacedOutline, place_box, place_outline
from trainway.recipes.annotated.data.stored import Header, StoredBox, Targets
from trainway.recipes.annotated.drawing import BACKGROUND
from trainway.spec.model import Data

Shape = TypeVar("Shape")
MIN_KEPT = 0.8  # of a box, below which it overhangs its image
MAX_OVERHANGING, MIN_ASKED_ABOUT = 0.25, 5  # of the boxes; and as a count


@dataclass(frozen=True)
class AllTargets:
    """A version's classes, and each of its samples' targets."""

    classes: list[str]
    samples: list[Targets]
    header: Header = field(default_factory=Header)


def from_boxes(images: Sequence[Placed], account: Account, data: Data) -> AllTargets:
    """Check and place each image's boxes.

    Raises:
        Question: If many reach far beyond their image, as when they are written in another way.
    """
    spelling, samples, overhanging = _spellings(images, data), list[Targets](), []
    for one, canvas in images:
        boxes: set[StoredBox] = set()
        for annotation, placed in _place_each(one, canvas, place_box, account):
            box = StoredBox(
                spelling[annotation.label], *placed.corners, annotation.is_crowd, placed.area
            )
            if box in boxes:
                account.leave_out(one, annotation, Fault.REPEATED)
                continue
            boxes.add(box)
            remarks = {
                Remark.CLIPPED: placed.kept < 1,
                Remark.ROTATED: annotation.is_rotated,
                Remark.OUTLINED: annotation.has_outline and not annotation.box,
            }
            account.use(remarks | _remarks_on(annotation, canvas))
            if placed.kept < MIN_KEPT:
                overhanging.append(f"{annotation.place} of {one.file}")
        samples.append({"image": str(one.image), "size": canvas.upright, "boxes": sorted(boxes)})
    if len(overhanging) > max(MIN_ASKED_ABOUT, MAX_OVERHANGING * account.used):
        cause = (
            f"{len(overhanging):,} of {account.used:,} boxes reach far beyond their image, such as "
            f"{overhanging[0]}. Check that they are written as {account.export.format} has it."
        )
        choices = {"clip": "the objects really go on beyond the edge"}
        ask(data, "overhanging_boxes", cause, choices, code="annotation.overhanging_boxes")
    return AllTargets(_sorted(box.label for one in samples for box in one["boxes"]), samples)


def from_outlines(images: Sequence[Placed], account: Account, data: Data) -> AllTargets:
    """Check each image's outlines, and stack them. Within one `z_order`, the smaller lies on top.

    Raises:
        BadInput: If they have too many classes.
        Question: If many objects have only a box.
    """
    spelling, fills_boxes = _spellings(images, data), _fills_boxes(images, data)
    spelling |= {
        written: BACKGROUND for written, name in spelling.items() if name.casefold() == BACKGROUND
    }

    def place(annotation: Annotation, canvas: Canvas) -> PlacedOutline | Fault:
        return (
            place_outline(annotation, canvas)
            if annotation.has_outline or fills_boxes
            else Fault.NO_OUTLINE
        )

    samples: list[Targets] = []
    for one, canvas in images:
        layers = []
        for annotation, placed in _place_each(one, canvas, place, account):
            counts = placed.rle["counts"].decode()
            layers.append((annotation.z_order, -placed.area, spelling[annotation.label], counts))
            remarks = {Remark.CLIPPED: placed.is_clipped, Remark.FILLED: not annotation.has_outline}
            account.use(remarks | _remarks_on(annotation, canvas))
        outlines = [(name, counts) for _, _, name, counts in sorted(layers)]
        pixels = _count_visible(outlines, canvas)
        samples.append(
            {
                "image": str(one.image),
                "size": canvas.upright,
                "pixels": pixels,
                "outlines": outlines,
            }
        )
    names = {name for one in samples for name, _ in one["outlines"]}
    require_few_classes(classes := [BACKGROUND, *_sorted(names - {BACKGROUND})])
    return AllTargets(classes, samples)


def from_masks(
    images: Sequence[Placed],
    masks: Mapping[str, MaskSummary],
    table: ClassTable | None,
    account: Account,
    data: Data,
) -> AllTargets:
    """Name the values of each image's mask file, and count them. `masks` goes by file.

    Raises:
        BadInput: As `choose_classes` does.
    """
    summaries = [masks[one.file] for one, _ in images]
    found = choose_classes(summaries, table, data, account.findings.warnings)
    samples: list[Targets] = []
    for (one, canvas), summary in zip(images, summaries, strict=True):
        pixels: Counter[str] = Counter()
        scale = canvas.upright[0] * canvas.upright[1] / sum(summary.counts.values())
        for value, count in (summary.in_colours() if found.use_palette else summary).counts.items():
            if value in found.by_value:
                pixels[found.by_value[value]] += max(1, round(count * scale))
        account.use(canvas.remarks)
        samples.append(
            {
                "image": str(one.image),
                "size": canvas.upright,
                "pixels": dict(pixels),
                "mask": one.file,
                "orientation": canvas.orientation,
            }
        )
    values = {str(value): name for value, name in found.by_value.items()}
    return AllTargets(found.classes, samples, {"values": values, "use_palette": found.use_palette})


def _spellings(images: Sequence[Placed], data: Data) -> dict[str, str]:
    labels = Counter(a.label for one, _ in images for a in one.annotations if not a.fault)
    return choose_spellings(labels, data)


def _sorted(labels: Iterable[str]) -> list[str]:
    names = set(labels)
    are_numbers = all(name.isdecimal() for name in names)
    return sorted(names, key=lambda name: (int(name) if are_numbers else 0, name))


def _place_each(
    one: AnnotatedImage,
    canvas: Canvas,
    place: Callable[[Annotation, Canvas], Shape | Fault],
    account: Account,
) -> Iterator[tuple[Annotation, Shape]]:
    """Yield an image's sound annotations with their shapes, and leave out the others."""
    for annotation in one.annotations:
        fault = annotation.fault or (None if tidy_label(annotation.label) else Fault.NO_CLASS)
        if isinstance(placed := fault or place(annotation, canvas), Fault):
            account.leave_out(one, annotation, placed)
        else:
            yield annotation, placed


def _remarks_on(annotation: Annotation, canvas: Canvas) -> dict[Remark, bool]:
    return canvas.remarks | {
        Remark.CROWD: annotation.is_crowd,
        Remark.KEYPOINTS: annotation.has_keypoints,
    }


def _fills_boxes(images: Sequence[Placed], data: Data) -> bool:
    """Tell whether the objects that have only a box are to be filled. Otherwise they are background."""
    shapes = [a for one, _ in images for a in one.annotations if not a.fault]
    boxes = sum(not shape.has_outline for shape in shapes)
    choices = {"ignore": "only the outlines count", "fill": "each box is an outline too"}
    if (
        boxes <= max(1, LIMIT * len(shapes))
        and data.read_as.get("plain_boxes", "").casefold() not in choices
    ):
        return False
    cause = f"{boxes:,} of {len(shapes):,} objects have a box, but no outline."
    return ask(data, "plain_boxes", cause, choices, code="annotation.mixed_shapes") == "fill"


def _count_visible(outlines: Sequence[tuple[str, str]], canvas: Canvas) -> dict[str, int]:
    """Count the pixels that each class has once the outlines are stacked, without drawing them."""
    (width, height), pixels = canvas.upright, Counter[str]()
    above, covered = list[rle.Rle](), 0
    for name, counts in reversed(outlines):
        above = [rle.union([*above, rle.from_counts(counts, canvas.upright)])]
        area = rle.area(above[0])
        pixels[name], covered = pixels[name] + area - covered, area
    pixels[BACKGROUND] += width * height - covered
    return dict(+pixels)
