"""From a classifier's probabilities to its answers. This file is copied into each packaged model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from trainway.models.config import ModelConfig
    from trainway.models.predictions import Answer


class Decider:
    """The rule from probabilities to answers, by a `model.json`'s `classes`, `task` and `thresholds`."""

    def __init__(self, config: ModelConfig) -> None:
        self.classes: list[str] = config["classes"]
        self.is_multi_label = config.get("task") == "multi-label"
        self.thresholds: dict[str, float] = config.get("thresholds") or {}

    def log_probabilities(self, logits: Any) -> np.ndarray:
        """Turn a tensor of logits into log-probabilities: by a sigmoid if multi-label, or else a softmax."""
        import torch  # noqa: PLC0415 (tables need no torch)

        logits = logits.float()
        normalized = (
            torch.nn.functional.logsigmoid(logits) if self.is_multi_label else logits.log_softmax(1)
        )
        return normalized.cpu().numpy()

    def choice(self, probabilities: np.ndarray) -> int:
        """Return the number of the predicted class. Of two classes, one may have a threshold."""
        if not self.thresholds:
            return int(probabilities.argmax())
        ((positive, threshold),) = self.thresholds.items()
        number = self.classes.index(positive)
        return number if float(probabilities[number]) >= threshold else 1 - number

    def answer(self, probabilities: np.ndarray, by_class: bool = False) -> Answer:
        """Build one input's answer: a `label` and its `probability`, or if multi-label its `labels`.

        The latter has `probabilities` too, and so has the former with `by_class`.
        """
        answer: Answer = {}
        if not self.is_multi_label:
            number = self.choice(probabilities)
            answer = {"label": self.classes[number], "probability": float(probabilities[number])}
        if self.is_multi_label or by_class:
            named = dict(zip(self.classes, probabilities.tolist(), strict=True))
            if self.is_multi_label:
                answer["labels"] = [c for c, p in named.items() if p >= self.thresholds.get(c, 0.5)]
            answer["probabilities"] = named
        return answer
