"""What the classifiers of images and of texts share: the loss, the scores and the thresholds."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from training.classification.loss_weights import class_weights
from training.classification.thresholds import choose_thresholds
from training.engine import plugins
from training.engine.moving import UserLossMode
from training.engine.task import MicroBatch, TrainingTask
from training.engine.validation import choose_validation
from trainway.data.labels import tags
from trainway.evaluation import multi_label
from trainway.evaluation.problems import problem_of
from trainway.evaluation.ranking import USUAL_THRESHOLD
from trainway.models.config import ModelConfig
from trainway.spec.model import Spec


class Classifier(TrainingTask):
    """The base of the image and text classification tasks.

    Each sample's entry in `labels` is its class, or for multi-label data its row of 0 and 1.
    """

    def __init__(
        self,
        spec: Spec,
        code: Path | None,
        index: np.ndarray,
        classes: list[str],
        labels: np.ndarray,
    ) -> None:
        self.spec, self.train, self.code = spec, spec.train, code
        self.classes, self.labels, self.is_multi_label = classes, labels, labels.ndim > 1
        single = np.zeros(len(labels), int) if self.is_multi_label else labels
        self.train_samples, self.validation_split, self.validation_samples = choose_validation(
            index, spec.train, single
        )
        weights = class_weights(spec.train, classes, single[self.train_samples])
        self.sample_weights = weights[single] if classes else np.ones(len(labels), np.float32)
        sizes = np.bincount(single[index["split"] == b"train"], minlength=len(classes)).tolist()
        positive = spec.train.threshold.positive if spec.train.threshold else None
        self.problem = problem_of(
            dict(zip(classes, sizes, strict=False)), self.is_multi_label, positive
        )
        self.custom_loss = plugins.load_loss(spec.train.loss, code)
        self.user_loss_mode = UserLossMode()
        self.custom_metrics = plugins.load_metrics(spec.train.metrics, code)
        self.keeps_scores = bool(self.is_multi_label or self.custom_metrics or spec.train.threshold)

    def loss_normalizer(self, micro_batch: MicroBatch) -> float:
        """Return the summed class weights of the step's samples, on all ranks."""
        return float(self.sample_weights[micro_batch.batch].sum())

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return each sample's training loss: `train.loss`, or else smoothed cross-entropy."""
        if self.custom_loss:
            with self.user_loss_mode.on(outputs.device):
                return plugins.check_sample_losses(self.custom_loss(outputs, targets), len(outputs))
        return self._cross_entropy(outputs, targets, self.train.label_smoothing)

    def _cross_entropy(
        self, logits: torch.Tensor, labels: torch.Tensor, smoothing: float
    ) -> torch.Tensor:
        if self.is_multi_label:
            return binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1)
        return cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def _sample_accuracy(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return each sample's accuracy, which for multi-label data is the share of right labels."""
        if self.is_multi_label:
            return ((logits > 0) == (labels > 0)).float().mean(1)
        return logits.argmax(1) == labels

    def sums(
        self,
        logits: torch.Tensor,
        labels: torch.Tensor,
        counts: torch.Tensor,
        losses: torch.Tensor | None,
    ) -> dict[str, Any]:
        """Build the result of `loss_and_metrics`, in which `counts` masks the padding.

        Without training `losses`, it is a validation batch. That has the plain loss, as evaluation does.
        """
        right = self._sample_accuracy(logits, labels)
        scored = {"scores": self.scores(logits, labels)} if losses is None else {}
        losses = self._cross_entropy(logits, labels, 0) if losses is None else losses
        return {
            "loss": (losses * counts).sum(),
            "accuracy": (right * counts).sum(),
            "count": counts.sum(),
        } | scored

    def scores(self, outputs: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return each sample's labels and probabilities, if a metric or a threshold needs them."""
        if not self.keeps_scores:
            return {}
        probabilities = outputs.sigmoid() if self.is_multi_label else outputs.softmax(1)
        return {"labels": targets.long(), "probabilities": probabilities}

    def metrics(self, scores: dict[str, np.ndarray]) -> dict[str, float]:
        """Compute the custom and multi-label metrics from all validation samples' scores."""
        labels, probabilities = scores["labels"], scores["probabilities"].astype(float)
        found = {
            name: metric(labels, probabilities) for name, metric in self.custom_metrics.items()
        }
        if self.is_multi_label:
            decisions = probabilities >= USUAL_THRESHOLD
            found |= multi_label.Results(labels, decisions, probabilities).scores()
        return found

    def calibration(self, scores: dict[str, np.ndarray], log: Callable[[str], None]) -> ModelConfig:
        """Choose the decision thresholds that `train.threshold` asks for."""
        if not (goal := self.train.threshold):
            return {}
        return choose_thresholds(self.problem, goal, scores["labels"], scores["probabilities"], log)

    def config(self) -> ModelConfig:
        """Return the entries that a classifier adds to `model.json`."""
        config: ModelConfig = {"task": tags.TASK} if self.is_multi_label else {}
        if self.train.metrics:
            config["metrics"] = self.train.metrics
        return config
