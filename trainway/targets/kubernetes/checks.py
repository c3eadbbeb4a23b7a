"""What a cluster must offer, checked before a run and by `trainway doctor`."""

from trainway.core.errors import BadInput
from trainway.targets.kubernetes import pending_reasons
from trainway.targets.kubernetes.cluster import ROLE, Cluster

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
