"""Submitting and following Azure ML's command jobs."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trainway.core.errors import TrainwayError
from trainway.core.files import digest_of
from trainway.core.text import last_lines
from trainway.runtime.job import Job, JobState
from trainway.targets.azure import compute, documents
from trainway.targets.azure.agent import ROOT
from trainway.targets.azure.blobs import Blobs
from trainway.targets.azure.storage import AzureStorage
from trainway.targets.azure.workspace import (
    AzureDown,
    Workspace,
    entity,
    explain_errors,
    if_it_exists,
)
from trainway.targets.base import JobStatus, Scheduler
from trainway.targets.polling import RecentStatuses

STATES = {
    JobState.PENDING: "NotStarted Starting Provisioning Preparing Queued Paused",
    JobState.RUNNING: "Running Finalizing CancelRequested",
    JobState.SUCCEEDED: "Completed",
    JobState.FAILED: "Failed",
    JobState.CANCELLED: "Canceled",
    JobState.LOST: "NotResponding",
}
SILENT = "NotResponding"
WAITING = {"Preparing": "Azure is building its image", "Queued": "Azure is finding it nodes"}
AZURE_LOGS = re.compile(r"std_log|image_build_log")
MAX_STATUS_SECONDS = 30  # between two queries


class AzureScheduler(Workspace, Scheduler):
    """Runs each job as a command job."""

    poll_seconds = 2.0

    def __init__(self, storage: AzureStorage) -> None:
        super().__init__(storage.profile, storage.home)
        self.storage = storage
        self._statuses = RecentStatuses(MAX_STATUS_SECONDS)

    def adapt(self, job: Job) -> Job:
        return replace(job, options=job.options | {"agents": True})

    def render(self, job: Job) -> dict[str, str]:
        job = self.adapt(job)
        return {
            "compute.yml": documents.to_yaml(documents.compute(self.profile)),
            "job.yml": documents.to_yaml(documents.command_job(self.profile, job, None, "code")),
            **job.all_files(),
        }

    def _names(self, folder: str) -> tuple[str | None, str]:
        """Return the last name that a job for this folder was given, and the next.

        Azure takes each name only once.
        """
        count = len(self.storage.sizes(f"{folder}/submissions"))
        stem = (
            re.sub(r"[^a-z0-9_-]", "-", "-".join(folder.lower().split("/")[-2:]))
            + f"-{digest_of(self.storage.blob_name(folder))[:4]}"
        )
        return f"{stem}-{count}" if count else None, f"{stem}-{count + 1}"

    def submit(self, job: Job) -> str:
        last, name = self._names(job.folder)
        with explain_errors("Submitting the job"):
            found = last and if_it_exists(lambda: self.client.jobs.get(last))
            if last and found and not _status_of(found).state.is_final:
                return last
            if found and found.status == SILENT:  # it may yet wake, and write the same checkpoints
                self.client.jobs.begin_cancel(last, polling=False)
            if last and not found:  # its driver died before Azure had it
                name = last
            else:
                self.storage.blobs.write(
                    self.storage.blob_name(f"{job.folder}/submissions/{name}"), b""
                )
            code = str(self.home / job.library.removeprefix(f"{ROOT}/"))
            document = documents.command_job(self.profile, self.adapt(job), name, code)
            self.client.jobs.create_or_update(entity("job", documents.to_yaml(document)))
        return name

    def find(self, job: Job) -> str | None:
        last, _ = self._names(job.folder)
        return last if last and not self._query(last).state.is_final else None

    def _query(self, name: str) -> JobStatus:
        with explain_errors("Asking after the job"):
            found = if_it_exists(lambda: self.client.jobs.get(name))
        return _status_of(found) if found else JobStatus(JobState.LOST, "Azure ML does not know it")

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        name = job_id or self._names(folder)[0] or "unsubmitted"
        if not ending and (known := self._statuses.fresh(name)):
            return known
        try:
            status = self._query(name)
        except AzureDown as outage:
            status = JobStatus(JobState.UNKNOWN, outage.cause)
        if status.state is JobState.FAILED:
            status = replace(status, reason=self._end_of_azures_log(name) or status.reason)
        if status.reason == WAITING["Queued"]:
            with suppress(TrainwayError):
                if errors := compute.node_errors(self.profile):
                    status = replace(status, reason=f"its cluster cannot get nodes. {errors}")
        self._statuses.remember(name, status)
        return status

    def _end_of_azures_log(self, name: str) -> str:
        """Read the end of Azure's log, which alone knows of a failure before Trainway's agent began."""
        logs, folder = Blobs(self.profile, "workspaceartifactstore"), f"ExperimentRun/dcid.{name}"
        with suppress(TrainwayError, OSError):
            sizes = {
                file: size
                for file, size in logs.sizes(folder).items()
                if size and AZURE_LOGS.search(file)
            }
            if sizes:
                file = min(sizes, key=lambda file: ("std_log" not in file, file))
                return " ".join(last_lines(logs.read(f"{folder}/{file}"), 3).splitlines())[-600:]
        return ""

    def cancel(self, folder: str, job_id: str | None) -> None:
        last, _ = self._names(folder)
        if last and (not (status := self._query(last)).state.is_final or status.reason == SILENT):
            with explain_errors("Cancelling the job"):
                self.client.jobs.begin_cancel(last, polling=False)


def _status_of(job: Any) -> JobStatus:
    state = next(
        (candidate for candidate, words in STATES.items() if job.status in words.split()),
        JobState.UNKNOWN,
    )
    reason = WAITING.get(job.status, str(job.status))
    return JobStatus(state, reason, job.studio_url, expects_heartbeat=job.status == "Running")
