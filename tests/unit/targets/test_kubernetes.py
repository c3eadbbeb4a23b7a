"""Profiles, manifests and patience. The messages are as Kubernetes 1.34 gave them."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support import clusters
from tests.support.errors import raises
from trainway.runtime.job import SAVING_SECONDS, Job, Topology
from trainway.targets.kinds import load_profile
from trainway.targets.kubernetes import checks, fragments, kubeconfig, manifests
from trainway.targets.kubernetes.cluster import ROLE
from trainway.targets.kubernetes.images import base_image
from trainway.targets.kubernetes.pending_reasons import PendingReason, StartTimer, is_over_quota

JOB = Job("r", "train", "/s/runs/r/train", "python3", "/s/code", [], Topology(2, 2, 3), image="i")


@pytest.fixture
def profile(home):
    return lambda **keys: load_profile(
        clusters.profile(**{"kind": "kubernetes", "claim": "c", **keys}), home
    )


def pod_of(profile, job=JOB):
    pod = manifests.indexed_job(profile, job)["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


def own(**fields):
    return {"containers": [{"name": "trainway", **fields}]}


def test_a_pod_has_what_its_ranks_need(profile):
    job = replace(JOB, topology=Topology(2, 2, 3, "cuda"), env={"NOTE": "private"})
    pod, container = pod_of(profile(memory="32G", gpus_per_node=8, secrets=["hub"]), job)
    amounts = {"cpu": "6", "memory": "8192Mi", "nvidia.com/gpu": "2"}
    assert container["resources"] == {"requests": amounts, "limits": amounts}
    assert {"name": "OMP_NUM_THREADS", "value": "3"} in container["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "hub"}}] and "private" not in str(pod)
    assert {"name": "trainway-shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
    assert pod["terminationGracePeriodSeconds"] > SAVING_SECONDS


def test_the_fragments_resources_size_the_pod(profile):
    given = profile(
        pod=own(resources={"limits": {"cpu": "6500m", "memory": "512Mi", "nvidia.com/gpu": 4}})
    )
    assert (given.cpus_per_node, given.gpus_per_node) == (6, 4)
    amounts = {"cpu": "6500m", "memory": "512Mi"}  # A job on CPUs asks for no GPU.
    assert pod_of(given)[1]["resources"] == {"requests": amounts, "limits": amounts}
    helper = manifests.helper_job(given, "h", "i", [])["spec"]["template"]["spec"]
    assert helper["containers"][0]["resources"] == manifests.HELPER_RESOURCES


def test_a_fragment_adds_replaces_and_removes(profile):
    fragment = own(volumeMounts=[{"name": "fast", "mountPath": "/tmp"}], securityContext=None)
    fragment |= {"tolerations": [{"key": "spot"}], "volumes": [{"name": "fast", "emptyDir": {}}]}
    pod, container = pod_of(profile(pod=fragment))
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    assert mounts == {"/mnt/trainway": "trainway-claim", "/tmp": "fast", "/dev/shm": "trainway-shm"}
    assert pod["tolerations"] == [{"key": "spot"}] and "securityContext" not in container


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"claim": None}, "kubectl get pvc"),
        ({"claim": "My Claim"}, "lower-case"),
        ({"storage": "../other"}, "inside the claim"),
        ({"partition": "gpu"}, "kubernetes"),
        (
            {"tolerations": [], "gpus": 1},
            "gpus as gpus_per_node, and tolerations as pod.tolerations",
        ),
        ({"pod": {"spec": {}}}, "under a pod's `spec`"),
        ({"pod": {"containers": [{"name": "main"}]}}, "name the container `trainway`"),
        ({"pod": {"volumes": {"name": "one"}}}, "give a list"),
        ({"pod": own(resources={"limits": 4})}, "each like {cpu: 4}"),
        ({"pod": own(command=["sh"])}, "sets this itself"),
        ({"pod": own(env=[{"name": "HF_TOKEN", "value": "private"}])}, "Name a Secret"),
        ({"gpus_per_node": 1, "gpu_resource": "amd.com/gpu"}, "default image is for NVIDIA"),
    ],
)
def test_a_mistake_in_the_profile_is_named(profile, keys, words):
    with raises("spec.invalid", words) as caught:
        profile(**keys)
    assert "private" not in str(caught.value)


KEYS = st.sampled_from(["containers", "name", "env", "resources", "limits", "volumes", "cpu"])
TREES = st.recursive(
    st.sampled_from([None, "trainway", 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, TREES), st.dictionaries(KEYS, TREES))
def test_any_fragment_is_refused_or_renders(profile, pod, container):
    for fragment in (pod, own(**container)):
        if not list(fragments.problems(fragment)):
            assert pod_of(profile(pod=fragment))[1]["name"] == "trainway"


@given(st.text(min_size=1).filter(lambda text: "/" not in text and text != "."))
def test_any_text_gives_valid_names_and_stays_literal(profile, text):
    job = replace(JOB, run_id=text, name=text, folder=f"/s/{text}/{text}$(HOME)")
    manifest = next(yaml.safe_load_all(manifests.to_yaml(manifests.indexed_job(profile(), job))))
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,54}[a-z0-9]", manifest["metadata"]["name"])
    assert all(
        re.fullmatch(r"\w([\w-]{0,61}\w)?", v, re.A)
        for v in manifest["metadata"]["labels"].values()
    )
    written = manifest["spec"]["template"]["spec"]["containers"][0]["command"][-1]
    assert written.replace("$$", "$") == job.folder and "$" not in written.replace("$$", "")


def test_the_default_image_suits_the_gpus(profile):
    images = [
        base_image(profile(**keys))
        for keys in ({}, {"gpus_per_node": 1}, {"gpus_per_node": 1, "cuda": 14})
    ]
    assert [re.findall(r"cuda(\d+)", image) for image in images] == [[], ["12"], ["13"]]


@pytest.mark.parametrize("cuda", [12, 13])
def test_the_default_gpu_image_has_a_compiler_and_venv(profile, cuda):
    """PyTorch's `runtime` images gained gcc in 2.10, when all of its images lost venv."""
    site = profile(gpus_per_node=1, cuda=cuda)
    minor, kind = re.search(r":2\.(\d+)\..*-(\w+)$", image := base_image(site)).groups()
    assert int(minor) < 10 and kind == "devel"
    pod = manifests.helper_job(site, "a", image, ["true"])["spec"]["template"]["spec"]
    assert {"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"} in pod["containers"][0]["env"]


def test_the_role_grants_what_is_checked_and_no_more():
    rules = [rule for rule in yaml.safe_load(ROLE.read_text())["rules"] if "kueue" not in str(rule)]
    granted = {
        (r["apiGroups"][0], name): tuple(r["verbs"]) for r in rules for name in r["resources"]
    }
    assert granted == checks.RIGHTS


@pytest.mark.parametrize(("pods", "never"), [(3, False), (4, True)])
def test_a_quota_that_is_only_busy_is_waited_for(pods, never):
    message = "exceeded quota: q, requested: requests.cpu=500m, used: requests.cpu=1500m, limited: requests.cpu=1500m"
    assert is_over_quota(message, pods) is never


def test_patience_depends_on_the_obstacle_and_starts_anew():
    now = 0
    patience = StartTimer(100, lambda: now)
    busy, unpullable, queued = (
        PendingReason("busy"),
        PendingReason("pull", patience=10),
        PendingReason("queue", patience=math.inf),
    )
    failed = []
    steps = [
        (0, queued),
        (500, queued),
        (501, busy),
        (550, unpullable),
        (559, unpullable),
        (560, unpullable),
    ]
    for now, obstacle in [*steps, (561, None), (562, busy), (661, busy), (662, busy)]:
        failed += [now] if patience.failure(obstacle) else []
    assert failed == [560, 662]


def test_a_files_mode_is_octal(profile):
    volume = {"name": "key", "secret": {"secretName": "key", "defaultMode": "0400"}}
    assert profile(pod={"volumes": [volume]}).pod["volumes"][0]["secret"]["defaultMode"] == 256


def write_kubeconfig(name, current, user=None):
    context = {"cluster": name, "user": name, "namespace": f"of-{name}"}
    tree = {
        "current-context": current,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:1/{name}"}}],
        "users": [{"name": name, "user": user or {"token": "t"}}],
    }
    Path(name).write_text(yaml.safe_dump(tree))


def test_the_first_kubeconfig_chooses_the_context_as_with_kubectl():
    for name, current in (("a", ""), ("b", "b"), ("c", "c")):
        write_kubeconfig(name, current)
    Path("empty").touch()
    settings, namespace = kubeconfig.load("absent:empty:a:b:c", None)
    assert (settings.host, namespace) == ("https://127.0.0.1:1/b", "of-b")
    assert kubeconfig.load("a:b:c", "c")[1] == "of-c"


@pytest.mark.parametrize(
    ("files", "code", "named"),
    [
        ("absent", "kubernetes.no_kubeconfig", "absent"),
        ("hello", "kubernetes.bad_kubeconfig", "hello"),
        ("a", "kubernetes.no_current_context", "Choices: a"),
        ("b", "kubernetes.credential_plugin_failed", "absent-plugin"),
    ],
)
def test_a_kubeconfig_that_cannot_be_used_says_why(files, code, named, monkeypatch):
    from kubernetes.config.exec_provider import ExecProvider

    monkeypatch.setattr(ExecProvider, "run", lambda *_: os.stat("absent-plugin"))  # no process
    Path("hello").write_text("hello")
    write_kubeconfig("a", "")
    write_kubeconfig("b", "b", {"exec": {"command": "absent-plugin", "apiVersion": "v1"}})
    with raises(code, named):
        kubeconfig.load(files, None)
