"""The images that a detector or a segmenter predicts on, and the pictures of its answers."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import ClassVar

from PIL import Image

from trainway.data.sources.listing import Listing
from trainway.models.config import ModelConfig
from trainway.models.predictions import Answer, PredictionRow
from trainway.recipes.annotated import drawing
from trainway.recipes.annotated.data import layout
from trainway.recipes.common.output_formats import Predicted
from trainway.recipes.image.inference import decode
from trainway.recipes.image.inputs import ImageReader

SHOWN_SIDE = 800  # of an answer in the web app


class AnnotatedReader(ImageReader):
    """The reader of images, which passes over any masks among them."""

    answer_column: ClassVar[str]
    items_per_part, items_per_batch = 32, 8
    sample_file = "scene.jpg"

    @classmethod
    @abstractmethod
    def draw_over(
        cls, image: Image.Image, answer: Answer, classes: Sequence[str], scale: float
    ) -> Image.Image:
        """Draw an answer over its image, which has been resized by `scale`."""

    @classmethod
    def answer_columns(cls, config: ModelConfig, embeddings: bool) -> list[str]:
        return ["embedding" if embeddings else cls.answer_column]

    @classmethod
    def draw_answer(cls, config: ModelConfig, content: bytes, answer: Answer) -> bytes | None:
        image = decode(content, config["preprocessing"].get("levels"))
        scale = SHOWN_SIDE / max(image.size)
        shown = image.resize(
            (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        )
        return drawing.to_jpeg(cls.draw_over(shown, answer, config["classes"], scale))

    def readable(self, listing: Listing) -> list[str]:
        return layout.input_images(listing) or super().readable(listing)

    @classmethod
    def write_overlays(cls, predicted: Predicted, folder: Path) -> None:
        """Write each image at its own size, with its answer drawn over it."""
        config = predicted.config
        for (item, row), file in zip(
            predicted.answered(), files_for(predicted, folder, ".jpg"), strict=True
        ):
            image = decode(predicted.content_of(item), config["preprocessing"].get("levels"))
            file.write_bytes(drawing.to_jpeg(cls.draw_over(image, row, config["classes"], 1)))


def files_for(predicted: Predicted, folder: Path, suffix: str) -> Iterator[Path]:
    """Name a file in `folder` for each answered input, after its path below the folder that was given."""
    taken: set[str] = set()
    for _, row in predicted.answered():
        stem = name = _stem_of(row, predicted.inputs)
        copies = 1
        while name.casefold() in taken:
            name = f"{stem}-{(copies := copies + 1)}"
        taken.add(name.casefold())
        (file := folder / f"{name}{suffix}").parent.mkdir(parents=True, exist_ok=True)
        yield file


def _stem_of(row: PredictionRow, inputs: Sequence[str]) -> str:
    name, prefixes = row["input"], (f"{one.rstrip('/')}/" for one in inputs)
    below = next((name[len(one) :] for one in prefixes if name.startswith(one)), None)
    *folders, file = (below or PurePosixPath(name).name or "input").split("/")
    stem = re.sub(r"\.\w{2,5}$", "", file)
    return "/".join(part[:200].replace("\0", "").strip(".") or "_" for part in (*folders, stem))
