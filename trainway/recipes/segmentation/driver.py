"""The driver of the recipe `segmentation`."""

from collections.abc import Sequence
from typing import ClassVar, cast

from PIL import Image

from trainway.evaluation.rows import Row
from trainway.models.packages import Columns
from trainway.recipes.annotated.drawing import draw_mask
from trainway.recipes.annotated.driver import AnnotatedDriver
from trainway.recipes.segmentation.data_kind import KIND
from trainway.recipes.segmentation.inference import decode_mask
from trainway.recipes.segmentation.inputs import SegmentationReader
from trainway.recipes.segmentation.problem import Segmentation, SegmentationRow, renumber


class SegmentationDriver(AnnotatedDriver):
    """The driver that trains and scores semantic segmenters."""

    data_kind, problem, input_reader = KIND, Segmentation(), SegmentationReader
    validated = "mean_iou", "pixel_accuracy", "loss"
    answer_column: ClassVar[Columns] = {"mask": "string"}
    torchvision_models = (
        *("deeplabv3_mobilenet_v3_large", "deeplabv3_resnet50", "deeplabv3_resnet101"),
        *("fcn_resnet50", "fcn_resnet101", "lraspp_mobilenet_v3_large"),
    )

    def draw_truth_and_prediction(
        self, image: Image.Image, row: Row, classes: Sequence[str]
    ) -> tuple[Image.Image, Image.Image]:
        result = cast(SegmentationRow, row)
        names = [entry[0] for entry in result["pixels"]]
        every = list(dict.fromkeys([*classes, *names]))  # The model may know others.
        truth, prediction = (
            draw_mask(image, renumber(decode_mask(mask), names, every), every)
            for mask in (result["true_mask"], result["predicted_mask"])
        )
        return truth, prediction


DRIVER = SegmentationDriver()
