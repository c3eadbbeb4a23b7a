"""Working out what each image looked like to the tool that annotated it: how large, and which way up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from trainway.data.questions import Question, ask
from trainway.data.report.findings import SkipReason
from trainway.data.report.input_counts import LIMITS
from trainway.recipes.annotated.data.account import Account, Remark
from trainway.recipes.annotated.data.exports import AnnotatedImage, Size
from trainway.recipes.annotated.data.orientation import (
    INVERSES,
    UPRIGHT,
    Header,
    OrientedSummary,
    swaps_sides,
    turn_pixels,
    turn_points,
)
from trainway.recipes.image.inference import MAX_PIXELS
from trainway.spec.model import Data

DECIMALS = 2  # of a pixel, as in COCO. More would let the rounding of other formats show.
SHAPE_TOLERANCE = 0.02
EXIF_CHOICES = {
    "upright": "the tool showed them upright, as a browser does",
    "stored": "it showed their pixels as they are stored",
}


class Canvas(NamedTuple):
    """The picture that annotations were drawn on, and the way from it to the upright image.

    Attributes:
        drawn: The picture's size.
        orientation: What turns it upright.
        upright: The size of the upright image.
    """

    drawn: Size
    orientation: int
    upright: Size

    @property
    def remarks(self) -> dict[Remark, bool]:
        is_scaled = sorted(self.drawn) != sorted(self.upright)
        return {Remark.TURNED: self.orientation != UPRIGHT, Remark.SCALED: is_scaled}

    def place_points(self, points: np.ndarray, is_relative: bool) -> np.ndarray:
        """Take N x 2 points to the pixels of the upright image."""
        shares = turn_points(points if is_relative else points / self.drawn, self.orientation)
        # Far beyond any image, and yet nothing overflows.
        return (shares.clip(-1e6, 1e6) * self.upright).round(DECIMALS) + 0.0

    def restore_points(self, points: np.ndarray) -> np.ndarray:
        """Take N x 2 points from the pixels of the upright image back to those of the picture."""
        inverse = INVERSES.get(self.orientation, self.orientation)
        return (turn_points(points / self.upright, inverse) * self.drawn).round(DECIMALS)

    def place_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Take a mask of bytes or booleans to the upright image."""
        pixels = turn_pixels(pixels, self.orientation)
        if pixels.shape[::-1] == self.upright:
            return pixels
        return np.asarray(Image.fromarray(pixels).resize(self.upright, Image.Resampling.NEAREST))


Placed = tuple[AnnotatedImage, Canvas]


def find_canvases(
    images: Sequence[AnnotatedImage],
    summaries: Mapping[str, OrientedSummary],
    account: Account,
    data: Data,
) -> list[Placed]:
    """Pair each image with its canvas, and leave out those whose stated size cannot be theirs.

    Raises:
        Question: If nothing shows which way up images were annotated, or many sizes disagree.
    """
    headers = [summaries[str(one.image)].header for one in images]
    placed, disagreeing = [], []
    for one, header, shown in zip(images, headers, as_shown(images, headers, data), strict=True):
        canvas = shown if one.count else Canvas(header.size, UPRIGHT, header.size)
        if canvas is None:
            raise unclear_orientation(
                str(one.image), "The contact sheet will show if the answer is right."
            )
        if _size_agrees(one, canvas.drawn, swaps_sides(header.orientation)):
            placed.append((one, canvas))
        else:
            disagreeing.append((one, canvas))
    placed += _settle_sizes(disagreeing, len(images), account, data)
    return sorted(placed, key=lambda pair: str(pair[0].image))


def as_shown(
    images: Sequence[AnnotatedImage], headers: Sequence[Header], data: Data
) -> Iterator[Canvas | None]:
    """Yield each image's canvas at its true size, or None if nothing shows which way up it was."""
    told = list(map(_is_upright_by_size, images, headers))
    shown = set(told) - {None}
    for one, (size, orientation), by_size in zip(images, headers, told, strict=True):
        is_upright = _is_upright_by_tool(one, shown, data) if by_size is None else by_size
        if is_upright or orientation == UPRIGHT:
            yield Canvas(size, UPRIGHT, size)
        elif is_upright is None:
            yield None
        else:
            yield Canvas(size[::-1] if swaps_sides(orientation) else size, orientation, size)


def unclear_orientation(image: str, advice: str = "") -> Question:
    """Build the question of which way up an image like this one was annotated."""
    cause = (
        f"Images such as {image} are rotated or mirrored by their EXIF data, and nothing shows "
        f"whether the labelling tool applied that. {advice}"
    )
    return Question(
        cause.strip(), "data.read_as.exif", EXIF_CHOICES, code="annotation.unclear_orientation"
    )


def _is_upright_by_size(one: AnnotatedImage, header: Header) -> bool | None:
    """Tell by its stated size whether an image was annotated upright, if that shows."""
    width, height = header.size
    if one.size_ignores_exif or not (one.size and swaps_sides(header.orientation)):
        return None
    if width == height or one.size[0] == one.size[1]:
        return None
    return (one.size[0] > one.size[1]) == (width > height)


def _is_upright_by_tool(one: AnnotatedImage, shown: set[bool | None], data: Data) -> bool | None:
    """Tell whether an image was annotated upright. `shown` is what the sizes of the others say."""
    if (answer := data.read_as.get("exif", "").casefold()) in EXIF_CHOICES:
        return answer == "upright"
    if len(shown) == 1:
        return True in shown
    return one.shows_upright or None


def _size_agrees(one: AnnotatedImage, size: Size, is_turned: bool) -> bool:
    if not (one.size and one.count) or one.size == size:
        return True
    if one.size_ignores_exif and is_turned:
        return one.size == size[::-1]
    are_relative = not one.is_mask and all(a.is_relative or a.fault for a in one.annotations)
    stretch = one.size[0] * size[1] / (one.size[1] * size[0])
    return are_relative and abs(stretch - 1) <= SHAPE_TOLERANCE


def _settle_sizes(
    disagreeing: list[Placed], total: int, account: Account, data: Data
) -> list[Placed]:
    """Leave out the images whose size is not the stated one, unless the user says how to read them."""
    if not disagreeing:
        return []

    def reason(one: AnnotatedImage, canvas: Canvas) -> str:
        stated = "{:,} x {:,}".format(*one.size or ())
        return "it is {:,} x {:,}, but {} has {}".format(*canvas.drawn, one.file, stated)

    choices = {"scale": "they have been resized, and the annotations are to follow"}
    if not disagreeing[0][0].is_mask:
        choices["ignore"] = "the stated sizes are wrong, and the coordinates are right"
    answer = data.read_as.get("image_size", "").casefold()
    if len(disagreeing) > max(1, LIMITS[SkipReason.UNREADABLE][0] * total):
        cause = (
            f"{len(disagreeing):,} of {total:,} images differ in size from their annotations, such as "
            f"{disagreeing[0][0].image}: {reason(*disagreeing[0])}."
        )
        answer = ask(data, "image_size", cause, choices, code="annotation.sizes_disagree")
    kept = []
    for one, canvas in disagreeing:
        if answer == "scale" and one.size and one.size[0] * one.size[1] <= MAX_PIXELS:
            kept.append((one, canvas._replace(drawn=one.size)))
        elif answer == "ignore" and answer in choices:
            kept.append((one, canvas))
        else:
            account.leave_out_image([one], reason(one, canvas), SkipReason.UNREADABLE)
    return kept
