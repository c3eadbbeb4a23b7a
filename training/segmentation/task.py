"""Segmentation: targets, loss and validation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from training.annotated.augment import Placement
from training.annotated.task import AnnotatedTask
from training.engine.task import Batch
from trainway.recipes.annotated.drawing import draw_mask
from trainway.recipes.annotated.packed import UNLABELLED
from trainway.recipes.segmentation import inference
from trainway.recipes.segmentation.problem import mean_iou


class SegmentationTask(AnnotatedTask):
    """Trains a segmenter by cross-entropy and Dice's loss, which gives small classes their weight."""

    inference = inference

    def targets(self, samples: np.ndarray, placements: Sequence[Placement]) -> Batch:
        masks = [
            placement.move_image(self.packed.mask(sample), Image.Resampling.NEAREST, UNLABELLED)
            for sample, placement in zip(samples, placements, strict=True)
        ]
        return {"masks": torch.from_numpy(np.stack(masks))}

    def draw_targets(self, image: Image.Image, batch: Batch, number: int) -> Image.Image:
        return draw_mask(
            image, Image.fromarray(batch["masks"][number].numpy()), self.packed.classes
        )

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        (logits,) = model(self.network_inputs(batch))
        # N x pixels x classes, which is how channels-last logits lie in memory.
        logits, masks = logits.permute(0, 2, 3, 1).flatten(1, 2), batch["masks"].flatten(1)
        is_labelled = masks != UNLABELLED
        labels, weights = (masks * is_labelled).long(), is_labelled.float()

        def by_class(classes: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
            """Sum each image's values of labelled pixels by these pixels' `classes`."""
            zeros = weights.new_zeros(len(logits), logits.shape[2])
            return zeros.scatter_add(1, classes, values * weights)

        true, ones = by_class(labels, weights), torch.ones_like(weights)
        with torch.autocast(logits.device.type, enabled=False):
            log_probabilities = logits.float().log_softmax(2)
            of_truth = log_probabilities.gather(2, labels[:, :, None])[:, :, 0]
            cross_entropy = -(of_truth * weights).sum(1) / weights.sum(1).clamp(min=1)
            expected = (weights[:, None] @ log_probabilities.exp())[:, 0]
            dice = 2 * by_class(labels, of_truth.exp()) / (true + expected).clamp(min=1)
            is_present = true > 0
            dice_loss = ((1 - dice) * is_present).sum(1) / is_present.sum(1).clamp(min=1)
        counts = batch["counts"]
        summed = {"loss": ((cross_entropy + dice_loss) * counts).sum(), "count": counts.sum()}
        if model.training:
            return summed
        best = logits.argmax(2)
        pixels = [true, by_class(best, ones), by_class(labels, best == labels)]
        return summed | {"scores": {"pixels": torch.stack(pixels, 1)}}

    def metrics(self, scores: dict[str, np.ndarray]) -> dict[str, float]:
        true, predicted, both = scores["pixels"].sum(0, dtype=float)
        accuracy = float(both.sum() / max(1, true.sum()))
        return {"mean_iou": mean_iou(true, predicted, both), "pixel_accuracy": accuracy}


TASK = SegmentationTask
