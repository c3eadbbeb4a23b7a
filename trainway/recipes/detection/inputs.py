"""The images that a detector predicts on, and its answers as pictures and as COCO results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

from PIL import Image

from trainway.data.report.findings import Findings
from trainway.data.sources.listing import Listing, entry_for, list_files
from trainway.models.predictions import Answer, Item
from trainway.recipes.annotated.drawing import draw_boxes
from trainway.recipes.annotated.inputs import AnnotatedReader
from trainway.recipes.common.output_formats import OutputFormat
from trainway.recipes.detection import coco_results
from trainway.recipes.detection.coco_results import CocoEntry, DetectionAnswer, DetectionItem
from trainway.recipes.image.data.image_files import has_image_suffix


class DetectionReader(AnnotatedReader):
    """The reader of a detector's images. A COCO file stands for the images that it lists."""

    data_kind, answer_column, has_threshold = "boxes", "boxes", True
    _coco_entries: Mapping[str, CocoEntry] = {}  # by path, of the folder that is being read

    @classmethod
    def draw_over(
        cls, image: Image.Image, answer: Answer, classes: Sequence[str], scale: float
    ) -> Image.Image:
        return draw_boxes(image, cast(DetectionAnswer, answer)["boxes"], classes, scale)

    @classmethod
    def output_formats(cls) -> Mapping[str, OutputFormat]:
        return {
            "coco": OutputFormat(
                coco_results.write_results, ".json", 0, coco_results.require_clear_images
            ),
            "overlays": OutputFormat(cls.write_overlays),
        }

    def readable(self, listing: Listing) -> list[str]:
        self._coco_entries = coco_results.read_entries(listing, self.data)
        return super().readable(listing)

    def read_file(self, name: str, path: str) -> Iterator[Item]:
        if name.lower().endswith(".json") and (listed := self._listed_in(Path(path))):
            yield from listed
        elif path in self._coco_entries:
            yield DetectionItem(input=name, path=path, coco=self._coco_entries[path])
        else:
            yield from super().read_file(name, path)

    def _listed_in(self, file: Path) -> list[DetectionItem]:
        """Find the images of a COCO file: below its folder, or beside that if it is `annotations`."""
        root = file.parent.parent if file.parent.name.casefold() == "annotations" else file.parent
        listing = {n: e for n, e in list_files(root, Findings()).items() if has_image_suffix(n)}
        with_file = listing | {file.relative_to(root).as_posix(): entry_for(str(file))}
        entries = coco_results.read_entries(with_file, self.data)
        return [
            DetectionItem(input=name, path=entry.path, coco=entries[entry.path])
            for name, entry in listing.items()
            if entry.path in entries
        ]
