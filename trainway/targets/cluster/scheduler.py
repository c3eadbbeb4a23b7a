"""Submitting and following jobs on Slurm or PBS."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.runtime.job import CANCEL_FILE, Job, QueueFit
from trainway.targets.base import JobStatus, Scheduler
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.batch_system import BatchSystem, Limits, NoAnswer, Request
from trainway.targets.cluster.pbs import Pbs
from trainway.targets.cluster.queue import Queue
from trainway.targets.cluster.settings import ClusterProfile
from trainway.targets.cluster.slurm import Slurm
from trainway.targets.cluster.storage import ClusterStorage
from trainway.targets.remote.ssh import login_node

BATCH_SYSTEMS: dict[str, BatchSystem] = {"slurm": Slurm(), "pbs": Pbs()}
SHORT_JOB_RUN_IDS = ("environment", "doctor")  # what Trainway's short jobs have as their run's id


@cache
def _queue(kind: str, ssh: tuple[str, ...]) -> Queue:
    return Queue(BATCH_SYSTEMS[kind], login_node(ssh))


def name_of(folder: str) -> str:
    """Return the job's name in the queue, by which it is found again."""
    owner, job = PurePosixPath(folder).parts[-2:]
    return f"{owner[:60]}.{job[:24]}.{digest_of(folder)[:4]}"


class ClusterScheduler(Scheduler):
    """Runs each job as a batch script, which is submitted on the login node."""

    def __init__(self, profile: ClusterProfile, storage: ClusterStorage) -> None:
        self.profile, self.storage, self.site = profile, storage, storage.site
        self.system = BATCH_SYSTEMS[profile.kind]
        self.queue = _queue(profile.kind, tuple(profile.ssh))
        self._known_limits: dict[str | None, Limits] = {}

    def adapt(self, job: Job) -> Job:
        return batch_script.for_site(self.profile, job)

    def render(self, job: Job) -> dict[str, str]:
        job = self.adapt(job)
        text = batch_script.job_script(self.system, self.profile, job, name_of(job.folder))
        return {"job.sh": text, **job.all_files()}

    def submit(self, job: Job) -> str:
        def starts() -> set[str]:
            return set(self.storage.sizes(f"{job.folder}/attempts", r"/start\.json$"))

        def started() -> str | None:
            new = (
                self.storage.read(f"{job.folder}/attempts/{name}") for name in starts() - earlier
            )
            return next((json.loads(start)["job_id"] for start in new), None)

        if running := self.find(job):
            return running
        earlier = starts()
        self._write(self._fitted_job(job))
        return self.queue.submit(name_of(job.folder), job.folder, started)

    def _write(self, job: Job) -> None:
        self.site.call("remove", f"{job.folder}/{CANCEL_FILE}")
        self.site.write_texts(job.folder, self.render(job))

    def _limits(self, queue: str | None) -> Limits:
        if queue not in self._known_limits:
            try:
                self._known_limits[queue] = self.system.limits(self.site, queue)
            except NoAnswer:
                return Limits()
        return self._known_limits[queue]

    def fitted(self, request: Request, is_short: bool = False) -> Request:
        """Fit a request to its queue's limits, by moving it to the small queue or else adding idle nodes.

        `is_short` marks one of Trainway's short jobs, which prefer the small queue in any case.
        """
        nodes, usual = request.min_nodes or request.nodes or 1, self._limits(request.queue)
        if self.profile.small_queue and (is_short or nodes < usual.min_nodes):
            request = replace(request, queue=self.profile.small_queue)
            longest = self._limits(request.queue).max_seconds
            if request.seconds and longest:
                request = replace(request, seconds=min(request.seconds, longest))
        limits = self._limits(request.queue)
        seconds = request.seconds and max(request.seconds, limits.min_seconds)
        return replace(request, nodes=max(request.nodes or 1, limits.min_nodes), seconds=seconds)

    def _request_of(self, job: Job) -> Request:
        return batch_script.request_of(
            self.profile, job.topology, job.launcher, job.seconds, job.options
        )

    def _fitted_job(self, job: Job) -> Job:
        asked = self._request_of(job)
        given = self.fitted(asked, job.run_id in SHORT_JOB_RUN_IDS)
        if given == asked:
            return job
        changed: QueueFit = {"queue": given.queue, "nodes": given.nodes, "seconds": given.seconds}
        seconds = job.seconds and min(job.seconds, given.seconds or job.seconds)
        return replace(job, seconds=seconds, options=job.options | {"fitted": changed})

    def submit_array(self, folder: str, jobs: Sequence[Job], at_once: int) -> tuple[str, list[str]]:
        def started() -> str | None:
            trace = f"{folder}/{batch_script.STARTED_FILE}"
            ids = (
                self.storage.read(trace).decode().split() if self.site.call("exists", trace) else []
            )
            return next(iter(ids), None)

        if len(set(map(self._request_of, jobs))) > 1:
            raise BadInput(
                "An array's jobs all ask for the same, and these differ in their memory or queue.",
                "Submit them one by one.",
                code="cluster.mixed_array",
            )
        name = name_of(folder)
        if not self.site.call("exists", f"{folder}/written"):  # or some may be running
            jobs = list(map(self._fitted_job, jobs))
            for job in jobs:
                self._write(job)
            text = batch_script.array_script(self.system, self.profile, folder, name, jobs, at_once)
            self.site.write_texts(folder, {"job.sh": text, "written": ""})
        array = self.queue.submit(name, folder, started)
        ids = [self.system.element_id(array, index) for index in range(len(jobs))]
        return self.system.element_id(array, None), ids

    def find(self, job: Job) -> str | None:
        return next(iter(self.queue.unfinished(name_of(job.folder))), None)

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        return self.queue.status(name_of(folder), job_id, ending)

    def cancel(self, folder: str, job_id: str | None) -> None:
        self.site.write_texts(folder, {CANCEL_FILE: ""})  # so that it queues no successor
        self.queue.cancel(name_of(folder), job_id)

    def release(self, folder: str, job_id: str) -> None:
        self.queue.remove_held(name_of(folder), job_id)

    def usage(self, job_id: str) -> dict[str, float]:
        try:
            return self.system.totals(self.site, job_id)
        except NoAnswer:
            return {}
