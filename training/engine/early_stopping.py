"""Deciding when to stop, and which epoch was best. All ranks decide the same, from shared scores."""

from __future__ import annotations

import math
from dataclasses import dataclass

from trainway.evaluation.metrics import lead
from trainway.spec.model import EarlyStopping


@dataclass
class BestScore:
    """The state of early stopping: the best validation score, and when it last improved."""

    score: float | None = None
    epoch: int = 0  # that reached `score`
    last_gain: int = 0  # the last epoch that improved by more than `min_delta`
    score_at_gain: float | None = None

    def update(self, rule: EarlyStopping, score: float, epoch: int) -> bool:
        """Take an epoch's score, and say whether it is the best so far."""
        if self.score is not None and math.isnan(self.score):  # A user's metric may begin so.
            self.score = self.score_at_gain = None
        if self.score_at_gain is None or _lead(rule, score, self.score_at_gain) > rule.min_delta:
            self.last_gain, self.score_at_gain = epoch, score
        improved = self.score is None or _lead(rule, score, self.score) > 0
        if improved:
            self.score, self.epoch = score, epoch
        return improved

    def reason_to_stop(self, rule: EarlyStopping, epoch: int) -> str | None:
        """Return why training should stop after this epoch, or None if it should go on."""
        if self.score is None:
            return None
        if rule.target is not None and _lead(rule, self.score, rule.target) >= 0:
            return f"{rule.metric} reached its target of {rule.target:g}"
        if rule.patience and epoch - self.last_gain >= rule.patience:
            return f"{rule.metric} has not improved for {rule.patience} epochs"
        return None


def _lead(rule: EarlyStopping, score: float, other: float) -> float:
    return lead(rule.metric, score, other, rule.better)
