"""Asking an MLflow server what it would allow, before any work depends on that.

Each question is the real request with an argument that cannot be right. A server checks permissions
first and arguments second, so nothing changes, and the answer holds for any way of signing in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput
from trainway.core.formatting import one_line
from trainway.core.privacy import redact
from trainway.tracking.mlflow_store import explain_errors, find_mlflow_run, is_server
from trainway.tracking.users import current_user

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

ALLOWED = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "BAD_REQUEST")


def require_experiment(client: MlflowClient, name: str) -> None:
    """Raise `BadInput` unless this person may add runs to an experiment, or create it."""

    def attempt() -> None:
        if found := client.get_experiment_by_name(name):
            client.set_experiment_tag(found.experiment_id, "", "")
        else:
            client.create_experiment("")

    advice = "Ask for the permission EDIT on it, or choose your own with --set experiment=NAME."
    _require(client, attempt, f"add runs to the experiment {name}", advice)


def require_model(client: MlflowClient, name: str) -> None:
    """Raise `BadInput` unless this person may add versions to a registered model, or create it."""

    def attempt() -> None:
        from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

        try:
            client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            client.create_registered_model("")
        else:
            client.set_registered_model_tag(name, "", "")

    advice = "Ask for the permission EDIT on it, or choose your own with --set model_name=NAME."
    _require(client, attempt, f"add versions to the model {name}", advice)


def require_change(client: MlflowClient, name: str) -> None:
    """Raise `BadInput` unless this person may tag a model's versions, and move its alias."""
    _require(
        client,
        lambda: client.set_registered_model_tag(name, "", ""),
        f"change the model {name}",
        "Ask for the permission EDIT on it.",
    )


def require_removal(client: MlflowClient, name: str) -> None:
    """Raise `BadInput` unless this person may delete a model's versions, and its alias."""
    _require(
        client,
        lambda: client.delete_model_version(name, "0"),  # Versions count from 1.
        f"retire or delete versions of the model {name}",
        "Ask for the permission MANAGE on it.",
    )


def require_upload(client: MlflowClient, run_id: str, subject: str) -> None:
    """Raise `BadInput` unless this person may add files to the MLflow run that holds `subject`."""
    if run := _run_on_server(client, run_id):
        _require(
            client,
            lambda: client.set_tag(run_id, "", ""),
            f"add files to {subject}",
            f"Ask for the permission EDIT on {_experiment_of(client, run)}, which holds them.",
        )


def require_run_removal(client: MlflowClient, run_id: str, subject: str) -> None:
    """Raise `BadInput` unless this person may delete the MLflow run that holds `subject`, or its files."""
    if run := _run_on_server(client, run_id):
        # Neither takes an argument to get wrong, so it asks for the state that the run is in.
        keep = client.restore_run if run.info.lifecycle_stage == "active" else client.delete_run
        _require(
            client,
            lambda: keep(run_id),
            f"delete the files of {subject}",
            f"Ask for the permission MANAGE on {_experiment_of(client, run)}, which holds them.",
        )


def _run_on_server(client: MlflowClient, run_id: str) -> Run | None:
    return find_mlflow_run(client, run_id) if is_server(client.tracking_uri) else None


def _experiment_of(client: MlflowClient, run: Run) -> str:
    with explain_errors(client.tracking_uri):
        return f"the experiment {one_line(client.get_experiment(run.info.experiment_id).name)}"


def _require(client: MlflowClient, attempt: Callable[[], object], action: str, advice: str) -> None:
    from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

    if not is_server(uri := client.tracking_uri):
        return
    try:
        with explain_errors(uri):
            try:
                attempt()
            except MlflowException as error:
                if error.error_code not in ALLOWED:
                    raise
    except BadInput as error:
        if error.code != "mlflow.not_authorised":
            raise
        cause = f"MLflow at {redact(uri)} does not let {current_user()} {action}."
        raise BadInput(cause, advice, code="mlflow.permission_denied") from None
