"""The objectives that rank trials. None is a score on the split that is reported."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trainway.core.errors import BadInput, TrainwayError
from trainway.evaluation.metric_names import lower_is_better
from trainway.runs.attempts import TrainingTally
from trainway.runs.job_files import JobFiles
from trainway.runs.record import Trial
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.tracking.mlflow_store import explain_errors, safe_name


class WrongMetric(BadInput):
    """A trial reports other metrics than the one that was asked for."""


def metric_asked_for(spec: Spec) -> str | None:
    """Return the metric that the spec's sweep or scaling study names, if any."""
    if spec.sweep and spec.sweep.metric:
        return spec.sweep.metric
    return spec.scale.metric if spec.scale else None


@dataclass(frozen=True)
class Objective(ABC):
    """A recipe's way to score its trials. The class methods are asked before any trial exists."""

    metric: str
    lower: bool  # is better

    @classmethod
    def of(cls, run: Run) -> "Objective":
        """Build the objective of a sweep or a scaling study."""
        spec, metric = run.spec, cls.metric_of(run)
        return cls(metric, lower_is_better(metric, spec.direction_of(metric)))

    @classmethod
    def metric_of(cls, run: Run) -> str:
        """Return the name of the metric that ranks the run's trials."""
        return metric_asked_for(run.spec) or run.spec.gate.metric

    @classmethod
    def validate(cls, spec: Spec, section: str) -> Iterable[ValidationIssue]:
        """Find what keeps the trials of the `section`, sweep or scale, from being scored."""
        return ()

    @classmethod
    def trial_overrides(cls, spec: Spec) -> list[str]:
        """Return the overrides that make a trial score itself on samples that it does not learn from."""
        return []

    @classmethod
    def scaling_settings(cls, spec: Spec) -> Tree:
        """Return the settings that make a scaling study's trial short."""
        return {}

    @property
    def names(self) -> tuple[str, ...]:
        """The names under which a trial may log the metric."""
        return f"tune/{self.metric}", f"val/{self.metric}"

    @abstractmethod
    def so_far(self, logged: list[float]) -> float:
        """Return the score of a trial that ended after logging these."""

    def caveat(self, spec: Spec, best: Trial) -> str | None:
        """Return why another trial than the winner may be the best, or None."""
        return None

    def doubts(self, spec: Spec, best: Trial) -> list[str]:
        """Return why the winner's reported score may be too good, which holds its model back."""
        return []

    def names_in(self, trial: Run) -> tuple[str, ...]:
        """Return the names under which this trial may have logged the metric."""
        return self.names

    def best(self, scores: list[float]) -> float:
        return min(scores) if self.lower else max(scores)

    def curve(self, logged: list[float]) -> dict[int, float]:
        """Return the score so far by the count of logged values, as pruning compares it.

        After the hundredth value, only counts with two significant digits are kept.
        """
        counts = (n for n in range(1, len(logged) + 1) if len(str(n).rstrip("0")) <= 2)
        return {count: self.so_far(logged[:count]) for count in counts}

    @staticmethod
    def order(point: Any) -> tuple[int, int]:
        """Return the sort key of one of MLflow's points of the metric."""
        return point.step, point.timestamp

    def logged(self, trial: Run) -> list[float]:
        """Read the finite values that a trial has logged, in order."""
        return [score for _, score in self._history(trial)]

    def _history(self, trial: Run) -> list[tuple[float, float]]:
        """Read times and scores from MLflow, which has a script's own calls as well as the job's events."""
        tracking = Tracking(trial)
        if not tracking.run_id:
            return []
        with explain_errors(tracking.uri):
            for name in dict.fromkeys(map(safe_name, self.names_in(trial))):
                if points := tracking.client.get_metric_history(tracking.run_id, name):
                    points = sorted(points, key=self.order)
                    return [(p.timestamp / 1000, p.value) for p in points if math.isfinite(p.value)]
        return []

    def final(self, trial: Run) -> float:
        """Return the score of a trial that has succeeded.

        Raises:
            TrainwayError: If it has reported none.
        """
        if logged := Tracking(trial).with_retries(lambda: self.logged(trial)):
            return self.so_far(logged)
        raise TrainwayError(f"It reported no {self.metric}.", code="evaluation.metric_not_reported")

    def timed_scores(self, trial: Run) -> list[tuple[float, float]]:
        """List a trial's scores, each after the seconds of training that it took."""
        record, scores = trial.read(), []
        tally = TrainingTally(record)
        for event in JobFiles(trial.target.storage, record.jobs["train"].folder).events():
            tally.add([event])
            values = event["values"] if event["kind"] == "metrics" else {}
            seconds = sum(tally.seconds.values())
            scores += [(seconds, values[name]) for name in self.names if name in values]
        return scores
