"""Making a run ready to go on, perhaps with other settings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.environments import snapshots
from trainway.pipeline.permissions import require_permissions
from trainway.pipeline.stages.compute import default_python, resolve_topology
from trainway.pipeline.validation import machine_issues
from trainway.recipes.registry import recipe_of
from trainway.recipes.settings import settings_in_use
from trainway.runs import driver
from trainway.runs.control import is_alive
from trainway.runs.jobs import stop_jobs
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.fields import is_under
from trainway.spec.issues import ValidationIssue
from trainway.spec.load import revise
from trainway.spec.migrations import SCHEDULING, Tree, settings_unknown_to
from trainway.spec.model import Spec
from trainway.targets.kinds import load_profile, open_target

# What cannot change, with the reason. A key also covers those below it.
FIXED = {
    "the run is filed under it": ("name", "experiment", "model_name", "tags", "script.dataset"),
    "the checkpoint lies on the first one": ("compute.target",),
    "the checkpoint holds another model": ("recipe", "model", "script.code", "script.uses"),
    "the checkpoint holds the state of other plugins": ("train.callbacks", "train.ema"),
    "the checkpoint holds another optimizer's state": ("train.optimizer",),
    "the checkpoint's position is in other samples or batches": (
        "data",
        "train.seed",
        "train.batch_size",
        "train.batch_size_per_process",
        "train.image_size",
        "train.sequence_length",
        "train.group_by_length",
        "train.folds",
    ),
    "the checkpoint's best epoch was chosen otherwise": (
        "train.early_stopping.metric",
        "train.early_stopping.fraction",
        "train.early_stopping.better",
        "train.threshold",
    ),
}
FREE = ("data.dask", "data.workers")
OF_SCRIPT_MODEL = ("evaluate", "model", "load", "inputs", "classes", "normalize")
AFTER_TRAINING = ("webhook", "gate", *(f"script.{key}" for key in OF_SCRIPT_MODEL))
SWEEP_BUDGETS = (
    "sweep.trials",
    "sweep.time_limit",
    "sweep.parallel",
    "sweep.prune",
    "compute.max_cost",
)
OF_SWEEP = (*SWEEP_BUDGETS, *SCHEDULING)
LENGTH = ("train.epochs", "train.max_steps")
LONGER = (*LENGTH, "train.early_stopping", "script.params", "script.command")


def prepare_to_resume(run: Run, overrides: Sequence[str]) -> None:
    """Check that a run can go on with these overrides, and reopen its record.

    With new settings, a job that still runs saves and stops, and the stages that follow from them
    are run again.

    Raises:
        BadInput: If it cannot go on, or a setting cannot change.
    """
    refuse_trial(run)
    with driver.acquire_driver_lock(run):
        record = run.read()
        if record.status == "pending" and is_alive(record.owner):
            raise BadInput(
                f"The run {run.id} is being started by another process.", code="resume.run_starting"
            )
        run.log.shown_from = run.log.path.stat().st_size if run.log.path.exists() else 0
        if record.status == "skipped":
            raise BadInput(
                f"The run {run.id} was skipped.",
                "`trainway train` trains in any case.",
                code="resume.run_skipped",
            )
        if record.is_refused:
            raise BadInput(
                f"The spec of {run.id} was refused.",
                "Correct it, and start a new run.",
                code="resume.spec_refused",
            )
        if record.cleaned:
            raise BadInput(
                f"`trainway clean` has freed what {run.id} would need.",
                "Start a new run.",
                code="resume.run_cleaned",
            )
        require_permissions(run.home, record, Tracking(run).uri)
        _follow_moved_hosts(run)
        if record.flow == "sweep":
            return _resume_sweep(run, overrides)
        if "registration" not in record.stages and (overrides or record.status == "succeeded"):
            state = "takes no new settings" if overrides else "has finished"
            raise BadInput(
                f"The run {run.id} of the flow {record.flow} {state}.",
                "Start a new one.",
                code="resume.unsupported_flow",
            )
        before = Spec.model_validate(record.spec)
        after = before
        if overrides:
            after = revise(record.spec, overrides, run.id, lambda new: _issues(run, before, new))
        changed = _changed_keys(before, after)
        if record.status == "succeeded" and not any(is_under(key, LONGER) for key in changed):
            key = recipe_of(before).length_setting
            advice = f"To extend it, add --set {key}=N, with a larger N than it has had."
            raise BadInput(f"The run {run.id} has finished.", advice, code="resume.run_finished")
        stopped_early = record.status == "succeeded" and record.step < (record.planned_steps or 0)
        if stopped_early and not any(is_under(key, ["train.early_stopping"]) for key in changed):
            advice = "To extend it, also change train.early_stopping.patience or its target."
            raise BadInput(
                f"The run {run.id} has stopped early, and would do so again.",
                advice,
                code="resume.stopped_early",
            )
        reschedules = any(key in SCHEDULING for key in changed)
        if reschedules:
            _check_request(run, after)
        # A model that is trained already is only scored with the new memory or in the new queue.
        is_trained = reschedules and record.stages["training"].state == "succeeded"
        harmless = (*AFTER_TRAINING, *SCHEDULING) if is_trained else AFTER_TRAINING
        retrain = not all(is_under(key, harmless) for key in changed)
        if retrain or reschedules:
            stop_jobs(run)
        _reopen(run, before, after, "environment" if retrain else "evaluation")
    _warn_of_edited_code(run)
    if set(changed) & set(LENGTH):
        sizes = " So does the images' size." if after.train.progressive_sizes else ""
        run.log.info(
            f"The learning rate now follows the schedule of a run of the new length.{sizes}"
        )


def _follow_moved_hosts(run: Run) -> None:
    """Take new addresses from the profile's file, as a rented machine has after a restart.

    A machine without the run's files is another one.
    """
    try:
        moved = run.target.moved_to(load_profile(run.spec.compute.target, run.home))
    except BadInput:  # The run does not need that file.
        return
    if not moved:
        return
    storage, runs = open_target(moved, run.home).storage, [run, *run.trial_runs()]
    folders = [one.job_folder(name) for one in runs for name in one.read().jobs]
    if folders and not any(storage.sizes(folder, r"/job\.json$") for folder in folders):
        return
    for one in runs:
        one.store.set_profile(moved.model_dump(mode="json"))
    del run.target
    run.log.info("The run's hosts do not answer, so it takes those that its profile names now.")


def _check_request(run: Run, spec: Spec) -> None:
    """Refuse a memory or a queue that the target does not have, while the run's job still goes on."""
    target = run.target
    if not target.is_this_machine:
        shape, _ = resolve_topology(spec, target, default_python(target), run.read().compute)
        target.provision(spec.compute, shape, only_check=True)


def _warn_of_edited_code(run: Run) -> None:
    if copy := run.read().inputs.get("code"):
        with suppress(BadInput, OSError):  # the run does not need the folder any more
            if (
                snapshots.digest(recipe_of(run.spec).code_files(run.spec, run.home) or {})
                != Path(copy).name
            ):
                run.log.info(
                    "Warning: the code has changed since this run began, and the run keeps its own "
                    "copy. `trainway train` starts a new one with the changes."
                )


def refuse_trial(run: Run) -> None:
    """Raise `BadInput` for a trial, which only its sweep or study can resume."""
    if parent := run.read().parent:
        raise BadInput(
            f"{run.id} is a trial.", f"Run `trainway resume {parent}`.", code="resume.trial"
        )


def _resume_sweep(run: Run, overrides: Sequence[str]) -> None:
    record = run.read()
    before = Spec.model_validate(record.spec)

    def issues(new: Spec) -> Iterator[ValidationIssue]:
        for key in _changed_keys(before, new):
            unranked = not any(trial.score is not None for trial in record.trials)
            if key not in OF_SWEEP and not (unranked and key in ("sweep.metric", "sweep.better")):
                problem = f"its trials would not compare. Only {', '.join(OF_SWEEP)} can change."
                yield ValidationIssue(key, new.flat().get(key), problem)
            elif new.sweep and key in new.sweep.space:
                yield ValidationIssue(key, new.flat().get(key), "the sweep varies this.")
            elif key == "sweep.trials" and (new.flat()[key] or 0) < len(record.trials):
                yield ValidationIssue(
                    key, new.flat()[key], f"the sweep has {len(record.trials)} already."
                )

    after = revise(record.spec, overrides, run.id, issues)
    changed = _changed_keys(before, after)
    scheduling = [key for key in changed if key in SCHEDULING]
    if record.status == "succeeded" and changed == scheduling:
        advice = "To extend it, add --set sweep.trials=N, or raise sweep.time_limit."
        raise BadInput(f"The sweep {run.id} has finished.", advice, code="resume.run_finished")
    if scheduling:
        _check_request(run, after)
        _reschedule_trials(
            run, {key.removeprefix("compute."): after.flat()[key] for key in scheduling}
        )
    _reopen(run, before, after, "trials")


def _reschedule_trials(run: Run, settings: Tree) -> None:
    """Stop a sweep's jobs, and give its trials these settings of `compute` for their next ones."""
    stop_jobs(run)  # its arrays
    for trial in run.trial_runs():
        record = trial.read()
        # Of those that have trained, only the best has a further job, which scores it.
        if record.stages["training"].state != "succeeded" or len(record.jobs) > 1:
            stop_jobs(trial)
        trial.store.set_compute(settings)


def _reopen(run: Run, before: Spec, after: Spec, first: str) -> None:
    """Store the new spec, and mark the run as pending.

    If settings have changed, the stages from `first` on are run again.
    """
    changed = _changed_keys(before, after)
    run.cancellation.withdraw()
    run.store.reopen(settings_in_use(after, trains=not run.read().uses), first if changed else None)
    run.reload_spec()
    for key in changed:
        run.log.info(f"{key} changes from {before.flat().get(key)} to {after.flat().get(key)}.")


def _changed_keys(before: Spec, after: Spec) -> list[str]:
    old, new = before.flat(), after.flat()
    return [key for key in old | new if old.get(key) != new.get(key)]


def _issues(run: Run, before: Spec, after: Spec) -> Iterator[ValidationIssue]:
    """Yield each change of settings that the run's checkpoint or code cannot follow."""
    old, new, step = before.flat(), after.flat(), run.read().step
    changed = _changed_keys(before, after)
    for key in changed:
        for reason, keys in FIXED.items():
            if is_under(key, keys) and key not in FREE:
                problem = (
                    f"this cannot change from {old.get(key)}, since {reason}. Start a new run."
                )
                yield ValidationIssue(key, new.get(key), problem)
        is_shorter = key in LENGTH and (new[key] or math.inf) < (old[key] or math.inf)
        if step and is_shorter:
            yield ValidationIssue(
                key, new[key], f"the run is at step {step:,}, and can only get longer."
            )
        if is_under(key, settings_unknown_to(run.protocol.version)):
            yield ValidationIssue(
                key, new.get(key), "the run's code is older than this setting. Start a new run."
            )
    # The run has its own copies of its data and code, whose sources may have gone since.
    for issue in machine_issues(run.home, after):
        if not is_under(issue.key, ("data", "model", "script.code", "script.uses")):
            yield issue
