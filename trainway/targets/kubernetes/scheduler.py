"""Submitting and following Indexed Jobs."""

import json
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from trainway.core.errors import BadInput, TrainwayError
from trainway.runtime.agent_files import ENDED
from trainway.runtime.job import CANCEL_FILE, STOPPED, Job, JobOptions, JobState
from trainway.spec.fields import seconds_in
from trainway.targets.base import Failure, JobStatus, QueueFull, Scheduler
from trainway.targets.kubernetes import manifests, pending_reasons, rendezvous
from trainway.targets.kubernetes.cluster import ApiDown, Cluster, Refused
from trainway.targets.kubernetes.fragments import Tree
from trainway.targets.kubernetes.images import base_image
from trainway.targets.kubernetes.manifests import KILLED, name_of
from trainway.targets.kubernetes.settings import KubernetesProfile
from trainway.targets.polling import RecentStatuses
from trainway.targets.remote.storage import RemoteStorage
from trainway.targets.shell import caches_in

MAX_STATUS_SECONDS = 10  # between two queries
LATE_SECONDS = 120  # The leader waits this much longer for pods than the driver, which knows why.
STARTING_SECONDS = 60  # in which a server that was down may not yet know the roles


class KubernetesScheduler(Scheduler):
    """Runs each job as an Indexed Job with a headless Service."""

    poll_seconds = 0.5

    def __init__(
        self, profile: KubernetesProfile, cluster: Cluster, storage: RemoteStorage
    ) -> None:
        self.profile, self.cluster, self.storage = profile, cluster, storage
        self.start_seconds = seconds_in(profile.start_timeout)
        self._timers: dict[str, pending_reasons.StartTimer] = defaultdict(
            lambda: pending_reasons.StartTimer(self.start_seconds)
        )
        self._statuses = RecentStatuses(MAX_STATUS_SECONDS)
        self._down_at = -float("inf")
        self._cancelled: set[str] = set()

    def adapt(self, job: Job) -> Job:
        options: JobOptions = {
            "agents": job.launcher != "mpiexec",  # which starts the ranks of one pod itself
            "shared_folder": True,
            "start_seconds": self.start_seconds + LATE_SECONDS,
        }
        env = caches_in(self.storage.path("cache/tools")) | job.env
        image = job.image or base_image(self.profile)
        return replace(job, image=image, env=env, options=job.options | options)

    def render(self, job: Job) -> dict[str, str]:
        manifest = manifests.indexed_job(self.profile, job := self.adapt(job))
        return {
            "job.yaml": manifests.to_yaml(manifest, manifests.service(manifest)),
            **job.all_files(),
        }

    def submit(self, job: Job) -> str:
        if running := self.find(job):
            return running
        self.cluster.with_retries(lambda: self._clear(job))
        self.storage.site.call("remove", f"{job.folder}/{CANCEL_FILE}")
        self.storage.site.write_texts(job.folder, self.render(job))
        manifest = manifests.indexed_job(self.profile, self.adapt(job))
        return self.cluster.with_retries(lambda: self._create(manifest))

    def _clear(self, job: Job) -> None:
        """Remove an earlier Job of that name. Its pods must have ended, since they may be saving.

        A pod on a lost node never ends, and is left to be superseded.
        """

        def awaited() -> list[Tree]:
            pods = self.cluster.pods_of(name)
            return [pod for pod in pods if not (job.programs.fences and _is_overdue(pod))]

        self._remove(name := name_of(job.folder), None)
        deadline = time.monotonic() + manifests.GRACE_SECONDS + 2 * LATE_SECONDS
        while (pods := awaited()) or self.cluster.get(f"jobs/{name}"):
            if time.monotonic() > deadline:
                left = " ".join(pod["metadata"]["name"] for pod in pods)
                raise BadInput(
                    f"The earlier Job {name} does not end, perhaps because its node is lost.",
                    f"If that node is off, run `kubectl delete pod --force {left}`, and resume the run.",
                    code="kubernetes.earlier_job_stuck",
                )
            time.sleep(self.poll_seconds)

    def _remove(self, name: str, uid: str | None) -> None:
        self.cluster.delete(f"jobs/{name}", uid)
        self.cluster.delete(f"services/{name}")

    def _create(self, manifest: Tree) -> str:
        name = manifest["metadata"]["name"]
        try:
            # It exists if the answer to an earlier try was lost.
            created = self.cluster.create(manifest) or self.cluster.ask("GET", f"jobs/{name}")
            self.cluster.create(manifests.service(created))
        except Refused as error:
            self.cluster.delete(f"jobs/{name}")
            if "exceeded quota" not in error.message:
                raise
            if pending_reasons.is_over_quota(error.message, 1):
                raise BadInput(
                    error.cause, pending_reasons.RAISE_THE_QUOTA, code="kubernetes.quota_exceeded"
                ) from error
            raise QueueFull(error.message) from error
        self.cluster.deleted.discard(name)
        return _id_of(created)

    def find(self, job: Job) -> str | None:
        def look() -> str | None:
            found = self.cluster.get(f"jobs/{name_of(job.folder)}")
            if not found or "deletionTimestamp" in found["metadata"]:
                return None
            job_id = _id_of(found)
            if _ending_of(found) or self._final_state(job.folder, job_id):
                return None
            self.cluster.create(manifests.service(found))  # Its driver may have died before that.
            return job_id

        return self.cluster.with_retries(look)

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        known = self._statuses.last(job_id)
        if known and (known.state.is_final or (not ending and self._statuses.fresh(job_id))):
            return known
        now = time.monotonic()
        try:
            status = self._query(folder, job_id, ending)
        except ApiDown as outage:
            status, self._down_at = JobStatus(JobState.UNKNOWN, outage.cause), now
        except Refused as error:
            if not error.is_denied or now - self._down_at > STARTING_SECONDS:
                raise
            status = JobStatus(JobState.UNKNOWN, error.cause)
        if job_id:
            self._statuses.remember(job_id, status)
        return status

    def _query(self, folder: str, job_id: str, ending: bool) -> JobStatus:
        if not (job := self._job(folder, job_id)):
            return self._of_missing_job(folder, job_id)
        job_id, name = _id_of(job), job["metadata"]["name"]
        if "deletionTimestamp" in job["metadata"]:
            return JobStatus(JobState.RUNNING, "its pods are stopping", expects_heartbeat=False)
        # Kubernetes takes seconds to see that the pods have ended.
        if ending and self._final_state(folder, job_id) is JobState.SUCCEEDED:
            return JobStatus(JobState.SUCCEEDED)
        pods = [pod for pod in self.cluster.pods_of(name) if _belongs_to(pod, job)]
        condition = _ending_of(job)
        if condition and condition["type"] == "Complete":
            return JobStatus(self._final_state(folder, job_id) or JobState.LOST)
        endings = pending_reasons.terminations(pods)
        for ended in endings:
            # `OOMKilled` also marks a pod of which only a child was killed, and that went on.
            if (condition or ended["exitCode"] == KILLED) and (
                failure := pending_reasons.failure_of(ended)
            ):
                return JobStatus(JobState.FAILED, failure.cause, failure=failure)
        if condition:
            return self._of_failed_job(folder, job, endings)
        if stuck := next(filter(_is_overdue, pods), None):  # Kubernetes would never replace it.
            reason = f"the pod {stuck['metadata']['name']} does not end, so its node may be lost"
            return JobStatus(JobState.LOST, reason)
        pending = pending_reasons.find_pending_reason(self.cluster, job, pods)
        if failure := self._timers[job_id].failure(pending):
            return JobStatus(JobState.FAILED, failure.cause, failure=failure)
        return JobStatus(JobState.PENDING, str(pending)) if pending else JobStatus(JobState.RUNNING)

    def _job(self, folder: str, job_id: str | None) -> Tree | None:
        """Fetch the folder's Job if it has this id. Without an id, fetch whichever Job the folder has."""
        found = self.cluster.get(f"jobs/{name_of(folder)}")
        return found if found and job_id in (None, "", _id_of(found)) else None

    def _final_state(self, folder: str, job_id: str) -> JobState | None:
        """Read the job's final state, if its leader has written one."""
        ended = f"{folder}/{rendezvous.folder_name(job_id)}/{ENDED}"
        if not self.storage.site.call("exists", ended):
            return None
        try:
            return JobState(json.loads(self.storage.read(ended))["state"])
        except (FileNotFoundError, ValueError):
            return None

    def _of_missing_job(self, folder: str, job_id: str) -> JobStatus:
        if job_id in self._cancelled:
            return JobStatus(JobState.CANCELLED)
        if state := self._final_state(folder, job_id):
            return JobStatus(state)
        if self.storage.site.call("exists", f"{folder}/{CANCEL_FILE}"):
            return JobStatus(JobState.CANCELLED)
        return JobStatus(JobState.LOST, "its Job was deleted, or has expired")

    def _of_failed_job(self, folder: str, job: Tree, endings: list[Tree]) -> JobStatus:
        state = self._final_state(folder, _id_of(job))
        errors = [one for one in endings if one["exitCode"] not in (0, STOPPED, KILLED)]
        if state not in (None, JobState.PREEMPTED):
            return JobStatus(state, "its log has the cause")
        if state or not errors:  # Its pods were stopped, so another Job may do better.
            reason = "{reason}: {message}".format(**_ending_of(job) or {})
            if job["spec"]["backoffLimit"]:
                return JobStatus(JobState.PREEMPTED, "its ranks were stopped" if state else reason)
            cause = (
                f"A pod of {job['metadata']['name']} was stopped, and compute.max_restarts is 0."
            )
            failure = Failure("preempted", cause, "Resume the run.")
            return JobStatus(JobState.PREEMPTED, reason, failure=failure)
        message = errors[0].get("message", "").strip().rpartition("\n")[2][:600]
        reason = f"the pod {errors[0]['pod']} exited with status {errors[0]['exitCode']}"
        return JobStatus(JobState.FAILED, f"{reason}: {message}" if message else reason)

    def cancel(self, folder: str, job_id: str | None) -> None:
        if job := self.cluster.with_retries(lambda: self._job(folder, None)):
            path = f"jobs/{job['metadata']['name']}"
            self.cluster.with_retries(lambda: self.cluster.delete(path, keep_until_pods_end=True))
            self._cancelled.add(_id_of(job))
            with suppress(TrainwayError, OSError):  # It only spares the ranks their saving.
                self.storage.site.write_texts(folder, {CANCEL_FILE: ""})

    def abandon(self, folder: str, job_id: str) -> None:
        self.release(folder, job_id)  # A cancellation would wait for a pod that may never end.

    def release(self, folder: str, job_id: str) -> None:
        def remove() -> None:
            if job := self._job(folder, job_id):
                self._remove(job["metadata"]["name"], job["metadata"]["uid"])

        self.cluster.with_retries(remove)


def _id_of(job: Tree) -> str:
    return rendezvous.job_id(job["metadata"]["name"], job["metadata"]["uid"])


def _is_overdue(pod: Tree) -> bool:
    """Tell whether a deleted pod has outlived its grace period, as it does on a lost node."""
    due = pod["metadata"].get("deletionTimestamp")
    if not due or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return False
    due_at = datetime.fromisoformat(due.replace("Z", "+00:00")).timestamp()
    return time.time() > due_at + LATE_SECONDS


def _belongs_to(pod: Tree, job: Tree) -> bool:
    """Tell a Job's own pod from one that an earlier Job of that name has left on a lost node."""
    owners = pod["metadata"].get("ownerReferences", [])
    return all(owner["uid"] == job["metadata"]["uid"] for owner in owners)


def _ending_of(job: Tree) -> Tree | None:
    conditions = job.get("status", {}).get("conditions", [])
    final = (one for one in conditions if one["type"] in ("Complete", "Failed"))
    return next((one for one in final if one["status"] == "True"), None)
