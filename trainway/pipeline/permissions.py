"""Refusing, before the queue, a run whose results MLflow would refuse afterwards."""

from trainway.core.errors import TrainwayError
from trainway.core.home import Home
from trainway.runs.record import Record
from trainway.tracking import mlflow_store, permissions


def require_permissions(home: Home, record: Record, uri: str) -> None:
    """Raise `BadInput` if the server at `uri` would not take the run's curves or its model."""
    if not mlflow_store.is_server(uri):
        return
    try:
        client = mlflow_store.connect(home, uri)
        permissions.require_experiment(client, record.spec.get("experiment") or record.name)
        if "registration" in record.stages:
            permissions.require_model(client, record.spec.get("model_name") or record.name)
    except TrainwayError as error:
        # The driver meets any other fault first thing, and records it or waits it out.
        if error.code == "mlflow.permission_denied":
            raise
