"""Detection: targets, loss, validation and the score threshold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torchvision.models.detection import FCOS

from training.annotated.augment import Placement
from training.annotated.task import AnnotatedTask
from training.detection.scoring import true_boxes
from training.engine.moving import in_full_precision
from training.engine.task import Batch
from trainway.evaluation.problems import MISSED_THRESHOLD
from trainway.models.config import ModelConfig
from trainway.recipes.annotated.drawing import Box, draw_boxes
from trainway.recipes.detection import inference
from trainway.recipes.detection.average_precision import (
    IOUS,
    ImageResult,
    average_precisions,
    mean_of_known,
    rank_by_class,
)
from trainway.recipes.detection.threshold import USUAL_THRESHOLD, choose_threshold
from trainway.spec.model import Spec

# The layers whose outputs become anchors or coordinates, which 16 bits would round by pixels.
EXACT_LAYERS = ("backbone", "head", "rpn.head", "roi_heads.box_predictor")
POINTS_PER_BOX = 9  # that FCOS learns a box from, at most: the 3 x 3 around its centre


class DetectionTask(AnnotatedTask):
    """Trains one of torchvision's detectors, with that detector's own losses."""

    inference = inference

    def __init__(self, spec: Spec, inputs: dict[str, Path]) -> None:
        super().__init__(spec, inputs)
        if spec.model.name.startswith("torchvision/ssd"):  # Its anchors are made for a square.
            self.canvas = max(self.canvas), max(self.canvas)

    def build_model(self) -> torch.nn.Module:
        built: Any = super().build_model()
        for name, layer in built.model.named_modules():
            if name in EXACT_LAYERS:
                layer.register_forward_hook(lambda _, __, outputs: in_full_precision(outputs))
        if isinstance(built.model, FCOS):
            boxes = np.mean([len(self.packed.boxes(n).labels) for n in self.train_samples])
            head, points = built.model.head, max(1, POINTS_PER_BOX * float(boxes))
            head.compute_loss = partial(_normalize_by_usual_points, head.compute_loss, points)
        return built

    def targets(self, samples: np.ndarray, placements: Sequence[Placement]) -> Batch:
        targets = []
        for sample, placement in zip(samples, placements, strict=True):
            boxes = self.packed.boxes(sample)
            corners, shows = placement.move_boxes(boxes.corners, self.original_size(sample))
            kept = shows & ~boxes.is_crowd
            arrays = {"boxes": corners[kept], "labels": boxes.labels[kept].astype(np.int64)}
            targets.append({key: torch.from_numpy(array) for key, array in arrays.items()})
        return {"targets": targets, "samples": samples.tolist()}

    def draw_targets(self, image: Image.Image, batch: Batch, number: int) -> Image.Image:
        target, classes = batch["targets"][number], self.packed.classes
        pairs = zip(target["labels"].tolist(), target["boxes"].tolist(), strict=True)
        return draw_boxes(image, [Box(label=classes[n], box=box) for n, box in pairs], classes)

    def loss_and_metrics(self, model: torch.nn.Module, batch: Batch) -> dict[str, Any]:
        pixels, count = self.network_inputs(batch), batch["counts"].sum()
        if model.training:
            return {"loss": sum(model(pixels, batch["targets"]).values()) * count, "count": count}
        candidates = zip(*(output.cpu().numpy() for output in model(pixels)), strict=True)
        found = np.zeros((len(pixels), inference.MAX_BOXES, 6), np.float32)
        for slot, sample, own in zip(found, batch["samples"], candidates, strict=True):
            rows = inference.suppress(own, self.fitted_size(sample), self.original_size(sample))
            slot[: len(rows)] = rows
        scores = {"samples": torch.tensor(batch["samples"]), "boxes": torch.from_numpy(found)}
        return {"count": count, "scores": scores}

    def _results(self, scores: dict[str, np.ndarray]) -> list[ImageResult]:
        return [
            {
                "truth": true_boxes(self.packed, sample),
                "boxes": inference.as_boxes(rows[rows[:, 4] > 0], self.packed.classes),
            }
            for sample, rows in zip(scores["samples"].tolist(), scores["boxes"], strict=True)
        ]

    def metrics(self, scores: dict[str, np.ndarray]) -> dict[str, float]:
        ones = np.ones(len(scores["samples"]))
        rankings = rank_by_class(self._results(scores), IOUS).values()
        table = np.reshape([average_precisions(one, ones) for one in rankings], (-1, len(IOUS)))
        return {"map": mean_of_known(table), "map_50": mean_of_known(table[:, 0])}

    def calibration(self, scores: dict[str, np.ndarray], log: Callable[[str], None]) -> ModelConfig:
        threshold, goal = USUAL_THRESHOLD, self.train.threshold
        if goal and scores:
            threshold, is_reached = choose_threshold(
                self._results(scores), goal.precision, goal.recall
            )
            log(
                f"Boxes need a score of {threshold:.3f}, which was chosen on {self.validation_split}."
            )
            if not is_reached:
                log(f"Warning: {MISSED_THRESHOLD}. The one with the best F1 is taken.")
        return cast(
            ModelConfig, {"score_threshold": threshold, "category_ids": self.packed.category_ids}
        )


def _normalize_by_usual_points(
    compute_loss: Callable[..., dict[str, torch.Tensor]],
    points_per_image: float,
    targets: list[Any],
    outputs: dict[str, torch.Tensor],
    anchors: list[torch.Tensor],
    matches: list[torch.Tensor],
) -> dict[str, torch.Tensor]:
    """Divide FCOS's losses by the number of foreground points that such a batch has on average.

    torchvision divides by the number that it has. That depends on how a step is shared among ranks,
    and gives a share with few objects, or none, many times the weight of the others.
    """
    points = (torch.stack(matches) >= 0).sum().clamp(min=1)
    scale = points / (points_per_image * len(targets))
    losses = compute_loss(targets, outputs, anchors, matches)
    return {name: loss * scale for name, loss in losses.items()}


TASK = DetectionTask
