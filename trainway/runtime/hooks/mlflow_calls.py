"""Keeping a script's MLflow calls in the pipeline's run.

MLflow refuses to join the run in `MLFLOW_RUN_ID` once a script has chosen another experiment, as
most do, or another store.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from contextlib import suppress
from typing import Any

from trainway.runtime.events import EventLog, attempt_folder
from trainway.runtime.hooks.warning import warn

BATCH_KINDS = ("metrics", "params", "tags")
MAX_WARNINGS = 20
_refused: set[str] = set()


def _skipping_refused_values(log: Any, pipeline_run: str | None) -> Any:
    """Wrap a logging method so that only rank 0 logs to the run, and a refused value is only a warning.

    That happens to a parameter that a restart logs again with another value, or to an odd name.
    """

    @functools.wraps(log)
    def logged(client: Any, run_id: str, *args: Any, **kwargs: Any) -> Any:
        from mlflow.exceptions import MlflowException  # noqa: PLC0415 (optional package)

        if run_id == pipeline_run and os.environ.get("RANK", "0") != "0":
            return None
        try:
            return log(client, run_id, *args, **kwargs)
        except MlflowException as error:
            if not pipeline_run or error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            given = inspect.signature(log).bind(client, run_id, *args, **kwargs).arguments
            values = [(kind, one) for kind in BATCH_KINDS for one in given.get(kind) or ()]
            if len(values) < 2:
                _warn_of_refusal(values[0][1].key if values else given.get("key"), error)
                return None
        # One bad value fails a whole batch, so each half is sent by itself.
        for half in (values[: len(values) // 2], values[len(values) // 2 :]):
            batch = {
                kind: [one for its_kind, one in half if its_kind == kind] for kind in BATCH_KINDS
            }
            logged(client, run_id, **batch, synchronous=True)
        return None

    return logged


def _with_parameters_at_once(log_batch: Any) -> Any:
    """Wrap `log_batch` so that it sends parameters synchronously.

    In the background, a parameter that is refused would take its batch with it, unseen.
    """

    @functools.wraps(log_batch)
    def logged(client: Any, run_id: str, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(log_batch).bind(client, run_id, *args, **kwargs)
        if params := call.arguments.pop("params", None):
            log_batch(client, run_id, params=params, synchronous=True)
        return log_batch(*call.args, **call.kwargs)

    return logged


def _warn_of_refusal(key: object, error: Exception) -> None:
    """Warn once for each name that MLflow refuses, in the script's log and among the run's warnings."""
    if str(key) in _refused or len(_refused) >= MAX_WARNINGS:
        return
    _refused.add(str(key))
    reason = " ".join(str(error).split())[:200]
    if "Changing param values" in reason:
        reason = "it keeps a parameter's first value"
    warn(f"MLflow refused the script's {str(key)[:100]}: {reason.rstrip('.')}.")


@functools.cache
def _event_log() -> EventLog | None:
    return EventLog(folder, "logged") if (folder := attempt_folder()) else None


def _noting_metrics(log: Any, pipeline_run: str | None) -> Any:
    """Wrap a logging method so that it also writes its metrics as events.

    MLflow's latest value is the one of the highest step, and the gate wants the last one.
    """
    signature = inspect.signature(log)

    @functools.wraps(log)
    def logged(client: Any, run_id: str, *args: Any, **kwargs: Any) -> Any:
        result = log(client, run_id, *args, **kwargs)
        given = signature.bind(client, run_id, *args, **kwargs).arguments
        points = [(metric.key, metric.value, metric.step) for metric in given.get("metrics") or ()]
        if "value" in given:
            points.append((given["key"], given["value"], given.get("step")))
        if points and run_id == pipeline_run and (events := _event_log()):
            with suppress(TypeError, ValueError, OSError):  # Then MLflow's latest value counts.
                values = {name: float(value) for name, value, _ in points}
                events.write("gate_only", step=int(points[-1][2] or 0), values=values)
        return result

    return logged


def adapt(mlflow: Any) -> None:
    """Patch MLflow so that the script's calls go to the pipeline's run, unless it chooses another store."""
    if not hasattr(mlflow, "set_experiment"):  # The script has a module of that name.
        return
    set_experiment, set_tracking_uri = mlflow.set_experiment, mlflow.set_tracking_uri
    start_run, run_id = mlflow.start_run, os.environ.get("MLFLOW_RUN_ID")
    uri, experiment_id = (
        os.environ.get("MLFLOW_TRACKING_URI"),
        os.environ.get("MLFLOW_EXPERIMENT_ID"),
    )

    @functools.wraps(set_experiment)
    def keep_the_experiment(*args: Any, **kwargs: Any) -> Any:
        return (
            set_experiment(experiment_id=experiment_id)
            if experiment_id
            else set_experiment(*args, **kwargs)
        )

    @functools.wraps(set_tracking_uri)
    def leave_the_run(*args: Any, **kwargs: Any) -> None:
        nonlocal experiment_id
        called_by_mlflow = sys._getframe(1).f_globals.get("__name__", "").startswith("mlflow.")
        set_tracking_uri(*args, **kwargs)
        if experiment_id and not called_by_mlflow and mlflow.get_tracking_uri() != uri:
            print("Trainway: this script tracks elsewhere, so not in the run.", file=sys.stderr)
            experiment_id = None
            for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
                os.environ.pop(name, None)

    log_model = mlflow.models.Model.log.__func__

    @functools.wraps(log_model)
    def log_within_the_run(*args: Any, **kwargs: Any) -> Any:
        """Log a model inside the run.

        Unlike a metric, a model that is logged outside `start_run` would belong to no run.
        """
        if not experiment_id or mlflow.active_run():
            return log_model(*args, **kwargs)
        with mlflow.start_run():
            return log_model(*args, **kwargs)

    @functools.wraps(start_run)
    def join_the_run(*args: Any, **kwargs: Any) -> Any:
        """Start the pipeline's run.

        MLflow forgets `MLFLOW_RUN_ID` after one use, and the next call would make another run.
        """
        if experiment_id and run_id and not mlflow.active_run():
            os.environ["MLFLOW_RUN_ID"] = run_id
        return start_run(*args, **kwargs)

    client = mlflow.MlflowClient
    client.log_metric = _noting_metrics(client.log_metric, run_id)
    client.log_batch = _noting_metrics(client.log_batch, run_id)
    for name in ("log_metric", "log_param", "set_tag", "log_batch"):
        setattr(client, name, _skipping_refused_values(getattr(client, name), run_id))
    client.log_batch = _with_parameters_at_once(client.log_batch)
    mlflow.models.Model.log = classmethod(log_within_the_run)
    mlflow.start_run = mlflow.tracking.fluent.start_run = join_the_run
    mlflow.set_experiment, mlflow.set_tracking_uri = keep_the_experiment, leave_the_run
    if "MLFLOW_TRACKING_API_KEY" in os.environ:
        from trainway.tracking.api_key import send_api_key  # noqa: PLC0415 (only for MLflow users)

        send_api_key()
