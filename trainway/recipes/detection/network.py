"""A detector's network: one of torchvision's, or its head on a timm backbone.

This file is copied into each packaged model, so it is handed the layers of `network_parts.py`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign

STRIDES = (8, 16, 32)
CANDIDATES = 1000  # of an image, before non-maximum suppression
Targets = list[dict[str, torch.Tensor]]


class Network(nn.Module):
    """Finds candidate boxes in a batch of canvases or, given their targets, computes its losses.

    Args:
        name: `torchvision/NAME`, or a timm model for the backbone.
        classes: How many there are. torchvision's models get one more, the background.
        args: The spec's `model.args`.
        pyramid: The class `Pyramid`.
        normalize: The class `Normalize`.
    """

    def __init__(
        self, name: str, classes: int, args: dict[str, Any], pyramid: Any, normalize: Any
    ) -> None:
        super().__init__()
        self.normalize = normalize()
        self.model: Any
        if name.startswith("torchvision/"):
            self.model = torchvision.models.get_model(
                name.partition("/")[2], weights_backbone=None, num_classes=classes + 1, **args
            )
            self.normalize.mean.copy_(torch.tensor(self.model.transform.image_mean))
            self.normalize.std.copy_(torch.tensor(self.model.transform.image_std))
        else:
            self.model = _on_timm_backbone(
                partial(pyramid, name, len(STRIDES)), classes + 1, **args
            )
        self.model.transform = _AsTheyAre()
        self.has_two_stages = isinstance(self.model, detection.FasterRCNN)
        if self.has_two_stages:
            self.model.roi_heads.detections_per_img = CANDIDATES

    def forward(self, pixels: torch.Tensor, targets: Targets | None = None) -> Any:
        """Return the losses by name; or N x K x 4 corners, N x K scores and N x K class indices.

        The corners are in the canvas's pixels. A candidate that is none has the score 0.
        """
        inputs = self.normalize(pixels)
        if targets is not None:
            return self.model(inputs, [one | {"labels": one["labels"] + 1} for one in targets])
        if not self.has_two_stages:
            return self._best_anchors(inputs)
        found = self.model(inputs)
        corners, scores, labels = (
            torch.stack([_padded(one[key]) for one in found])
            for key in ("boxes", "scores", "labels")
        )
        return corners, scores, labels - 1

    def _best_anchors(self, inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Decode a one-stage detector's best anchors in tensors of fixed shapes, as ONNX needs."""
        model = self.model
        features = list(model.backbone(inputs).values())
        outputs = model.head(features)
        (anchors,) = model.anchor_generator(ImageList(inputs, [inputs.shape[-2:]]), features)
        logits = outputs["cls_logits"].float()
        scores = logits.softmax(2) if isinstance(model, detection.ssd.SSD) else logits.sigmoid()
        decode = getattr(model.box_coder, "decode_single", model.box_coder.decode)
        if isinstance(model, detection.FCOS):
            scores = (scores * outputs["bbox_ctrness"].float().sigmoid()).sqrt()
        classes = scores.shape[2] - 1
        scores, best = scores[:, :, 1:].flatten(1).topk(min(CANDIDATES, len(anchors) * classes))
        places = best // classes
        offsets = outputs["bbox_regression"].float().gather(1, places[:, :, None].expand(-1, -1, 4))
        corners = decode(offsets.flatten(0, 1), anchors[places.flatten()].float())
        return corners.reshape(offsets.shape), scores, best - places * classes


class _AsTheyAre(nn.Module):
    """Stands in for torchvision's transform, since the images are resized and normalised already."""

    def forward(self, inputs: torch.Tensor, targets: Targets | None) -> tuple[ImageList, Any]:
        return ImageList(inputs, [(inputs.shape[2], inputs.shape[3]) for _ in inputs]), targets

    def postprocess(self, found: Any, *sizes: Any) -> Any:
        return found


def _padded(rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([rows, rows.new_zeros(CANDIDATES, *rows.shape[1:])])[:CANDIDATES]


def _on_timm_backbone(
    pyramid: Any, classes: int, head: str = "fcos", width: int = 64, **args: Any
) -> nn.Module:
    backbone = pyramid(width, **args)
    if head == "fcos":
        points = AnchorGenerator(tuple((stride,) for stride in STRIDES), ((1.0,),) * len(STRIDES))
        layers = FCOSHead(width, 1, classes, num_convs=2)
        # The distances pass a ReLU, so at zero half of them would have no gradient.
        nn.init.constant_(layers.regression_head.bbox_reg.bias, 2)
        return detection.FCOS(backbone, classes, anchor_generator=points, head=layers)
    sizes = tuple((2 * stride, 3 * stride, 5 * stride) for stride in STRIDES)
    anchors = AnchorGenerator(sizes, ((0.5, 1.0, 2.0),) * len(STRIDES))
    if head == "retinanet":
        return detection.RetinaNet(backbone, classes, anchor_generator=anchors)
    pool = MultiScaleRoIAlign([str(level) for level in range(len(STRIDES))], 7, 2)
    return detection.FasterRCNN(backbone, classes, rpn_anchor_generator=anchors, box_roi_pool=pool)
