"""Optuna's part: choosing values, judging weak trials, and weighing settings.

The run's record is the only state. Each question builds a study from it, so a sweep that was
killed goes on as if it had not been.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna import distributions, pruners, samplers
from optuna.trial import FrozenTrial, TrialState

from trainway.pipeline.sweep_space import grid_of, is_whole, size_of, trial_count
from trainway.runs.record import Trial
from trainway.spec.migrations import Tree
from trainway.spec.studies import Range, Sweep

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

UNPRUNED_TRIALS = 3  # that the median needs first
DRAWS = 20  # for a point that has not been tried
MAX_SHUFFLED = 100_000  # points of a grid, all of which Optuna holds in memory


class Search:
    """A sweep's sampler and pruner, which answer each question from the trials so far."""

    def __init__(self, sweep: Sweep, lower_is_better: bool) -> None:
        self.sweep, self.lower = sweep, lower_is_better
        self.space = {key: self._distribution(key, values) for key, values in sweep.space.items()}

    @property
    def is_known_in_advance(self) -> bool:
        """Whether the trials' values do not depend on earlier scores, as in a grid or a random search."""
        return self.sweep.search != "tpe"

    def _distribution(self, key: str, values: Range | list[Any]) -> distributions.BaseDistribution:
        """Build Optuna's distribution for a setting.

        Choices go as JSON text, since Optuna takes no lists or mappings.
        """
        if not isinstance(values, Range) or self.sweep.search == "grid":
            choices = [json.dumps(value) for value in grid_of(key, values) or ()]
            return distributions.CategoricalDistribution(choices)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a step that does not divide the range
            if is_whole(key, values):
                low, high, step = int(values.min), int(values.max), int(values.step or 1)
                return distributions.IntDistribution(low, high, values.log, step)
            return distributions.FloatDistribution(values.min, values.max, values.log, values.step)

    def _from_optuna(self, key: str, value: Any) -> Any:
        kind = self.space[key]
        if isinstance(kind, distributions.FloatDistribution):
            narrow = kind.step or kind.high - kind.low < abs(value) / 10
            return min(max(float(f"{value:.{12 if narrow else 4}g}"), kind.low), kind.high)
        return json.loads(value) if isinstance(value, str) else value

    def _frozen(self, trial: Trial, state: TrialState) -> FrozenTrial:
        listed = distributions.CategoricalDistribution
        return optuna.trial.create_trial(
            state=state,
            value=trial.score if state is TrialState.COMPLETE else None,
            params={
                key: json.dumps(value) if isinstance(self.space[key], listed) else value
                for key, value in trial.params.items()
            },
            distributions=self.space,
            intermediate_values=trial.curve,
        )

    def _study(self, trials: Sequence[Trial], **options: Any) -> optuna.Study:
        """Build an Optuna study of these trials.

        A trial that failed counts as pruned, so that the search moves away from it.
        """
        study = optuna.create_study(direction="minimize" if self.lower else "maximize", **options)
        for trial in trials:
            ended = TrialState.COMPLETE if trial.state == "succeeded" else TrialState.PRUNED
            study.add_trial(self._frozen(trial, ended if trial.is_over else TrialState.RUNNING))
        return study

    def _draw(self, study: optuna.Study) -> Tree:
        drawn = study.ask(self.space).params
        return {key: self._from_optuna(key, drawn[key]) for key in self.space}

    def _grid(self) -> optuna.Study:
        """Build the study of a grid search.

        A grid too large to list is sampled at random, which comes to the same.
        """
        if size_of(self.sweep) > MAX_SHUFFLED:
            return self._study([], sampler=samplers.RandomSampler(self.sweep.seed))
        grid = {
            key: [json.dumps(value) for value in grid_of(key, values) or ()]
            for key, values in self.sweep.space.items()
        }
        return self._study([], sampler=samplers.GridSampler(grid, self.sweep.seed))

    def planned(self) -> list[Tree]:
        """List all trials of a grid or a random search. A larger budget begins with the same ones."""
        is_grid, count = self.sweep.search == "grid", trial_count(self.sweep)
        study = (
            self._grid()
            if is_grid
            else self._study([], sampler=samplers.RandomSampler(self.sweep.seed))
        )
        found: dict[str, Tree] = {}
        for _ in range(count * DRAWS):
            if len(found) < count:
                found.setdefault(json.dumps(params := self._draw(study)), params)
        return list(found.values())

    def next(self, trials: Sequence[Trial]) -> Tree | None:
        """Propose TPE's next values, or random ones where those have been tried.

        It returns None if all seem to have been tried.
        """
        seed, tried = self.sweep.seed + len(trials), {json.dumps(one.params) for one in trials}
        random_ones = min(10, max(3, trial_count(self.sweep) // 3))
        study = self._study(
            trials,
            sampler=samplers.TPESampler(
                seed=seed, n_startup_trials=random_ones, constant_liar=True
            ),
        )
        for _ in range(DRAWS * (len(trials) + 1)):
            if json.dumps(params := self._draw(study)) not in tried:
                return params
            if isinstance(study.sampler, samplers.TPESampler):
                study.sampler = samplers.RandomSampler(seed)
        return None

    def is_weak(self, trial: Trial, trials: Sequence[Trial]) -> bool:
        """Tell whether the sweep's pruner would stop a trial, given the others' curves."""
        if self.sweep.prune == "off" or not trial.curve:
            return False
        others = [one for one in trials if one.number != trial.number and one.curve]
        if self.sweep.prune == "median":
            study = self._study(others, pruner=pruners.MedianPruner(UNPRUNED_TRIALS))
            return self._replay(study, trial)
        # Halving keeps its rungs in the study, so the others climb them again.
        study = self._study([], pruner=pruners.SuccessiveHalvingPruner(1, 2))
        for other in others:
            self._replay(study, other)
        return self._replay(study, trial)

    def _replay(self, study: optuna.Study, trial: Trial) -> bool:
        """Report a trial's curve to a study, and tell whether its pruner would stop it."""
        again, weak = study.ask(), False
        for count, score in sorted(trial.curve.items()):
            again.report(score, count)
            if count.bit_count() == 1 or count == max(trial.curve):
                weak = again.should_prune()
        return weak

    def importance(self, trials: Sequence[Trial]) -> dict[str, float]:
        """Estimate each setting's share in the scores' spread.

        A pruned trial counts with its last score.
        """
        scored = [trial for trial in trials if trial.is_over and trial.score is not None]
        if len(scored) < 4 or len({trial.score for trial in scored}) < 2:
            return {}
        study = self._study([])
        study.add_trials(self._frozen(trial, TrialState.COMPLETE) for trial in scored)
        return {k: float(v) for k, v in optuna.importance.get_param_importances(study).items()}
