"""What a cluster must offer, checked before a run and by `trainway doctor`."""

from trainway.core.errors import BadInput
from trainway.spec.fields import megabytes_in
from trainway.targets.kubernetes import pending_reasons, quantities
from trainway.targets.kubernetes.cluster import ROLE, Cluster, Refused

# All that Trainway asks for, by API group and resource. The shipped Role grants just these.
RIGHTS = {
    ("batch", "jobs"): ("create", "get", "delete"),
    ("", "services"): ("create", "delete"),
    ("", "pods"): ("list",),
    ("", "pods/exec"): ("create", "get"),  # A WebSocket opens with GET; since 1.35 it needs both.
    ("", "persistentvolumeclaims"): ("get",),
    ("", "events"): ("list",),
}


def check_rights(cluster: Cluster) -> None:
    """Raise `BadInput` unless the user has all of `RIGHTS` in the namespace."""

    def may(verb: str, group: str, resource: str) -> bool:
        name, _, part = resource.partition("/")
        about = {"verb": verb, "group": group, "resource": name, "subresource": part}
        review = {"spec": {"resourceAttributes": about | {"namespace": cluster.namespace}}}
        return cluster.ask("POST", "selfsubjectaccessreviews", review)["status"]["allowed"]

    denied = [
        f"{verb} {resource}"
        for (group, resource), verbs in RIGHTS.items()
        for verb in verbs
        if not may(verb, group, resource)
    ]
    if denied:
        raise BadInput(
            f"In the namespace {cluster.namespace}, this user is forbidden to {', '.join(denied)}.",
            f"Check the namespace, or have an administrator grant the Role in {ROLE}.",
            code="kubernetes.forbidden",
        )


def check_queue(cluster: Cluster, name: str | None) -> None:
    """Raise `BadInput` if a LocalQueue is named that does not exist. It takes a right to see that."""
    try:
        is_missing = name and not cluster.get(f"localqueues/{name}")
    except Refused as error:
        if error.is_denied:
            return
        raise
    if is_missing:
        raise BadInput(
            f"Kueue has no LocalQueue {name} in the namespace {cluster.namespace}.",
            "`kubectl get localqueues` lists them. "
            "Without Kueue, leave out compute.queue and the profile's `queue`.",
            code="kubernetes.no_such_queue",
        )


def check_memory(cluster: Cluster, memory: str | None) -> None:
    """Raise `BadInput` if no node could ever give a pod this memory.

    That takes the right to list nodes. It is also unknown where they come from a provider, as in a
    cloud, since an autoscaler may then add a larger one.
    """
    if not memory:
        return
    try:
        nodes = cluster.items("nodes")
    except Refused as error:
        if error.is_denied:
            return
        raise
    if any(node["spec"].get("providerID") for node in nodes):
        return
    sizes = (node["status"].get("allocatable", {}).get("memory") for node in nodes)
    most = max(filter(None, map(quantities.parse, sizes)), default=None)
    if most and megabytes_in(memory) * 2**20 > most:
        raise BadInput(
            f"compute.memory is {memory}, but no node has more than {most // 2**20}M for pods.",
            "Lower it. It counts for each pod, so more compute.nodes may need less.",
            code="target.too_little_memory",
        )


def check_claim(cluster: Cluster, name: str | None) -> list[str]:
    """Check that pods can share the claim, and return any warnings.

    A claim may wait for its first pod before it is bound.
    """
    if not (claim := cluster.get(f"persistentvolumeclaims/{name}")):
        raise BadInput(
            f"The namespace {cluster.namespace} has no claim {name}.",
            f"`kubectl get pvc` lists them, and {ROLE.with_name('claim.yaml')} makes one.",
            code="kubernetes.no_such_claim",
        )
    if "ReadWriteMany" not in (modes := claim["spec"]["accessModes"]):
        raise BadInput(
            f"The claim {name} is {' and '.join(modes)}, so pods on several nodes cannot share it.",
            "Use a ReadWriteMany claim.",
            code="kubernetes.claim_not_shared",
        )
    if (phase := claim["status"]["phase"]) == "Bound":
        return []
    last = (cluster.events_of(claim) or [{"type": "Normal", "reason": ""}])[-1]
    warning = f"The claim {name} is not bound, but {phase}"
    warning += f": {last['reason']}: {last['message'].rstrip('.')}." if last["reason"] else "."
    if phase == "Lost" or last["type"] == "Warning" or last["reason"] == "FailedBinding":
        raise BadInput(warning, pending_reasons.FIX_THE_CLAIM, code="kubernetes.claim_not_bound")
    return [warning]
