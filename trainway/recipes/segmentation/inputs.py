"""The images that a segmenter predicts on, and its answers as pictures and as files of masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from PIL import Image

from trainway.models.predictions import Answer
from trainway.recipes.annotated.drawing import BACKGROUND, colour_of, draw_mask
from trainway.recipes.annotated.inputs import AnnotatedReader, files_for
from trainway.recipes.common.output_formats import OutputFormat, Predicted
from trainway.recipes.segmentation.inference import decode_mask


class SegmentationAnswer(Answer, total=False):
    """A segmenter's answer."""

    mask: str  # a PNG of class indices, in base 64


class SegmentationReader(AnnotatedReader):
    """The reader of a segmenter's images."""

    data_kind, answer_column = "masks", "mask"

    @classmethod
    def draw_over(
        cls, image: Image.Image, answer: Answer, classes: Sequence[str], scale: float
    ) -> Image.Image:
        return draw_mask(image, decode_mask(cast(SegmentationAnswer, answer)["mask"]), classes)

    @classmethod
    def output_formats(cls) -> Mapping[str, OutputFormat]:
        return {"masks": OutputFormat(write_masks), "overlays": OutputFormat(cls.write_overlays)}


def write_masks(predicted: Predicted, folder: Path) -> None:
    """Write each mask as a PNG of class indices with a palette, and name them in `classes.txt`."""
    classes = predicted.config["classes"]
    colours = ((0, 0, 0) if name == BACKGROUND else colour_of(n) for n, name in enumerate(classes))
    palette = [part for colour in colours for part in colour]
    for (_, row), file in zip(
        predicted.answered(), files_for(predicted, folder, ".png"), strict=True
    ):
        mask = decode_mask(cast(SegmentationAnswer, row)["mask"])
        mask.putpalette(palette)
        mask.save(file, bits=8)
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
