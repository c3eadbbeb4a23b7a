"""Bringing the images that a script's job has kept into the run's folder and MLflow."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path

from trainway.core.errors import TrainwayError
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.runtime.capture.images import FOLDER, MAX_BYTES, MAX_IMAGES, SOURCES_FILE
from trainway.runtime.job import Job
from trainway.tracking.mlflow_store import explain_errors


def publish_images(tracking: Tracking, job: Job) -> None:
    """Make a job's images the run's artifacts, waiting out an outage of MLflow."""
    if folder := _fetch_images(tracking.run, job):
        tracking.artifacts(folder, FOLDER)


def try_publishing_images(tracking: Tracking, job: Job) -> None:
    """Try once to publish the images of a job that has failed, whose own error matters more."""
    with suppress(TrainwayError, OSError), explain_errors(tracking.uri):
        if folder := _fetch_images(tracking.run, job):
            tracking.client.log_artifacts(tracking.run_id, str(folder), FOLDER)


def _fetch_images(run: Run, job: Job) -> Path | None:
    """Fetch the images of all attempts, the latest first, and return their folder if there are any."""
    if "capture" not in job.options:
        return None
    storage, attempts = run.target.storage, f"{job.folder}/attempts"
    fetched: set[str] = set()
    room = MAX_BYTES
    for path, size in sorted(storage.sizes(attempts, f"/{FOLDER}/").items(), reverse=True):
        name = path.partition(f"/{FOLDER}/")[2]
        if name and name not in fetched and size <= room and len(fetched) < MAX_IMAGES:
            (copy := run.folder / FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            storage.fetch(f"{attempts}/{path}", copy)
            fetched.add(name)
            room -= size
    return run.folder / FOLDER if fetched else None


def files_with_images(run: Run, job_folder: str) -> set[str]:
    """Return the paths of the script's figures, and of its logs that hold images."""
    storage, attempts, paths = run.target.storage, f"{job_folder}/attempts", set[str]()
    for name in storage.sizes(attempts, rf"/{re.escape(SOURCES_FILE)}$"):
        with suppress(ValueError):
            paths.update(json.loads(storage.read(f"{attempts}/{name}")))
    return {f"{job_folder}/{path}" for path in paths}
