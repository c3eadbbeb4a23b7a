"""The images that a detector predicts on, and its answers as pictures and as COCO results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypedDict, cast

from PIL import Image

from trainway.data.report.findings import Findings
from trainway.data.sources.listing import Listing, entry_for, list_files
from trainway.models.config import ModelConfig
from trainway.models.predictions import Answer, Item
from trainway.recipes.annotated.data import coco
from trainway.recipes.annotated.drawing import Box, draw_boxes
from trainway.recipes.annotated.inputs import AnnotatedReader
from trainway.recipes.common.output_formats import OutputFormat, Predicted
from trainway.recipes.image.data.image_files import has_image_suffix


class CocoIds(TypedDict):
    """The numbers that a COCO file gives an image, and its categories by name."""

    image: int | str
    categories: dict[str, int]


class DetectionItem(Item, total=False):
    """An image, with its ids if a COCO file lists it."""

    coco: CocoIds


class DetectionAnswer(Answer, total=False):
    """A detector's answer."""

    boxes: list[Box]


class DetectionConfig(ModelConfig, total=False):
    """A detector's `model.json`."""

    score_threshold: float
    category_ids: dict[str, int]  # by class, if it was trained on COCO files


class DetectionReader(AnnotatedReader):
    """The reader of a detector's images. A COCO file stands for the images that it lists."""

    data_kind, answer_column, has_threshold = "boxes", "boxes", True
    _coco_ids: Mapping[str, CocoIds] = {}  # by path, of the folder that is being read

    @classmethod
    def draw_over(
        cls, image: Image.Image, answer: Answer, classes: Sequence[str], scale: float
    ) -> Image.Image:
        return draw_boxes(image, cast(DetectionAnswer, answer)["boxes"], classes, scale)

    @classmethod
    def output_formats(cls) -> Mapping[str, OutputFormat]:
        return {
            "coco": OutputFormat(write_coco_results, ".json", threshold=0),
            "overlays": OutputFormat(cls.write_overlays),
        }

    def readable(self, listing: Listing) -> list[str]:
        self._coco_ids = self._ids_by_path(listing)
        return super().readable(listing)

    def _ids_by_path(self, listing: Listing) -> dict[str, CocoIds]:
        if not (found := coco.read_ids(listing, self.data.encoding)):
            return {}
        return {
            listing[name].path: {"image": number, "categories": found.categories}
            for name, number in found.images.items()
        }

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        if name.lower().endswith(".json") and (listed := self._listed_in(Path(path))):
            yield from listed
        elif path in self._coco_ids:
            yield DetectionItem(input=name, path=path, coco=self._coco_ids[path])
        else:
            yield from super().read_file(name, path)

    def _listed_in(self, file: Path) -> list[DetectionItem]:
        """Find the images of a COCO file: below its folder, or beside that if it is `annotations`."""
        root = file.parent.parent if file.parent.name.casefold() == "annotations" else file.parent
        listing = {n: e for n, e in list_files(root, Findings()).items() if has_image_suffix(n)}
        ids = self._ids_by_path(listing | {file.relative_to(root).as_posix(): entry_for(str(file))})
        return [
            DetectionItem(input=name, path=entry.path, coco=ids[entry.path])
            for name, entry in listing.items()
            if entry.path in ids
        ]


def write_coco_results(predicted: Predicted, file: Path) -> None:
    """Write the boxes as the list that pycocotools' `loadRes` takes.

    The ids are those of a COCO file among the inputs. Without one, an image's is its file's stem,
    and a category's is that of the training data, or else counts the model's classes from 1.
    """
    config, separator = cast(DetectionConfig, predicted.config), "["
    usual = config["category_ids"] or {name: n for n, name in enumerate(config["classes"], 1)}
    with file.open("w") as results:
        for item, row in predicted.answered():
            stem = PurePosixPath(row["input"]).stem
            ids = cast(DetectionItem, item).get("coco")
            image = ids["image"] if ids else int(stem) if stem.isdecimal() else stem
            categories = ids["categories"] if ids and ids["categories"] else usual
            numbers = {name.casefold(): n for name, n in categories.items()} | categories
            for box in cast(DetectionAnswer, row)["boxes"]:
                left, top, right, bottom = box["box"]
                number = numbers.get(box["label"], numbers.get(box["label"].casefold()))
                if number is not None:  # COCO's scores leave out a class that the file lacks.
                    sides = [left, top, round(right - left, 2), round(bottom - top, 2)]
                    result = {
                        "image_id": image,
                        "category_id": number,
                        "bbox": sides,
                        "score": box["score"],
                    }
                    results.write(f"{separator}\n{json.dumps(result)}")
                    separator = ","
        results.write("[]\n" if separator == "[" else "\n]\n")
