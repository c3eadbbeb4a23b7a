"""Why a Job's pods do not run, in Kubernetes' own words, and how long that is worth waiting for."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from trainway.targets.base import Failure
from trainway.targets.kubernetes import fragments
from trainway.targets.kubernetes.cluster import Cluster, Refused
from trainway.targets.kubernetes.fragments import CONTAINER, Tree
from trainway.targets.kubernetes.manifests import QUEUE_LABEL

# For what is unlikely to pass: time enough for a registry's hiccup, or for an autoscaler to speak up.
BRIEFLY = 45.0
# For a node to start and install its GPUs' driver. The Cluster Autoscaler allows as long.
NODE_START = 900.0
# The events of the Cluster Autoscaler and of Karpenter.
AUTOSCALING, NOT_SCALING = ("TriggeredScaleUp", "Nominated"), "NotTriggerScaleUp"
FIX_THE_IMAGE = "Check the image's name and tag. A private one needs imagePullSecrets in `pod`."
FIX_THE_POD = "Check the profile's `secrets` and `pod`."
FIX_THE_CLAIM = "`kubectl describe pvc` says more. Its storage class must offer ReadWriteMany."
ASK_FOR_LESS = (
    "Ask for less with compute.nodes, compute.processes_per_node, compute.threads and "
    "compute.memory, or check the profile's gpus_per_node, memory, tolerations and selectors."
)
RAISE_THE_QUOTA = "Ask for less, or have the quota raised: `kubectl describe quota` shows it."
# By a container's reason to wait: the advice, and the seconds to wait before giving up.
WAITING = {
    "ErrImagePull": (FIX_THE_IMAGE, BRIEFLY),
    "ImagePullBackOff": (FIX_THE_IMAGE, BRIEFLY),
    "ErrImageNeverPull": (FIX_THE_IMAGE, 0),
    "InvalidImageName": (FIX_THE_IMAGE, 0),
    "CreateContainerConfigError": (FIX_THE_POD, BRIEFLY / 3),
    "CreateContainerError": (FIX_THE_POD, BRIEFLY),
    "CrashLoopBackOff": (FIX_THE_POD, BRIEFLY),
}
_QUOTA = re.compile(r"exceeded quota: .*?, requested: (\S+), used: \S+, limited: (\S+)")


@dataclass(frozen=True)
class PendingReason:
    """A reason why a Job's pods are pending, with how long it is worth waiting for."""

    reason: str
    advice: str = ""
    patience: float | None = None  # in seconds; by default the profile's start_timeout

    def __str__(self) -> str:
        return f"{self.reason.rstrip('.')}. {self.advice}" if self.advice else self.reason


class StartTimer:
    """Times how long one Job has waited, by this machine's clock."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self.clock = seconds, clock
        self.since: dict[float | None, float] = {}  # by patience

    def failure(self, pending: PendingReason | None) -> Failure | None:
        """Record the current reason, and return a failure if the Job has waited too long."""
        now = self.clock()
        if not pending or pending.patience == math.inf:
            self.since = {}
            return None
        self.since = {key: self.since.get(key, now) for key in (None, pending.patience)}
        reason = pending.reason.rstrip(".")
        if pending.patience is not None and now - self.since[pending.patience] >= pending.patience:
            return Failure("job", f"The pods cannot start: {reason}.", pending.advice)
        if now - self.since[None] >= self.seconds:
            cause = f"The pods have not started in {self.seconds:g} seconds: {reason}."
            advice = f"{pending.advice} To wait longer, raise the profile's start_timeout."
            return Failure("job", cause, advice.strip())
        return None


def find_pending_reason(cluster: Cluster, job: Tree, pods: list[Tree]) -> PendingReason | None:
    """Find the most serious reason why the Job's pods are pending. Return None if they all run."""
    if job["spec"].get("suspend"):
        return _in_queue(cluster, job)
    waiting = [pod for pod in pods if pod["status"]["phase"] == "Pending"]
    found = [_of_pod(cluster, job, pod) for pod in waiting]
    if sum(pod["status"]["phase"] != "Failed" for pod in pods) < job["spec"].get("completions", 1):
        found.append(_of_missing_pods(cluster, job))
    return min(found, key=_worst_first, default=None)


def _worst_first(pending: PendingReason) -> tuple[float, bool]:
    return math.inf if pending.patience is None else pending.patience, not pending.advice


def _in_queue(cluster: Cluster, job: Tree) -> PendingReason:
    if not (queue := job["metadata"].get("labels", {}).get(QUEUE_LABEL)):
        return PendingReason(
            "the Job is suspended", "If Kueue manages all Jobs here, name a `queue`."
        )
    reason = f"Kueue has not yet admitted it to {queue}"
    with suppress(Refused):  # Without the right to look, there is only waiting.
        if not cluster.get(f"localqueues/{queue}"):
            advice = "`kubectl get localqueues` lists them. Without Kueue, leave `queue` out."
            return PendingReason(f"Kueue has no LocalQueue {queue} here", advice, 2 * BRIEFLY)
        selector = f"kueue.x-k8s.io/job-uid={job['metadata']['uid']}"
        for workload in cluster.items("workloads", labelSelector=selector):
            if refusal := _unmet(workload, "QuotaReserved"):
                reason = f"Kueue: {refusal.get('message')}"
    if _fits_no_flavor(reason):
        return PendingReason(reason, "Ask for less, or use another queue.", BRIEFLY)
    return PendingReason(reason, patience=math.inf)


def _fits_no_flavor(message: str) -> bool:
    """Tell whether Kueue could never admit a Job. Its message joins the reasons of all flavors."""
    busy = set(re.findall(r"insufficient unused quota for \S+ in flavor ([\w.-]+)", message))
    too_small = set(re.findall(r"insufficient quota for \S+ in flavor ([\w.-]+)", message))
    return "> maximum capacity" in message and busy <= too_small


def _unmet(owner: Tree, kind: str) -> Tree | None:
    """Return an object's condition of this type, if it is false."""
    conditions = owner.get("status", {}).get("conditions", [])
    return next((c for c in conditions if c["type"] == kind and c["status"] == "False"), None)


def _of_missing_pods(cluster: Cluster, job: Tree) -> PendingReason:
    events = [one for one in cluster.events_of(job) if one["reason"].endswith("Create")]
    if not events or events[-1]["reason"] != "FailedCreate":
        is_new = not events
        return PendingReason("its pods are being created" if is_new else "a pod is being replaced")
    message = events[-1]["message"].partition("is forbidden: ")[2] or events[-1]["message"]
    if "exceeded quota" in message:
        never = is_over_quota(message, job["spec"].get("completions", 1))
        return PendingReason(message, RAISE_THE_QUOTA, 0 if never else None)
    if "must specify" in message:
        return PendingReason(
            message,
            "Set compute.memory, the profile's `memory`, or the `resources` in its `pod`.",
            0,
        )
    return PendingReason(message, "Check the profile's `pod` and `helper_resources`.", BRIEFLY)


def is_over_quota(message: str, count: int) -> bool:
    """Tell whether `count` of what was refused would not fit, even in an empty namespace."""
    from kubernetes.utils import parse_quantity  # noqa: PLC0415 (the client is optional)

    if not (match := _QUOTA.search(message)):
        return False
    asked, limits = (dict(pair.split("=") for pair in side.split(",")) for side in match.groups())
    for name, amount in asked.items():
        # The helper's pod and its Job count too.
        helpers = 1 if name in ("pods", "count/pods", "count/jobs.batch") else 0
        if count * parse_quantity(amount) + helpers > parse_quantity(limits[name]):
            return True
    return False


def _of_pod(cluster: Cluster, job: Tree, pod: Tree) -> PendingReason:
    if refusal := _unmet(pod, "PodScheduled"):
        return _unscheduled(cluster, job, pod, refusal)
    for status in _container_statuses(pod):
        state = status["state"].get("waiting", {})
        if state.get("reason") in WAITING:
            reason = f"{state['reason']}: {state.get('message', status['image'])[:600]}"
            return PendingReason(reason, *WAITING[state["reason"]])
    for event in cluster.events_of(pod)[-1:]:
        if event["type"] == "Warning":
            is_missing = re.search(r"not found|type check failed", event["message"])
            reason = f"{event['reason']}: {event['message'][:600]}"
            return PendingReason(reason, FIX_THE_POD, BRIEFLY if is_missing else None)
        if event["reason"] == "Pulling":
            return PendingReason(event["message"])
    return PendingReason("its pods are starting")


def _unscheduled(cluster: Cluster, job: Tree, pod: Tree, refusal: Tree) -> PendingReason:
    message, _, preemption = refusal.get("message", "").partition(" preemption: ")
    message = message.partition(" no new claims")[0].rstrip("., ")
    reason = f"{refusal.get('reason')}: {message}"
    if "persistentvolumeclaim" in message.lower():
        return PendingReason(reason, FIX_THE_CLAIM, BRIEFLY)
    # The scheduler says so of a node that would not do even if it were empty.
    outcomes = preemption.partition("available: ")[2].split(", ")
    fits_nowhere = all("Preemption is not helpful" in outcome for outcome in outcomes)
    if not (fits_nowhere or _has_too_few(cluster, job, message)):
        return PendingReason(reason, "It starts when other pods have made room.")
    events = {event["reason"] for event in cluster.events_of(pod)}
    if events.intersection(AUTOSCALING):
        return PendingReason(reason, "The autoscaler is adding nodes.")
    if NOT_SCALING not in events and _node_may_be_starting(cluster, message):
        return PendingReason(reason, f"A node may still be starting. {ASK_FOR_LESS}", NODE_START)
    return PendingReason(reason, ASK_FOR_LESS, BRIEFLY)


def _node_may_be_starting(cluster: Cluster, message: str) -> bool:
    """Tell whether a pod that the autoscaler is silent about may yet get a node.

    Only the pod that has caused a scale-up gets the event, such as the helper's or another run's.
    And a new node is ready minutes before a device plugin announces its GPUs.
    """
    lacks_devices = re.search(r"Insufficient [\w.-]+/", message)
    return bool(lacks_devices) or any(
        cluster.items("events", fieldSelector=f"reason={name}") for name in AUTOSCALING
    )


def _has_too_few(cluster: Cluster, job: Tree, message: str) -> bool:
    """Tell whether all nodes together could not hold the pods. That takes the right to list them."""
    from kubernetes.utils import parse_quantity  # noqa: PLC0415 (the client is optional)

    asked = fragments.container_in(job["spec"]["template"]["spec"])["resources"]["requests"]
    for name in (name for name in asked if f"Insufficient {name}" in message):
        with suppress(Refused):
            sizes = (node["status"]["allocatable"].get(name, 0) for node in cluster.items("nodes"))
            room = sum(parse_quantity(size) // parse_quantity(asked[name]) for size in sizes)
            if room < job["spec"].get("completions", 1):
                return True
    return False


def _container_statuses(pod: Tree) -> list[Tree]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def terminations(pods: list[Tree]) -> list[Tree]:
    """List how each container has terminated, with the names of its `pod` and of the `container`."""
    return [
        ended | {"pod": pod["metadata"]["name"], "container": status["name"]}
        for pod in pods
        for status in _container_statuses(pod)
        if (ended := status["state"].get("terminated"))
    ]


def failure_of(ended: Tree) -> Failure | None:
    """Return the failure for a termination that another try would only repeat, and that the ranks cannot report."""
    message = " ".join(ended.get("message", "").split())[-600:].rstrip(".")
    if ended.get("reason") == "OOMKilled":
        return Failure(
            "host-memory",
            f"The pod {ended['pod']} is out of memory: OOMKilled.",
            "Resume with more compute.memory or a higher train.accumulation, or raise the profile's "
            "`memory` for new runs. /dev/shm counts as memory.",
        )
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        advice = "Check that the image has the profile's `python`."
        return Failure(
            "job", f"The pod {ended['pod']} cannot start: StartError: {message}.", advice
        )
    if ended["container"] != CONTAINER and ended["exitCode"] == 1:
        return Failure(
            "job", f"The container {ended['container']} has failed: {message}.", FIX_THE_POD
        )
    return None
