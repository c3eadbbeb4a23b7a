"""The objective that ranks a script's trials."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trainway.core.errors import TrainwayError, suggest
from trainway.evaluation.metric_names import choose_metric
from trainway.recipes.common.objectives import Objective, WrongMetric
from trainway.recipes.script import results
from trainway.runs.job_files import JobFiles
from trainway.runs.record import Trial
from trainway.runs.results import headline
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.model import Spec
from trainway.tracking.mlflow_store import safe_name


@dataclass(frozen=True)
class ScriptObjective(Objective):
    """The last value that the script has logged, or else the one in its `metrics.json`."""

    is_automatic: bool = False  # The metric is whichever accuracy the script holds out.

    @classmethod
    def of(cls, run: Run) -> Objective:
        if cls.metric_of(run) == "auto":
            return cls("accuracy", run.spec.direction_of("auto") == "lower", is_automatic=True)
        return super().of(run)

    def names_in(self, trial: Run) -> tuple[str, ...]:
        if not self.is_automatic:
            return self.names
        return self._names_among(Tracking(trial).logged().data.metrics)

    def _names_among(self, reported: Iterable[str]) -> tuple[str, ...]:
        chosen = choose_metric(reported, or_loss=False, for_tuning=True)
        return (chosen,) if self.is_automatic and chosen else self.names

    @property
    def names(self) -> tuple[str, ...]:
        return self.metric, safe_name(self.metric)

    @staticmethod
    def order(point: Any) -> tuple[int, int]:
        return point.timestamp, point.step

    def so_far(self, logged: list[float]) -> float:
        return logged[-1]

    def doubts(self, spec: Spec, best: Trial) -> list[str]:
        if not spec.script or spec.script.evaluate or (spec.sweep and spec.sweep.metric):
            return []
        return [
            "The script's one score both ranks the trials and is reported, which flatters the best "
            "one. Add script.evaluate, or choose the metric that ranks them with sweep.metric."
        ]

    def final(self, trial: Run) -> float:
        tracking = Tracking(trial)
        logged = tracking.with_retries(lambda: self.logged(trial))
        found = results.read_reported_scores(trial, tracking.logged().data.metrics)
        name = next((name for name in self._names_among(found) if name in found), None)
        if name and found[name] is None:
            raise TrainwayError(
                f"Its {self.metric} is not finite.", code="evaluation.non_finite_metric"
            )
        if logged:  # A restart may have logged a step again, which the curve keeps only once.
            return results.last_values(trial).get(name or self.metric, self.so_far(logged))
        if name:
            return found[name]
        if others := headline(found):
            advice = suggest(self.metric, others, most=100)
            raise WrongMetric(
                f"The script reports no {self.metric}.",
                advice,
                code="evaluation.metric_not_reported",
            )
        hint = results.no_metrics_hint(trial, self.metric)
        raise TrainwayError(
            f"It reported no {self.metric}.",
            hint.partition(". ")[2],
            code="evaluation.metric_not_reported",
        )

    def timed_scores(self, trial: Run) -> list[tuple[float, float]]:
        """List a trial's scores, each after the seconds since the script started."""
        files = JobFiles(trial.target.storage, trial.read().jobs["train"].folder)
        files.read_records()
        began = files.starts[min(files.starts)]["time"]
        return [(max(at - began, 0.001), score) for at, score in self._history(trial)]
