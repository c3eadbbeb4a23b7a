"""Charts in Azure ML's studio. This runs inside a job."""

# ruff: noqa: PLC0415 (the job's environment may lack MLflow)

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from trainway.runtime.events import Event

MAX_METRICS = 50  # names in one of Azure's runs
MAX_IN_A_BATCH = 250


class Studio:
    """Sends rank 0's metrics to the run that Azure has opened for the job, for its charts."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.run_id = folder, os.environ.get("MLFLOW_RUN_ID")
        self.read: dict[Path, int] = {}
        self.names: set[str] = set()
        self.warned = False

    def __call__(self) -> None:
        if not self.run_id:
            return
        try:
            for file in sorted(self.folder.glob("attempts/*/*.jsonl")):
                is_read = file.stat().st_size == self.read.get(file)
                if is_read or not file.name.startswith(("events-", "captured-")):
                    continue
                content = file.read_bytes()[self.read.get(file, 0) :]
                lines = content[: content.rfind(b"\n") + 1]
                self._send([json.loads(line) for line in lines.splitlines()])
                self.read[file] = self.read.get(file, 0) + len(lines)
        except Exception as error:  # noqa: BLE001 (charts are not worth a job)
            if not self.warned:
                print(f"The studio's charts are missing metrics: {error}", file=sys.stderr)
            self.warned = True

    def _send(self, events: list[Event]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Metric

        metrics = []
        for event in (event for event in events if event["kind"] == "metrics"):
            for name, value in event["values"].items():
                if name in self.names or len(self.names) < MAX_METRICS:
                    self.names.add(name)
                    safe = "".join(c if c.isalnum() or c in "_-./" else "_" for c in name)
                    metrics.append(Metric(safe, value, int(event["time"] * 1000), event["step"]))
        for start in range(0, len(metrics), MAX_IN_A_BATCH):
            MlflowClient().log_batch(str(self.run_id), metrics[start : start + MAX_IN_A_BATCH])
