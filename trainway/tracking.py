"""A run's one MLflow run."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from trainway import mlflow_store
from trainway.errors import BadInput
from trainway.mlflow_store import MlflowDown, explained, is_server
from trainway.privacy import redact
from trainway.runs.run import Run
from trainway.servers.addresses import running_servers

RUN_TAG = "trainway.run_id"
STATUSES = {
    "succeeded": "FINISHED",
    "skipped": "FINISHED",
    "failed": "FAILED",
    "cancelled": "KILLED",
}
PATIENCE_SECONDS = 1800
MAX_VALUE = 6000

Point = tuple[str, float, int, float]  # name, value, step, time
Result = TypeVar("Result")


def safe_name(name: str) -> str:
    """A name that MLflow takes: one bad name would make it refuse a whole batch."""
    parts = re.sub(r"[^\w\-. /]", "_", name)[:250].split("/")
    return "/".join(
        part if part.strip(".") and part[:2] != ".." else "_" + part[1:] for part in parts
    )[:250]


class Tracking:
    def __init__(self, run: Run) -> None:
        self.run = run
        known = run.read().mlflow or {}
        self.uri = mlflow_store.tracking_uri(run.home)
        # The record holds no password, so the environment's address serves if it is the same store.
        if known and redact(self.uri) != known["tracking_uri"]:
            self.uri = known["tracking_uri"]
        self.client = mlflow_store.connect(run.home, self.uri)
        self.run_id: str = known.get("run_id", "")

    @classmethod
    def begin(cls, run: Run) -> None:
        """Create the MLflow run, or take up the one that an earlier driver created."""
        self, spec = cls(run), run.spec
        with explained(self.uri):
            experiment = self._experiment(spec.experiment or spec.name)
            if not self.run_id:
                earlier = self.client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{run.id}'")
                tags = spec.tags | {RUN_TAG: run.id}
                made = (
                    earlier[0]
                    if earlier
                    else self.client.create_run(experiment, None, tags, run.id)
                )
                self.run_id = made.info.run_id
            self.client.update_run(self.run_id, "RUNNING")
        base = self.uri if is_server(self.uri) else running_servers(run.home).get("mlflow")
        page = f"/#/experiments/{experiment}/runs/{self.run_id}"
        link = redact((base or "http://127.0.0.1:5000").rstrip("/")).replace(":***@", "@") + page
        run.update(mlflow={"tracking_uri": redact(self.uri), "run_id": self.run_id, "url": link})
        run.say(f"MLflow: {link}" + ("" if base else " (served by `trainway up`)"))
        self.params(spec.flat())

    def _experiment(self, name: str) -> str:
        with self.run.home.lock("mlflow"):
            found = self.client.get_experiment_by_name(name)
            if not found:
                # Left to itself, a store puts artifacts under whatever the working folder is.
                place = (
                    None if is_server(self.uri) else (self.run.home / "mlflow/artifacts").as_uri()
                )
                return self.client.create_experiment(name, place)
        if found.lifecycle_stage != "active":
            raise BadInput(
                f"The MLflow experiment {name} has been deleted.",
                f"Set `experiment` to another name, or run "
                f"`mlflow experiments restore -x {found.experiment_id}`.",
            )
        return found.experiment_id

    def patiently(self, call: Callable[[], Result]) -> Result:
        """Make a call that is safe to repeat, waiting out an outage."""
        started = time.monotonic()
        while True:
            try:
                with explained(self.uri):
                    return call()
            except MlflowDown:
                if time.monotonic() - started > PATIENCE_SECONDS:
                    raise
                self.run.progress("Waiting for MLflow", 0, None)
                time.sleep(1)

    def params(self, values: Mapping[str, Any]) -> None:
        self.patiently(lambda: self.send_params(values))

    def send_params(self, values: Mapping[str, Any]) -> None:
        """MLflow's parameters never change, so a later value becomes a tag."""
        from mlflow.entities import Param, RunTag

        texts = {safe_name(name): _text(value) for name, value in values.items()}
        known = self.client.get_run(self.run_id).data.params
        new = [Param(name, text) for name, text in texts.items() if name not in known]
        changed = [
            RunTag(f"changed.{n}"[:250], t) for n, t in texts.items() if known.get(n, t) != t
        ]
        self.client.log_batch(self.run_id, params=new, tags=changed, synchronous=True)

    def send_metrics(self, points: Iterable[Point]) -> None:
        """Sending a point again is harmless: MLflow keeps one of the same time, step and value."""
        from mlflow.entities import Metric

        metrics = [
            Metric(safe_name(n), value, int(at * 1000), step) for n, value, step, at in points
        ]
        self.client.log_batch(self.run_id, metrics=metrics, synchronous=True)

    def tags(self, values: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        tags = [RunTag(name, value[:5000]) for name, value in values.items()]
        self.patiently(lambda: self.client.log_batch(self.run_id, tags=tags, synchronous=True))

    def artifacts(self, folder: Path, under: str | None = None) -> None:
        self.patiently(lambda: self.client.log_artifacts(self.run_id, str(folder), under))

    def finish(self, status: str) -> None:
        error = self.run.read().error
        with explained(self.uri):
            if error:
                self.client.set_tag(self.run_id, "trainway.error", error["cause"][:5000])
            elif "trainway.error" in self.client.get_run(self.run_id).data.tags:
                self.client.delete_tag(self.run_id, "trainway.error")
            self.client.set_terminated(self.run_id, STATUSES[status])


def _text(value: Any) -> str:
    return redact(value if isinstance(value, str) else json.dumps(value))[:MAX_VALUE]
