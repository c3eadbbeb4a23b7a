"""Driving a run to its end, and cancelling it."""

from __future__ import annotations

import errno
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import AcquireReturnProxy, Timeout

from trainway.core.errors import BadInput, RunCancelled, TrainwayError
from trainway.core.files import free_reserve, hold_reserve, is_disk_full
from trainway.runs import webhooks
from trainway.runs.attempts import catch_up
from trainway.runs.control import CANCEL_SECONDS
from trainway.runs.jobs import status_of, stop_jobs
from trainway.runs.record import ACTIVE, DONE, Status
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.targets.base import LoginRefused


def acquire_driver_lock(run: Run) -> AcquireReturnProxy:
    """Take the run's driver lock for a `with` block, or raise `BadInput` if another process has it."""
    try:
        return run.lock.acquire(2)
    except Timeout:
        raise BadInput(
            f"Another process is driving the run {run.id}.",
            f"Watch it with `trainway logs {run.id} -f`.",
            code="run.already_driven",
        ) from None


@contextmanager
def drive_run(run: Run) -> Iterator[None]:
    """Be the run's one driver, and record how the block ends.

    Ctrl-C cancels the run. Anything else that ends the process leaves it, and its job, to go on.
    """
    with acquire_driver_lock(run), ExitStack() as held:
        hold_reserve(run.folder)
        try:
            held.enter_context(run.target.in_use())
            if run.read().status not in DONE:
                _begin(run)
            yield
        except KeyboardInterrupt:
            run.cancellation.request()
            _end_cancelled(run)
            raise RunCancelled("The run was cancelled with Ctrl-C.") from None
        except Exception as error:
            is_full = is_disk_full(run.folder)
            free_reserve(run.folder)
            if run.cancellation.is_requested:
                _end_cancelled(run)
                raise RunCancelled("The run was cancelled.") from None
            _end(run, "failed", _explain_error(run, error, is_full))
            raise
        finally:
            free_reserve(run.folder)
        record = run.read()
        if record.status not in DONE:
            _end(run, "skipped" if record.skipped else "succeeded")


def _begin(run: Run) -> None:
    record = run.read()
    if record.status == "cancelled" and not record.queued:
        run.cancellation.withdraw()  # starting a cancelled run again takes that back
    if record.error:  # on a full disk, the driver may have failed before it saw its job do so
        for name, entry in record.jobs.items():
            state = status_of(run, entry).state
            if state.is_final and state != "succeeded":
                run.store.close_job(name)
    run.store.begin()
    run.cancellation.check()


def _explain_error(run: Run, error: Exception, full: bool) -> TrainwayError:
    """Turn any error into a `TrainwayError`. An unexpected one's traceback goes into the run's folder."""
    if isinstance(error, TrainwayError) and not full:
        return error
    if full or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        where = getattr(error, "filename", None) or run.folder
        return TrainwayError(
            f"The disk is full at {where}.",
            f"Make room, and run `trainway resume {run.id}`.",
            code="run.disk_full",
        )
    log = run.folder / "traceback.log"
    log.write_text("".join(traceback.format_exception(error)))
    return TrainwayError(
        f"{type(error).__name__}: {error}", f"The traceback is in {log}.", code="run.internal_error"
    )


def _end(run: Run, status: Status, error: TrainwayError | None = None) -> None:
    """Record how the run has ended, and tell MLflow and the webhook."""
    run.store.end(status, error)
    if run.read().mlflow:
        try:
            Tracking(run).finish(status)
        except TrainwayError as mlflow_error:
            run.log.warning(f"MLflow does not know that the run has ended. {mlflow_error.cause}")
    webhooks.report(run)


def _end_cancelled(run: Run) -> None:
    run.log.info("Cancelling.")
    try:
        with run.target.in_use():
            stop_with_trials(run)
            catch_up(run)
    except LoginRefused as refusal:  # `up` would pick an interrupted run up, and log in again.
        _end(run, "failed", refusal)
        raise
    _end(run, "cancelled")


def stop_with_trials(run: Run) -> None:
    """Stop the run's jobs, and cancel its trials. They go on from their checkpoints if it does."""
    trials = [trial for trial in run.trial_runs() if trial.read().status in ACTIVE]
    run.store.stop_trials({trial.id for trial in trials})
    for trial in trials:
        trial.cancellation.request()
    stop_jobs(run)
    for trial in trials:
        cancel(trial)


def abandon(run: Run, error: TrainwayError) -> None:
    """End a run whose flow could not start."""
    with suppress(Timeout), run.lock.acquire(0.1):
        _end(run, "failed", error)
        return
    raise error


def cancel(run: Run) -> None:
    """Stop the run and its job, and wait until they have. A run that has ended keeps its status."""
    record = run.read()
    if record.status == "failed":
        # The flow may have failed for want of the target, where its job goes on.
        unclosed = (entry for entry in record.jobs.values() if not entry.closed)
        if any(not status_of(run, entry).state.is_final for entry in unclosed):
            stop_jobs(run)
        for trial in run.trial_runs():
            cancel(trial)
    if record.status not in ACTIVE:
        return
    run.cancellation.request()
    # A live driver notices, ends the run and lets go. Otherwise this process does it.
    with suppress(Timeout), run.lock.acquire(CANCEL_SECONDS):
        if run.read().status in ACTIVE:
            _end_cancelled(run)
        return
    stop_jobs(run)
    raise TrainwayError(
        f"The process that drives {run.id} does not respond.",
        "Its job is stopped, and the run ends when that process wakes or is killed.",
        code="run.driver_unresponsive",
    )
