"""Building the manifests of the objects that Trainway creates. Nothing here reaches the cluster."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import PurePosixPath

import yaml

from trainway.core.files import digest_of
from trainway.runtime.job import SAVING_SECONDS, STOPPED, Job
from trainway.targets.kubernetes import fragments, quantities, rendezvous
from trainway.targets.kubernetes.fragments import CONTAINER, Tree
from trainway.targets.kubernetes.images import GPU_IMAGES
from trainway.targets.kubernetes.settings import MOUNT, KubernetesProfile
from trainway.targets.shell import job_variables

JOB_LABEL, QUEUE_LABEL = "batch.kubernetes.io/job-name", "kueue.x-k8s.io/queue-name"
GRACE_SECONDS = SAVING_SECONDS + 30
KEPT_SECONDS = 600  # a Job that has ended, if no driver removes it
LIFE_SECONDS = 7 * 86400  # beyond its time limit, so that one which never starts expires too
KILLED = 137
MEGABYTES_PER_RANK = 1024  # requested, unless the spec or the profile has `memory`
HELPER_RESOURCES = {
    "requests": {"cpu": "0", "memory": "64Mi"},  # It must fit beside pods that take every CPU.
    "limits": {"cpu": "500m", "memory": "256Mi"},
}
DOWNWARD_API_FIELDS = {
    rendezvous.JOB_VARIABLE: f"metadata.labels['{JOB_LABEL}']",
    rendezvous.JOB_UID_VARIABLE: "metadata.labels['batch.kubernetes.io/controller-uid']",
    rendezvous.POD_UID_VARIABLE: "metadata.uid",
    rendezvous.ADDRESS_VARIABLE: "status.podIP",
}


def name_of(folder: str) -> str:
    """Return the Job's name for a job's folder.

    A folder has one name, so the cluster itself refuses a second Job for it.
    """
    owner, job = PurePosixPath(folder).parts[-2:]
    return f"tw-{_word(owner, 30)}-{_word(job, 14)}-{digest_of(folder)[:6]}"


def _word(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


def _literal(text: str) -> str:
    """Escape a text, since Kubernetes would expand $(NAME) in a command or a variable."""
    return text.replace("$", "$$")


def _metadata(profile: KubernetesProfile, name: str, labels: Mapping[str, str]) -> Tree:
    all_labels = {"app.kubernetes.io/managed-by": "trainway", **profile.labels, **labels}
    metadata = {"name": name, "labels": all_labels}
    if profile.namespace:
        metadata["namespace"] = profile.namespace
    return metadata


def _pod(profile: KubernetesProfile, image: str, command: Sequence[str], more: Tree) -> Tree:
    """Build a pod's spec from what all pods have, then `more`, then the profile's fragment."""
    security: Tree = {"allowPrivilegeEscalation": False}
    variables = []
    if fragments.runs_as_non_root(profile.pod):  # as the `restricted` Pod Security Standard asks
        security |= {"capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
        # The image may not know this user, and torch asks for their name.
        variables = [{"name": "HOME", "value": "/tmp"}, {"name": "USER", "value": "trainway"}]
    if image in GPU_IMAGES.values():
        # Or their base, nvidia/cuda, would not start on many drivers that their torch runs on.
        variables.append({"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"})
    container = {
        "name": CONTAINER,
        "image": image,
        "command": [_literal(word) for word in command],
        "env": variables,
        "volumeMounts": [
            {"name": "trainway-claim", "mountPath": MOUNT},
            {"name": "trainway-tmp", "mountPath": "/tmp"},
        ],
        "securityContext": security,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    base = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": "serviceAccountName" in profile.pod,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [
            {"name": "trainway-claim", "persistentVolumeClaim": {"claimName": profile.claim}},
            {"name": "trainway-tmp", "emptyDir": {}},
        ],
    }
    return fragments.merge(fragments.merge(base, more), profile.pod)


def _job(
    profile: KubernetesProfile, metadata: Tree, queue: str | None, spec: Tree, pod: Tree
) -> Tree:
    of_pods = {"labels": metadata["labels"], "annotations": dict(profile.annotations)}
    if queue:  # Kueue lifts the suspension once it has room for all the pods.
        metadata = metadata | {"labels": metadata["labels"] | {QUEUE_LABEL: queue}}
        spec = spec | {"suspend": True}
    spec = spec | {"template": {"metadata": of_pods, "spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def resources(profile: KubernetesProfile, job: Job) -> Tree:
    """Build each pod's requests and limits.

    The fragment's are those of a pod with all the profile's GPUs, and a smaller job gets its share
    of their CPUs and memory. A job's own memory and GPUs replace the fragment's.
    """
    shape = job.topology
    cpus = shape.processes_per_node * shape.threads
    gpus = job.options.get("gpus", 0 if shape.device == "cpu" else shape.processes_per_node)
    limits: Tree = {"cpu": str(cpus)}
    if megabytes := profile.megabytes_for(gpus, cpus):
        limits["memory"] = f"{megabytes}Mi"
    requests: Tree = {"memory": f"{MEGABYTES_PER_RANK * shape.processes_per_node}Mi"} | limits
    shares = {"memory": profile.share_of_node(gpus, cpus)}
    if shares["memory"] < 1 and profile.cpus_per_node:
        shares["cpu"] = Fraction(cpus, profile.cpus_per_node)
    given = fragments.container_in(profile.pod).get("resources") or {}
    for name, most in fragments.resources_in(profile.pod).items():
        share = shares.get(name, Fraction(1))
        least = (given.get("requests") or {}).get(name, most)
        requests[name] = quantities.share_of(name, least, share)
        if name in limits or name in (given.get("limits") or {}):
            limits[name] = quantities.share_of(name, most, share)
    for amounts in (requests, limits):
        if asked := job.options.get("megabytes"):
            amounts["memory"] = f"{asked}Mi"
        amounts.pop(profile.gpu_resource, None)
        if gpus:
            amounts[profile.gpu_resource] = str(gpus)
    return given | {"requests": requests, "limits": limits}


def _failure_policy(job: Job) -> Tree:
    """Build the Job's rules for failed pods.

    Kubernetes replaces a pod that was stopped or killed, so that a job heals with no driver.
    """
    if not job.max_restarts:
        return {"backoffLimit": 0}

    def exits(operator: str, code: int) -> Tree:
        return {"containerName": CONTAINER, "operator": operator, "values": [code]}

    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "Ignore", "onExitCodes": exits("In", STOPPED)},
        {"action": "FailJob", "onExitCodes": exits("NotIn", KILLED)},
    ]
    return {"backoffLimit": job.max_restarts, "podFailurePolicy": {"rules": rules}}


def indexed_job(profile: KubernetesProfile, job: Job) -> Tree:
    """Build the Indexed Job that runs one pod for each node.

    The user's variables and arguments are not in it, but in the job's file on the claim.
    """
    assert job.image
    name = name_of(job.folder)
    variables: list[Tree] = [
        {"name": key, "value": value} for key, value in job_variables(replace(job, env={})).items()
    ]
    variables += [
        {"name": key, "valueFrom": {"fieldRef": {"fieldPath": path}}}
        for key, path in DOWNWARD_API_FIELDS.items()
    ]
    container = {
        "name": CONTAINER,
        "workingDir": job.library,
        "envFrom": [{"secretRef": {"name": name}} for name in profile.secrets],
        "env": variables,
        "volumeMounts": [{"name": "trainway-shm", "mountPath": "/dev/shm"}],
    }
    more = {
        "subdomain": name,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "containers": [container],
        # As large as the pod's memory. The default 64 MB is too little for data loaders and NCCL.
        "volumes": [{"name": "trainway-shm", "emptyDir": {"medium": "Memory"}}],
    }
    pod = _pod(
        profile, job.image, [job.python, "-m", job.programs.kubernetes_agent, job.folder], more
    )
    fragments.container_in(pod)["resources"] = resources(profile, job)
    spec = {
        "completionMode": "Indexed",
        "completions": job.topology.nodes,
        "parallelism": job.topology.nodes,
        **_failure_policy(job),
        "activeDeadlineSeconds": (job.seconds or 0) + LIFE_SECONDS,
        "ttlSecondsAfterFinished": KEPT_SECONDS,
    }
    labels = {"trainway/run": _word(job.run_id, 63), "trainway/job": _word(job.name, 63)}
    queue = job.options.get("queue", profile.queue)
    return _job(profile, _metadata(profile, name, labels), queue, spec, pod)


def service(job: Tree) -> Tree:
    """Build the headless Service that gives the pods their names in DNS.

    Once the Job exists, the Service belongs to it and goes with it.
    """
    name, uid = job["metadata"]["name"], job["metadata"].get("uid")
    metadata = {
        key: job["metadata"][key]
        for key in ("name", "namespace", "labels")
        if key in job["metadata"]
    }
    if uid:
        metadata["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
        ]
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: name}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def helper_job(profile: KubernetesProfile, name: str, image: str, command: Sequence[str]) -> Tree:
    """Build the Job for the pod through which this machine reaches the claim.

    A bare pod would never expire.
    """
    pod = _pod(profile, image, command, {}) | {"terminationGracePeriodSeconds": 1}
    fragments.container_in(pod)["resources"] = fragments.merge(
        HELPER_RESOURCES, profile.helper_resources
    )
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": 86400, "ttlSecondsAfterFinished": 10}
    metadata = _metadata(profile, name, {"trainway/job": "files"})
    return _job(profile, metadata, profile.helper_queue, spec, pod)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def to_yaml(*objects: Tree) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=1000)
