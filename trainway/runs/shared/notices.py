"""What colleagues have done to a run's model, read from MLflow into the run's warnings."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from trainway.core.errors import TrainwayError
from trainway.core.formatting import one_line
from trainway.runs.record import Record
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.tracking import mlflow_store
from trainway.tracking.tag_names import NOTICE_TAG, RUN_ID_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient

MAX_NOTICES, MAX_NOTICE = 20, 500
PATIENCE_SECONDS = 10


def notices_in(tags: Mapping[str, str]) -> list[str]:
    """List the latest notices among the tags of an MLflow run or a version, oldest first."""
    names = sorted(name for name in tags if name.startswith(NOTICE_TAG))
    return [one_line(tags[name])[:MAX_NOTICE] for name in names[-MAX_NOTICES:]]


def tags_of_version(client: MlflowClient, record: Record) -> dict[str, str] | None:
    """Fetch the tags of the version that a run registered, or return None if that is gone."""
    from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

    assert record.model
    with mlflow_store.explain_errors(client.tracking_uri):
        try:
            # MLflow's sign-in answers 403 for a version of a model that has been deleted.
            client.get_registered_model(record.model.name)
            tags = client.get_model_version(record.model.name, str(record.model.version)).tags
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
    # Its number may have been taken again. A sweep's model has the id of one of its trials.
    return tags if tags.get(RUN_ID_TAG, "").startswith(record.run_id) else None


def collect_notices(run: Run) -> None:
    """Add to a run's warnings what has become of its model. A server that is down only delays that."""
    record, tracking = run.read(), Tracking(run)
    is_in_use = tracking.uri == mlflow_store.tracking_uri(run.home)  # and not a former store
    if not (record.model and record.mlflow and tracking.is_shared and is_in_use):
        return
    mlflow_store.import_mlflow()

    def collect() -> None:
        with suppress(TrainwayError, OSError):
            if not (logged := mlflow_store.find_mlflow_run(tracking.client, tracking.run_id)):
                return  # This is another store at the same address.
            version = tags_of_version(tracking.client, record)
            notices = notices_in(logged.data.tags | (version or {}))
            if version is None:
                notices.append(f"Its model, {record.model}, has been deleted.")
            if set(notices) - set(record.warnings):
                run.store.add_warnings(*dict.fromkeys(notices))
            if version is None and record.fingerprint:
                run.store.set_fingerprint({})  # or `retrain` would take the model for up to date

    thread = threading.Thread(target=collect, daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
