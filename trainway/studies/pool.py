"""Running a run's trials, some at a time. Each has a thread, which follows its job."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from trainway.core.errors import BadInput, RunCancelled, TrainwayError
from trainway.core.formatting import settings_text
from trainway.recipes.common.objectives import Objective, WrongMetric
from trainway.runs import driver
from trainway.runs.record import ACTIVE, Trial
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.studies import trial_runs
from trainway.studies.slots import Slots
from trainway.targets.base import LoginRefused, Scheduler
from trainway.targets.remote.connection import ConnectionLost
from trainway.tracking.mlflow_store import MlflowDown
from trainway.tracking.tag_names import TRIAL_TAG

LOOK_SECONDS = 0.25
LOOKING_SHARE = 0.05  # of a core, which reading the trials' curves may take
OUTAGES = (MlflowDown, ConnectionLost, LoginRefused)  # no trial's fault


class _TrialThread(threading.Thread):
    """The thread that drives one trial, and keeps its error.

    It is a daemon, since a job outlives the flow.
    """

    def __init__(self, child: Run, run_trial: trial_runs.TrialRunner) -> None:
        super().__init__(daemon=True)
        self.child, self.run_trial = child, run_trial
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self.run_trial(self.child)
        except Exception as error:  # noqa: BLE001 (the pool's own thread deals with it)
            self.error = error


@dataclass
class Pool:
    """Runs the trials of a sweep or a scaling study, as many at once as there are slots.

    Attributes:
        spec_for: Builds a trial's spec from its values.
        total: How many trials there may be.
        needs_score: Whether a trial without a score has failed.
        propose: Gives the next trial's values, from the trials so far.
        is_weak: Tells whether a running trial should be pruned.
    """

    run: Run
    slots: Slots
    spec_for: Callable[[Tree], Spec]
    objective: Objective
    total: int
    run_trial: trial_runs.TrialRunner
    needs_score: bool = True
    propose: Callable[[Sequence[Trial]], Tree | None] = lambda trials: None
    is_weak: Callable[[Trial, Sequence[Trial]], bool] = lambda trial, trials: False
    seconds: float | None = None  # the budget, over all drivers
    scheduler: Scheduler | None = None  # in place of the trials' own
    _live: dict[int, _TrialThread] = field(default_factory=dict)

    def run_all(self) -> None:
        """Run the trials until all are over or a budget is spent."""
        run, began, next_look = self.run, time.monotonic(), 0.0
        self.trials, earlier = run.read().trials, run.read().seconds.get("trials", 0.0)
        for trial in self.trials:  # an earlier driver may have died as it pruned one
            if trial.is_over and (child := Run(run.home, trial.run_id)).exists():
                driver.cancel(child)
        while True:
            run.cancellation.check()
            for number in [number for number, one in self._live.items() if not one.is_alive()]:
                self._settle(self.trials[number - 1], self._live.pop(number))
            self._store(spent := earlier + time.monotonic() - began)
            if reason := self._spent_budget(spent):
                run.log.info(f"Stopping the trials, since {reason}.")
                return driver.stop_with_trials(run)
            while len(self._live) < self.slots.count and (due := self._next()):
                run.cancellation.check()
                self._start(due)
            if not self._live:
                return self._store(spent)
            if (now := time.monotonic()) > next_look:
                self._prune_weak_trials()
                next_look = now + (time.monotonic() - now) / LOOKING_SHARE
            run.progress("Trials", sum(trial.is_over for trial in self.trials), self.total)
            time.sleep(LOOK_SECONDS)

    def _spent_budget(self, seconds: float) -> str | None:
        if len(self.trials) >= self.total and all(trial.is_over for trial in self.trials):
            return None
        if self.seconds and seconds >= self.seconds:
            return "sweep.time_limit is over"
        cap = self.run.spec.compute.max_cost
        return "compute.max_cost is spent" if cap and self._cost() >= cap else None

    def _cost(self) -> float:
        return sum(trial.cost for trial in self.trials)

    def _store(self, seconds: float | None = None) -> None:
        self.run.store.save_trials(self.trials, seconds)

    def _next(self) -> Trial | None:
        """Choose the next trial to start, or propose a new one.

        Those whose jobs may be going on come first, since they hold their slots.
        """
        left = [one for one in self.trials if not one.is_over and one.number not in self._live]
        if not left and len(self.trials) < self.total and (params := self.propose(self.trials)):
            self._store()
            self.trials.append(self.run.store.add_trials([params])[-1])
            return self.trials[-1]
        return min(left, key=lambda trial: trial.state != "running", default=None)

    def _start(self, trial: Trial) -> None:
        try:
            child = trial_runs.open_child(self.run, trial, self.spec_for(trial.params))
        except TrainwayError as error:  # its values do not go together
            trial.state, trial.cause = "failed", " ".join(str(error).split())
            return self._log_ending(trial)
        if trial_runs.was_cancelled(trial, child):
            trial.state = "cancelled"
            return self._log_ending(trial)
        trial.state = "running"
        self._store()
        child.cancellation.withdraw()
        if self.scheduler:
            child.target.scheduler = self.scheduler
        self._live[trial.number] = _TrialThread(child, self.run_trial)
        self._live[trial.number].start()

    def _follow(self, trial: Trial, child: Run) -> bool:
        """Copy a trial's progress from its run, and tell whether it has a new score."""
        record = child.read()
        trial.steps, trial.planned_steps = record.step, record.planned_steps
        trial.seconds = record.seconds["training"]
        trial.cost = record.cost.so_far if record.cost else 0
        with suppress(MlflowDown):  # which only delays pruning
            if logged := self.objective.logged(child):
                before, trial.curve = trial.curve, self.objective.curve(logged)
                trial.score = self.objective.so_far(logged)
                return trial.curve != before
        return False

    def _prune_weak_trials(self) -> None:
        for number, live in self._live.items():
            trial = self.trials[number - 1]
            if trial.is_over or not self._follow(trial, live.child):
                continue
            # One that has taken all of its steps, or a table's last fit, would save nothing.
            ending = trial.planned_steps and trial.steps >= trial.planned_steps - 1
            if not ending and self.is_weak(trial, self.trials):
                trial.state = "pruned"
                self._store()
                live.child.cancellation.request()

    def _settle(self, trial: Trial, ended: _TrialThread) -> None:
        """Record how a trial has ended, or raise an error that is not the trial's fault."""
        child, error = ended.child, ended.error
        self.run.cancellation.check()
        record = child.read()
        unfinished = record.status == "failed" and any(not j.closed for j in record.jobs.values())
        ours = not isinstance(error, TrainwayError) or isinstance(error, OUTAGES)
        if error and (unfinished or ours or record.status in ACTIVE):
            raise error  # no fault of the trial's, which `resume` takes up again
        self._follow(trial, child)
        if isinstance(error, RunCancelled):
            trial.state = "pruned" if trial.state == "pruned" else "cancelled"
        elif error:
            trial.state, trial.score, trial.cause = "failed", None, str(error)
        else:
            trial.state = "succeeded"
            try:
                trial.score = self.objective.final(child)
            except OUTAGES:
                trial.state = "running"
                raise
            except TrainwayError as unscored:
                unheard_of = not any(one.score is not None for one in self.trials)
                if self.needs_score and isinstance(unscored, WrongMetric) and unheard_of:
                    # Otherwise all of the trials would be spent on a typing error.
                    driver.stop_with_trials(self.run)
                    advice = f"{unscored.advice} Run `trainway resume {self.run.id} --set sweep.metric=NAME`."
                    raise BadInput(unscored.cause, advice, code=unscored.code) from None
                if self.needs_score:
                    trial.state, trial.score, trial.cause = "failed", None, str(unscored)
        self._store()
        if record.mlflow:
            Tracking(child).tags({TRIAL_TAG: trial.state})
        self._log_ending(trial)

    def _log_ending(self, trial: Trial) -> None:
        score = "" if trial.score is None else f" with {self.objective.metric} {trial.score:.4f}"
        state = f"was {trial.state}" if trial.state in ("pruned", "cancelled") else trial.state
        words = f"Trial {trial.number} ({settings_text(trial.params)}) {state}{score}."
        self.run.log.info(f"{words} {trial.cause or ''}".strip())
