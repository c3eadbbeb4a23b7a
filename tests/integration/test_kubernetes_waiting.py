"""What a real Kubernetes refuses, or would keep waiting for ever, is explained."""

import json
import os
import sys

import pytest
import yaml

from tests.support import clusters
from tests.support.errors import raises
from tests.support.paths import ROOT
from tests.support.processes import cli, wait_for
from tests.support.runs import drive, driven_beside, run_stages
from tests.support.specs import project
from trainway.core.errors import BadInput, TrainwayError
from trainway.pipeline.preview import preview
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.runs.run import Run
from trainway.runs.run_index import all_runs
from trainway.targets.kubernetes import pending_reasons
from trainway.targets.kubernetes.cluster import Cluster

pytestmark = pytest.mark.release


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(pending_reasons, "BRIEFLY", 3)
    monkeypatch.setattr(pending_reasons, "NODE_START", 6)
    monkeypatch.setattr(
        pending_reasons,
        "WAITING",
        {k: (v[0], min(v[1], 3)) for k, v in pending_reasons.WAITING.items()},
    )


@pytest.fixture
def script(tmp_path):
    return project(tmp_path / "project", "print('done')")


def failure(home, k8s, spec, *overrides, **settings):
    with pytest.raises(TrainwayError) as caught:
        run_stages(home, spec, overrides, clusters.profile(**k8s.profile() | settings))
    wait_for(lambda: not k8s.leftovers(), 30)
    return str(caught.value)


def quota(**hard):
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "small"},
        "spec": {"hard": hard},
    }


def wait_until_counted(k8s):
    wait_for(lambda: k8s.kubectl("get", "quota/small", "-o", "jsonpath={.status.used}"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"gpus_per_node": 8}, ["Unschedulable", "Insufficient nvidia.com/gpu", "Ask for less"]),
        ({"image": "localhost/absent:1"}, ["Pull", "localhost/absent:1", "imagePullSecrets"]),
        ({"python": "/absent/python"}, ["StartError", "/absent/python"]),
        ({"secrets": ["absent"]}, ['secret "absent" not found']),
        ({"claim": "absent"}, ["has no claim absent", "kubectl get pvc"]),
        ({"context": "tset"}, ["Did you mean test?"]),
        ({"namespace": "kube-system"}, ["forbidden to create jobs", "role.yaml"]),
        ({"pod": {"tolerationz": []}}, ['unknown field "spec.template.spec.tolerationz"']),
        ({"queue": "team"}, ["Kueue has no LocalQueue team"]),
    ],
)
def test_what_can_never_start_fails(home, k8s, script, settings, words):
    said = failure(home, k8s, script, **settings)
    assert all(word in said for word in words), said


def test_a_queue_that_only_v1beta2_serves_is_found(k8s):
    with k8s.local_queue("team"):
        assert Cluster(k8s.kubeconfig, None, None).get("localqueues/team")


def test_a_missing_queue_and_too_much_memory_are_refused_first(home, k8s, script, monkeypatch):
    def start(setting):
        return open_run(home, str(script), clusters.profile(**k8s.profile()), [setting])

    with k8s.local_queue("team"):
        assert start("compute.queue=team").exists()
        with raises("kubernetes.no_such_queue", "taem"):
            start("compute.queue=taem")
    assert start("compute.memory=100T").exists()  # The Role does not show the nodes.
    monkeypatch.setenv("KUBECONFIG", str(k8s.folder / "kubeconfig"))
    assert start("compute.memory=1G").exists()
    with raises("target.too_little_memory", "100T"):
        start("compute.memory=100T")


def test_another_pods_scale_up_is_waited_for(home, k8s, script):
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "other"},
        "involvedObject": {"kind": "Pod", "name": "other", "namespace": "default"},
        "reason": "TriggeredScaleUp",
    }
    too_large = ["compute.processes_per_node=1", "compute.threads=500"]
    with k8s.applied(event):
        said = failure(home, k8s, script, *too_large, cpus_per_node=500)
    assert "Insufficient cpu" in said and "may still be starting" in said, said


def test_pods_that_can_never_all_start_fail_at_the_timeout(home, k8s, script):
    said = failure(
        home, k8s, script, "compute.nodes=2", cpus_per_node=os.cpu_count(), start_timeout="20s"
    )
    assert "not started in 20 seconds" in said and "Insufficient cpu" in said, said


def test_an_image_without_python(home, k8s, script):
    said = failure(home, k8s, script, "environment.image=localhost/pause:1")
    assert "python3" in said and "no such file" in said, said
    assert not list(k8s.volume.glob("trainway/environments/trial-*"))


def test_an_unbound_claim(home, k8s, script):
    claim = yaml.safe_load((ROOT / "deployments/kubernetes/claim.yaml").read_text())
    with k8s.applied(claim):
        said = failure(home, k8s, script, claim="trainway")
    assert "bound" in said and "ReadWriteMany" in said, said


@pytest.mark.parametrize("hard", [{"requests.cpu": "1"}, {"count/jobs.batch": "1"}])
def test_a_quota_that_is_too_small(home, k8s, script, hard):
    with k8s.applied(quota(**hard)):
        wait_until_counted(k8s)
        said = failure(home, k8s, script, "compute.nodes=2")
    assert "exceeded quota: small" in said and "have the quota raised" in said, said


def test_a_busy_gpu_is_waited_for(home, k8s, script):
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "1"}}})
    k8s.kubectl("patch", "node", "node1", "--subresource=status", "-p", capacity)
    container = {
        "name": "c",
        "image": "localhost/pause:1",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    with k8s.applied(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": spec}
    ):
        k8s.kubectl("wait", "pod/other", "--for=condition=Ready", "--timeout=120s")
        run = open_run(home, str(script), clusters.profile(**k8s.profile(), gpus_per_node=1), [])
        ending = driven_beside(run)
        wait_for(lambda: "Insufficient nvidia.com/gpu" in str(run.read().activity))
        with pytest.raises(TimeoutError):
            ending.result(10)
    assert ending.result(200).status == "succeeded"


def test_a_pod_that_is_out_of_memory_is_resumed_with_more(home, k8s, tmp_path):
    spec = project(tmp_path / "project", "import time; held = b'x' * 2**30; time.sleep(3)")
    said = failure(
        home, k8s, spec, "compute.launcher=none", "compute.processes_per_node=1", memory="500M"
    )
    assert "OOMKilled" in said and "compute.memory" in said, said
    (run,) = all_runs(home)
    prepare_to_resume(run, ["compute.memory=2G"])
    assert drive(run).status == "succeeded"


def test_expired_credentials_leave_the_job_to_be_joined(home, k8s, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", k8s.sign_in("brief", tmp_path / "config"))
    k8s.grant_role("brief")
    spec = project(
        tmp_path / "project",
        f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.1)",
    )
    run = open_run(home, str(spec), clusters.profile(**k8s.profile()), [])
    ending = driven_beside(run)
    k8s.training_pod(0)
    k8s.kubectl("delete", "serviceaccount", "brief")
    assert "expired" in str(error := ending.exception(120)) and "trainway resume" in str(error)
    (tmp_path / "go").touch()
    k8s.sign_in("brief", tmp_path / "config")
    record = drive(Run(home, run.id))
    assert (record.status, len(record.attempts)) == ("succeeded", 1)
    wait_for(lambda: not k8s.leftovers(), 60)


def test_a_claim_that_the_user_cannot_write(home, k8s, script):
    settings = k8s.profile(securityContext={"runAsUser": 1234}) | {"storage": "locked"}
    with pytest.raises(BadInput, match=r"Permission denied.*fsGroup"):
        run_stages(home, script, target=clusters.profile(**settings))


def test_the_cluster_accepts_a_dry_run_of_the_example(home, k8s, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/absent")
    plan = preview(
        home, "digits", str(ROOT / "deployments/targets/kubernetes.yaml"), ["compute.nodes=2"]
    )
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    with k8s.applied(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml", "labels": labels}}
    ):
        words = "apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"
        assert k8s.kubectl(*words, stdin=plan.files["job.yaml"]).count("created") == 2


def test_doctor(home, k8s, tmp_path):
    site = clusters.profile(**k8s.profile())
    found = cli("doctor", "--target", site, "--report", tmp_path / "report.md", home=home.root)
    assert '"pod-to-pod"' in json.dumps(found) and "2 ranks on cpu, gloo" in json.dumps(found)
    assert "localhost/host" not in (tmp_path / "report.md").read_text()
    wait_for(lambda: not k8s.leftovers(), 20)


IN_A_POD = """
from trainway.targets.kubernetes import checks, cluster
checks.check_rights(own := cluster.cluster_for(None, None))
print(own.namespace, checks.check_claim(own, "shared"))
"""


def test_a_worker_in_a_pod_uses_its_service_account(k8s):
    spec = k8s.profile()["pod"] | {"serviceAccountName": "member", "restartPolicy": "Never"}
    spec["volumes"].append({"name": "code", "hostPath": {"path": str(ROOT)}})
    spec["containers"][0]["volumeMounts"].append({"name": "code", "mountPath": "/code"})
    # The cluster has no kube-proxy, so the API server is named by its own address.
    address = {"KUBERNETES_SERVICE_HOST": "10.244.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
    spec["containers"][0] |= {
        "image": "localhost/host:1",
        "workingDir": "/code",
        "command": [sys.executable, "-Bc", IN_A_POD],
        "env": [{"name": name, "value": value} for name, value in address.items()],
    }
    with k8s.applied(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "worker"}, "spec": spec}
    ):
        phase = "jsonpath={.status.phase}"
        wait_for(lambda: k8s.kubectl("get", "pod/worker", "-o", phase) in ("Succeeded", "Failed"))
        assert k8s.kubectl("logs", "worker") == "default []\n"
