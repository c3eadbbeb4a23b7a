"""The driver of the recipe `detection`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, cast

from PIL import Image

from trainway.core.errors import suggest
from trainway.core.home import Home
from trainway.evaluation.rows import Row
from trainway.models.packages import Columns
from trainway.recipes.annotated.drawing import Box, draw_boxes
from trainway.recipes.annotated.driver import SETTINGS, AnnotatedDriver
from trainway.recipes.detection.data_kind import KIND
from trainway.recipes.detection.inputs import DetectionReader
from trainway.recipes.detection.problem import Detection, DetectionRow, given_boxes
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec

HEADS = ("fcos", "retinanet", "faster-rcnn")


class DetectionDriver(AnnotatedDriver):
    """The driver that trains and scores object detectors."""

    data_kind, problem, input_reader = KIND, Detection(), DetectionReader
    # torchvision's losses read the device in each step, so no CUDA graph can hold one.
    settings = (*(key for key in SETTINGS if key != "train.cuda_graphs"), "train.threshold")
    validated = "map", "map_50"
    answer_column: ClassVar[Columns] = {"boxes": "any"}
    torchvision_models = (
        *("fasterrcnn_mobilenet_v3_large_320_fpn", "fasterrcnn_mobilenet_v3_large_fpn"),
        *("fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2", "fcos_resnet50_fpn"),
        *("retinanet_resnet50_fpn", "retinanet_resnet50_fpn_v2"),
        *("ssd300_vgg16", "ssdlite320_mobilenet_v3_large"),
    )

    def defaults(self, tree: Tree, folder: Path) -> Tree:
        return super().defaults(tree, folder) | {"train.threshold": "f1"}

    def validate(self, spec: Spec, home: Home) -> Iterator[ValidationIssue]:
        yield from super().validate(spec, home)
        if (head := spec.model.args.get("head", HEADS[0])) not in HEADS:
            yield ValidationIssue(
                "model.args.head", head, f"no such head. {suggest(str(head), HEADS)}"
            )
        if (goal := spec.train.threshold) and goal.positive:
            problem = "a detector has one threshold for all classes."
            yield ValidationIssue("train.threshold.positive", goal.positive, problem)

    def draw_truth_and_prediction(
        self, image: Image.Image, row: Row, classes: Sequence[str]
    ) -> tuple[Image.Image, Image.Image]:
        result = cast(DetectionRow, row)
        truth, scale = cast(list[Box], result["truth"]), max(image.size) / result["longer_side"]
        return draw_boxes(image, truth, classes, scale), draw_boxes(
            image, given_boxes(row), classes, scale
        )


DRIVER = DetectionDriver()
