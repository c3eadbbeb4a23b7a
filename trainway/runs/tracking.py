"""Writing a run's parameters, metrics, tags and artifacts to its MLflow run."""

# ruff: noqa: PLC0415 (MLflow is slow to import)

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from trainway.core.errors import TrainwayError
from trainway.core.home import running_servers
from trainway.core.privacy import redact
from trainway.runs.git import state as git_state
from trainway.runs.record import Record
from trainway.runs.results import MlflowRun
from trainway.runs.run import Run
from trainway.runs.shared import published
from trainway.tracking import mlflow_store
from trainway.tracking.mlflow_store import MlflowDown, Point, explain_errors, is_server
from trainway.tracking.tag_names import (
    ERROR_TAG,
    FLOW_TAG,
    MLFLOW_NOTE_TAG,
    MLFLOW_PARENT_TAG,
    MLFLOW_USER_TAG,
    RUN_ID_TAG,
    STATE_TAG,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as MlflowRunEntity

STATUSES = {
    "succeeded": "FINISHED",
    "skipped": "FINISHED",
    "failed": "FAILED",
    "cancelled": "KILLED",
}
PATIENCE_SECONDS = 1800
UPLOAD_TRIES, UPLOAD_SECONDS = 3, 120  # both at least, while MLflow answers other requests

Result = TypeVar("Result")


class Tracking:
    """A run's MLflow run. The `send_` methods try once, and the other writes wait out an outage."""

    def __init__(self, run: Run) -> None:
        self.run = run
        known = run.read().mlflow
        self.uri = mlflow_store.tracking_uri(run.home)
        # The record holds no password, so the environment's address serves if it is the same store.
        if known and redact(self.uri) != known.tracking_uri:
            self.uri = known.tracking_uri
        self.run_id = known.run_id if known else ""

    @property
    def client(self) -> MlflowClient:
        return mlflow_store.connect(self.run.home, self.uri)

    @property
    def is_shared(self) -> bool:
        return mlflow_store.is_shared(self.run.home, self.uri)

    def begin(self, params: Mapping[str, Any]) -> None:
        """Create the MLflow run, or take up the one that an earlier driver created."""
        run, is_new = self.run, not self.run_id
        if not is_new:  # a new run fails at once without MLflow, but one under way waits
            self.with_retries(self.reopen)
        with explain_errors(self.uri):
            name = run.spec.experiment or run.spec.name
            experiment = mlflow_store.get_or_create_experiment(run.home, self.uri, name)
            self.run_id = self.run_id or self._create(experiment)
        base = self.uri if is_server(self.uri) else running_servers(run.home).get("mlflow")
        page = f"/#/experiments/{experiment}/runs/{self.run_id}"
        url = redact((base or "http://127.0.0.1:5000").rstrip("/")).replace(":***@", "@") + page
        run.store.save(
            MlflowRun(
                tracking_uri=redact(self.uri), run_id=self.run_id, experiment_id=experiment, url=url
            )
        )
        if is_new and is_server(self.uri):  # A store that refuses must not wait for the model.
            with explain_errors(self.uri):
                self.client.list_artifacts(self.run_id)
        if is_new and (run.folder / "data").is_dir():
            self.artifacts(run.folder / "data", "data")
        if is_new and (patch := run.folder / git_state.PATCH_FILE).exists():
            self.with_retries(lambda: self.client.log_artifact(self.run_id, str(patch)))
        run.log.info(f"MLflow: {url}" + ("" if base else " (served by `trainway up`)"))
        if self.uri.startswith(("postgresql", "mysql", "mssql")):
            run.log.warning(
                "MLFLOW_TRACKING_URI names a database, so models are kept in the home that made "
                "the experiment. To share them, name an MLflow server instead."
            )
        self.params(params)

    def _create(self, experiment: str) -> str:
        run, record = self.run, self.run.read()
        if earlier := self.client.search_runs([experiment], f"tags.`{RUN_ID_TAG}` = '{run.id}'"):
            return earlier[0].info.run_id
        tags = record.all_tags | {RUN_ID_TAG: run.id, FLOW_TAG: record.flow}
        if record.note:
            tags[MLFLOW_NOTE_TAG] = record.note
        tags[MLFLOW_USER_TAG] = record.user
        tags |= git_state.to_tags(record.git)
        if self.is_shared:
            tags[STATE_TAG] = published.state_of(record)
        if record.parent:
            tags[MLFLOW_PARENT_TAG] = Tracking(Run(run.home, record.parent)).run_id
        return self.client.create_run(experiment, None, tags, record.title or run.id).info.run_id

    def send_annotations(self) -> None:
        """Bring the MLflow run's name, tags and note up to date with the record."""
        record = self.run.read()
        with explain_errors(self.uri):
            present = self.client.get_run(self.run_id).data.tags
            self.client.update_run(self.run_id, name=record.title or self.run.id)
            for name, value in (record.tags | {MLFLOW_NOTE_TAG: record.note or None}).items():
                if value is not None:
                    self.client.set_tag(self.run_id, name, value)
                elif name in present:
                    self.client.delete_tag(self.run_id, name)

    def publish_state(self, record: Record) -> None:
        """Tell other homes where the run stands now. This tries once."""
        with explain_errors(self.uri):
            self.client.set_tag(self.run_id, STATE_TAG, published.state_of(record))

    def publish_record(self, record: Record) -> None:
        """Upload what other homes may see of the record. This tries once."""
        with explain_errors(self.uri):
            shared = published.shared_part(record)
            self.client.log_dict(self.run_id, shared, published.RECORD_ARTIFACT)

    def reopen(self) -> None:
        self.client.update_run(self.run_id, "RUNNING")

    def with_retries(self, call: Callable[[], Result]) -> Result:
        """Make a call that is safe to repeat, waiting out an outage."""
        # A served model's folder imports this module, and does not install tenacity.
        from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

        def attempt() -> Result:
            with explain_errors(self.uri):
                return call()

        return Retrying(
            retry=retry_if_exception_type(MlflowDown),
            stop=stop_after_delay(PATIENCE_SECONDS),
            wait=wait_fixed(1),
            before_sleep=lambda _: self.run.progress("Waiting for MLflow"),
            reraise=True,
        )(attempt)

    def params(self, values: Mapping[str, Any]) -> None:
        self.with_retries(lambda: self.send_params(values))

    def send_params(self, values: Mapping[str, Any]) -> None:
        mlflow_store.send_params(self.client, self.run_id, values)

    def send_metrics(self, points: Iterable[Point]) -> None:
        mlflow_store.send_metrics(self.client, self.run_id, points)

    def metrics(self, prefix: str, values: Mapping[str, float], step: int, at: float) -> None:
        points = [(f"{prefix}/{name}", value, step, at) for name, value in values.items()]
        if points:
            self.with_retries(lambda: self.send_metrics(points))

    def logged(self) -> MlflowRunEntity:
        """Fetch what MLflow has of the run, to which a user's script may have added."""
        return self.with_retries(lambda: self.client.get_run(self.run_id))

    def tags(self, values: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        tags = [RunTag(name, value[:5000]) for name, value in values.items()]
        self.with_retries(lambda: self.client.log_batch(self.run_id, tags=tags, synchronous=True))

    def artifacts(self, folder: Path, under: str | None = None) -> None:
        """Upload a folder. An outage is waited out, but not uploads that fail while MLflow answers.

        That is how a proxy's limit on time or size looks, and a server that cannot reach its store.
        """
        failures: list[float] = []

        def upload() -> None:
            try:
                with explain_errors(self.uri):
                    self.client.log_artifacts(self.run_id, str(folder), under)
            except MlflowDown as failure:
                earlier, failures[:] = list(failures), []
                self.client.get_run(self.run_id)  # An outage ends this try, and the count.
                failures.extend([*earlier, time.monotonic()])
                if len(failures) < UPLOAD_TRIES or failures[-1] - failures[0] < UPLOAD_SECONDS:
                    raise
                raise TrainwayError(
                    f"MLflow answers, but {len(failures)} uploads in a row have failed. {failure.cause}",
                    "Check its artifact store, and the limits on size and time of any proxy in "
                    f"front of it. Then run `trainway resume {self.run.read().parent or self.run.id}`.",
                    code="mlflow.upload_failed",
                ) from None

        self.with_retries(upload)

    def finish(self, status: str) -> None:
        """End the MLflow run with the run's status, and tag it with any cause of failure."""
        record = self.run.read()
        with explain_errors(self.uri):
            if error := record.error:
                self.client.set_tag(self.run_id, ERROR_TAG, error.cause[:5000])
            elif ERROR_TAG in self.client.get_run(self.run_id).data.tags:
                self.client.delete_tag(self.run_id, ERROR_TAG)
            self.client.set_terminated(self.run_id, STATUSES[status])
        if self.is_shared:
            with suppress(TrainwayError):  # A refused upload may be why the run has failed.
                self.publish_record(record)
            self.publish_state(record)
