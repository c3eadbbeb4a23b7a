"""How long a pending Job is waited for, against an API that answers as Kueue and autoscalers do."""

import json
import math
import time
from types import SimpleNamespace

import pytest

from trainway.targets.kubernetes.cluster import Cluster
from trainway.targets.kubernetes.manifests import QUEUE_LABEL
from trainway.targets.kubernetes.pending_reasons import find_pending_reason
from trainway.targets.kubernetes.scheduler import KubernetesScheduler

QUEUED = {"metadata": {"uid": "job", "labels": {QUEUE_LABEL: "team"}}, "spec": {"suspend": True}}
TOO_SMALL = (
    "insufficient quota for {} in flavor {}, previously considered podsets requests (0) + "
    "current podset request (20) > maximum capacity (10)"
).format
BUSY = "insufficient unused quota for {} in flavor {}, 20 more needed".format


def cluster_that_serves(objects):
    """A cluster whose API has these objects, by URL and field selector, and answers 404 to all else."""

    def answer(url, query, *_, **__):
        found = objects.get((url, dict(query).get("fieldSelector")))
        body = json.dumps({"message": "not found"} if found is None else found)
        return SimpleNamespace(status=404 if found is None else 200, read=body.encode)

    cluster = Cluster("absent", None, "ml")
    cluster._client = SimpleNamespace(
        param_serialize=lambda method, url, _, query, *more, **auth: (url, query), call_api=answer
    )
    return cluster


def in_kueue(version, *reasons):
    root = f"/apis/kueue.x-k8s.io/{version}/namespaces/ml"
    message = f"couldn't assign flavors to pod set main: {', '.join(reasons)}"
    condition = {"type": "QuotaReserved", "status": "False", "message": message}
    objects = {
        (f"{root}/localqueues/team", None): {"kind": "LocalQueue"},
        (f"{root}/workloads", None): {"items": [{"status": {"conditions": [condition]}}]},
    }
    return find_pending_reason(cluster_that_serves(objects), QUEUED, [])


@pytest.mark.parametrize(
    ("reasons", "patience"),
    [
        ([TOO_SMALL("cpu", "spot"), BUSY("cpu", "on-demand")], math.inf),
        ([TOO_SMALL("cpu", "spot"), TOO_SMALL("cpu", "on-demand")], 45),
        ([TOO_SMALL("nvidia.com/gpu", "a100"), BUSY("cpu", "a100")], 45),
        ([TOO_SMALL("cpu", "spot"), "untolerated taint {a b NoSchedule <nil>} in flavor c"], 45),
    ],
)
def test_a_job_waits_in_kueue_while_any_flavor_could_take_it(reasons, patience):
    assert in_kueue("v1beta1", *reasons).patience == patience


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_either_version_of_kueues_api_will_do(version):
    pending = in_kueue(version, BUSY("cpu", "spot"))
    assert (pending.patience, "20 more needed" in pending.reason) == (math.inf, True)


def test_a_queue_is_missing_if_no_version_has_it():
    assert find_pending_reason(cluster_that_serves({}), QUEUED, []).patience == 90


NO_GPU, NO_NODE = "Insufficient nvidia.com/gpu", "node(s) didn't match Pod's node affinity/selector"


@pytest.mark.parametrize(
    ("obstacle", "own_event", "others_event", "patience"),
    [
        (NO_GPU, None, None, 900),  # The node is ready, and its driver is not.
        (NO_GPU, "NotTriggerScaleUp", "TriggeredScaleUp", 45),
        (NO_GPU, "TriggeredScaleUp", None, None),
        (NO_NODE, None, "TriggeredScaleUp", 900),
        (NO_NODE, None, None, 45),
    ],
)
def test_a_pod_waits_for_a_node_that_may_be_starting(obstacle, own_event, others_event, patience):
    message = (
        f"0/1 nodes are available: 1 {obstacle}. preemption: 0/1 nodes are available: "
        "1 Preemption is not helpful for scheduling."
    )
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    pod = {"metadata": {"uid": "pod"}, "status": {"phase": "Pending", "conditions": [condition]}}
    events = {
        "involvedObject.uid=pod": own_event,
        "reason=TriggeredScaleUp": others_event,
        "reason=Nominated": None,
    }
    objects = {
        ("/api/v1/namespaces/ml/events", selector): {"items": [{"reason": name}] if name else []}
        for selector, name in events.items()
    }
    pending = find_pending_reason(cluster_that_serves(objects), {"spec": {}}, [pod])
    assert pending.patience == patience


@pytest.mark.parametrize(("late", "state"), [(60, "running"), (200, "lost")])
def test_a_job_is_lost_with_a_pod_that_outlives_its_grace_period(late, state):
    due = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - late))
    job = {"metadata": {"name": "job", "uid": "12345678"}, "spec": {}}
    pod = {"metadata": {"name": "pod", "deletionTimestamp": due}, "status": {"phase": "Running"}}
    cluster = SimpleNamespace(get=lambda path: job, pods_of=lambda name: [pod])
    scheduler = KubernetesScheduler(SimpleNamespace(start_timeout="1h"), cluster, None)
    assert scheduler.status("/s/runs/a/train", "job/12345678").state == state
