"""`SharedRunHandle`: a run of another home or another tool, as MLflow has it."""

# ruff: noqa: PLC0415 (start-up time)

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trainway.client.runs import RunHandle
from trainway.core.errors import BadInput, RunFailed
from trainway.data.report.previews import SamplePreview
from trainway.runs.record import Record, Status
from trainway.runs.results import RegisteredModel
from trainway.runs.run import Run
from trainway.runs.shared.store import SharedRuns
from trainway.tracking.mlflow_store import find_mlflow_run

if TYPE_CHECKING:
    from trainway.evaluation.rows import Row, Scores
    from trainway.runs.curves import Curve
    from trainway.spec.migrations import Tree

FRESH_SECONDS = 2


class SharedRunHandle(RunHandle):
    """A run that is not in this home. Whatever needs its folder, as every change does, is refused."""

    is_read_only = True

    def __init__(self, store: SharedRuns, mlflow_run_id: str) -> None:
        self._store, self._mlflow_run_id = store, mlflow_run_id
        self._quiet, self._driver = True, None
        self._record, self._read_at = store.read(mlflow_run_id), time.monotonic()

    @property
    def run(self) -> Run:
        """Refuse, since the run has no folder here."""
        record = self._record
        raise BadInput(
            f"The run {self.id} was started by {record.user}, outside this home, so it is "
            "read-only here. Its logs and files are where it was started.",
            f"`trainway status {self.id}` shows it.",
            code="run.read_only",
        )

    @property
    def id(self) -> str:
        return self._record.run_id

    @property
    def record(self) -> Record:
        if time.monotonic() - self._read_at > FRESH_SECONDS:
            self._record, self._read_at = self._store.read(self._mlflow_run_id), time.monotonic()
        return self._record

    @property
    def status(self) -> Status:
        return self.record.status

    @property
    def metrics(self) -> Scores:
        return self.record.metrics or {}

    @property
    def model(self) -> RegisteredModel | None:
        return self.record.model

    @property
    def spec(self) -> Tree:
        return self.record.spec

    def curves(self) -> dict[str, Curve]:
        from trainway.runs.curves import read_curves

        return read_curves(self._store.home, self._store.uri, self.record)

    def packages(self) -> dict[str, str]:
        from trainway.runs.run import parse_pins

        logged = find_mlflow_run(self._store.client, self._mlflow_run_id)
        return parse_pins(self._store.read_artifact(logged, "packages.txt") if logged else "")

    def results(self) -> None:
        return None

    def samples(self, rows: Sequence[Row]) -> list[SamplePreview]:
        return [SamplePreview(str(row["id"])) for row in rows]

    def _raise_unless_done(self) -> None:
        record = self.record
        if record.status == "interrupted":
            cause = f"The run {self.id} has stopped reporting."
            raise RunFailed(cause, f"Ask {record.user}.", self.id, code="run.interrupted")
        self._raise_for(record)
        if record.status == "failed":
            raise RunFailed(f"The run {self.id} has failed.", "", self.id)
