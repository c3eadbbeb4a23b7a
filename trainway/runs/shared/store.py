"""Finding and listing the runs in MLflow that are not in this home."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home
from trainway.runs import results
from trainway.runs.record import Record
from trainway.runs.run import Run
from trainway.runs.shared import notices, records
from trainway.runs.shared.published import RECORD_ARTIFACT
from trainway.spec.fields import NAME
from trainway.tracking import mlflow_store
from trainway.tracking import tag_names as names
from trainway.tracking.mlflow_store import all_pages, explain_errors

if TYPE_CHECKING:
    from mlflow.entities import Run as MlflowRunEntity

FIRST_PAGE, LARGEST_PAGE = 120, 1000
MAX_MATCHES = 50
MAX_ARTIFACT_BYTES = 20 * 2**20


class SharedRuns:
    """The runs of the MLflow store that this process is pointed at. Nothing here changes one."""

    def __init__(self, home: Home) -> None:
        self.home, self.uri = home, mlflow_store.tracking_uri(home)
        self.client = mlflow_store.connect(home, self.uri)
        with explain_errors(self.uri):
            found = all_pages(self.client.search_experiments)
            self._experiments = {one.experiment_id: one.name for one in found}

    def pages(self, query: str, order: str | None = None) -> Iterator[Sequence[MlflowRunEntity]]:
        """Yield the runs that pass an MLflow filter, in ever larger pages, by default newest first."""
        size, token = FIRST_PAGE, None
        while self._experiments:
            with explain_errors(self.uri):
                page = self.client.search_runs(
                    list(self._experiments),
                    query,
                    max_results=size,
                    order_by=[order] if order else None,
                    page_token=token,
                )
            if page:
                yield page
            if not (token := page.token):
                return
            size = min(4 * size, LARGEST_PAGE)

    def find(self, text: str) -> MlflowRunEntity | None:
        """Find a run by Trainway's id or MLflow's, or by a part of either that no other has.

        Raises:
            BadInput: If several match.
        """
        if not (re.fullmatch(NAME, text) and self._experiments):  # A name needs no escaping.
            return None
        conditions = [f"tags.`{names.RUN_ID_TAG}` = '{text}'"]
        conditions += [f"tags.`{names.RUN_ID_TAG}` LIKE '%{text}%'"]
        if re.fullmatch(r"[0-9a-f]{6,32}", text):
            conditions += [f"attributes.run_id LIKE '{text}%'"]
        for condition in conditions:
            with explain_errors(self.uri):
                found = self.client.search_runs(
                    list(self._experiments),
                    condition,
                    max_results=MAX_MATCHES,
                    order_by=["attributes.start_time ASC"],  # a sweep before its trials
                )
            matches = [
                one for one in found if text in f"{records.run_id_of(one)} {one.info.run_id}"
            ]
            parents = [one for one in matches if one.data.tags.get(names.FLOW_TAG) != "trial"]
            if len(matches := parents or matches) > 1:
                listed = ", ".join(one.info.run_id for one in matches[:5])
                raise BadInput(
                    f"Several runs in MLflow match {text}.",
                    f"Give more of the id, or MLflow's own: {listed}.",
                    code="run.not_found",
                )
            if matches:
                return matches[0]
        return None

    def own_run(self, logged: MlflowRunEntity) -> Run | None:
        """Return the run of this home that an MLflow run belongs to, if there is one."""
        run = Run(self.home, records.run_id_of(logged))
        return run if run.exists() else None

    def read(self, mlflow_run_id: str) -> Record:
        """Build all that can be known of one run, which takes a few requests.

        Raises:
            BadInput: If it has been deleted.
        """
        logged = mlflow_store.find_mlflow_run(self.client, mlflow_run_id)
        if not logged or logged.info.lifecycle_stage != "active":
            raise BadInput(f"MLflow no longer has the run {mlflow_run_id}.", code="run.not_found")
        record = self.record_of(logged)
        if names.STATE_TAG in logged.data.tags:
            with suppress(*records.MALFORMED):
                published = json.loads(
                    self.read_artifact(logged, RECORD_ARTIFACT), parse_constant=_null
                )
                record = records.with_published(record, published)
        with suppress(TrainwayError, *records.MALFORMED):  # It may be closed to this person.
            if not record.model:
                self._add_model(record, logged)
            if record.model:
                found = notices.notices_in(notices.tags_of_version(self.client, record) or {})
                record.warnings = list(dict.fromkeys([*record.warnings, *found]))
        return record

    def read_artifact(self, logged: MlflowRunEntity, name: str) -> str:
        """Read a small text among a run's artifacts. One that is missing or out of reach is empty."""
        place, server = urlsplit(logged.info.artifact_uri or ""), urlsplit(self.uri)
        is_on_a_server = place.scheme in ("http", "https", "mlflow-artifacts")
        if is_on_a_server and place.netloc not in ("", server.netloc):
            return ""  # MLflow's client would send our password to whichever host the run names.
        run_id = logged.info.run_id
        with (
            suppress(TrainwayError, OSError),
            explain_errors(self.uri),
            tempfile.TemporaryDirectory() as scratch,
        ):
            sizes = {one.path: one.file_size or 0 for one in self.client.list_artifacts(run_id)}
            if 0 < sizes.get(name, 0) <= MAX_ARTIFACT_BYTES:
                file = mlflow_store.download_artifact(self.client, run_id, name, Path(scratch))
                return file.read_text("utf-8", "replace")
        return ""

    def record_of(self, logged: MlflowRunEntity) -> Record:
        """Build a run's record as far as a list needs it, without any further request."""
        experiment = self._experiments.get(logged.info.experiment_id, "")
        return records.record_of(logged, self.uri, experiment)

    def _add_model(self, record: Record, logged: MlflowRunEntity) -> None:
        """Fill in the version of a run that has not said which it registered, with its verdict."""
        if names.STATE_TAG in logged.data.tags:
            return
        with explain_errors(self.uri):
            versions = self.client.search_model_versions(f"run_id = '{logged.info.run_id}'")
        if not (named := [one for one in versions if re.fullmatch(NAME, one.name)]):
            return
        version = max(named, key=lambda one: one.creation_timestamp)
        evidence = json.loads(version.tags.get(names.EVIDENCE_TAG, "{}"))
        record.model = results.RegisteredModel(
            name=version.name,
            version=int(version.version),
            promoted=evidence.get("promoted", False),
            weights_sha256=version.tags.get(names.WEIGHTS_SHA256_TAG, ""),
            reason=evidence.get("reason", "No verdict is stored."),
        )
        if evidence.get("gate"):
            record.gate = results.GateResult.model_validate(evidence["gate"])


def _null(constant: str) -> None:
    """Read JSON's NaN and Infinity as no value."""
