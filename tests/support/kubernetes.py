"""A real Kubernetes of one node. Trainway gets only the shipped Role there, and the tests all rights."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.paths import BIN, ROOT, SUPPORT
from tests.support.processes import wait_for

SCRIPT = SUPPORT / "kubernetes-cluster"
TOOLS = {"PATH": f"{BIN.parent}/kubernetes/bin:{os.environ['PATH']}:/usr/sbin"}


class Kubernetes:
    def __init__(self, folder, mounts):
        self.folder, self.volume, self.mounts = folder, folder / "volume", mounts

    def script(self, verb):
        subprocess.run([SCRIPT, verb, self.folder], check=True, env=os.environ | TOOLS)

    def kubectl(self, *words, stdin=None):
        own = [f"--kubeconfig={self.folder}/kubeconfig", f"--cache-dir={self.folder}/state/kubectl"]
        done = subprocess.run(
            ["kubectl", *own, *map(str, words)],
            input=stdin,
            capture_output=True,
            text=True,
            env=os.environ | TOOLS,
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def items(self, kinds, selector="app.kubernetes.io/managed-by=trainway"):
        return json.loads(self.kubectl("get", kinds, "-l", selector, "-o", "json"))["items"]

    def leftovers(self):
        return [
            f"{one['kind']}/{one['metadata']['name']}" for one in self.items("jobs,pods,services")
        ]

    def training_pod(self, index):
        def running():
            pods = self.items(
                "pods", f"trainway/job=train,batch.kubernetes.io/job-completion-index={index}"
            )
            return [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]

        return wait_for(running)[0]

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/default/pods/{pod}/eviction"
        self.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    @contextmanager
    def applied(self, *objects):
        text = yaml.safe_dump_all(objects)
        self.kubectl("apply", "-f", "-", stdin=text)
        try:
            yield
        finally:
            self.kubectl("delete", "--ignore-not-found", "-f", "-", stdin=text)

    @contextmanager
    def local_queue(self, name):
        """Serve Kueue's LocalQueues, in its API v1beta2 alone, and have one. No controller runs."""
        group, schema = "kueue.x-k8s.io", {"openAPIV3Schema": {"type": "object"}}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": f"localqueues.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved"},
            },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": "localqueues", "kind": "LocalQueue"},
                "versions": [
                    {"name": "v1beta2", "served": True, "storage": True, "schema": schema}
                ],
            },
        }
        queue = {"apiVersion": f"{group}/v1beta2", "kind": "LocalQueue", "metadata": {"name": name}}
        with self.applied(definition):
            self.kubectl("wait", f"crd/localqueues.{group}", "--for=condition=Established")
            with self.applied(queue):
                yield name

    def sign_in(self, account, file):
        """Write a kubeconfig for a new service account, which has no rights until it is given some."""
        self.kubectl("create", "serviceaccount", account)
        token = self.kubectl("create", "token", account, "--duration=24h").strip()
        config = yaml.safe_load((self.folder / "kubeconfig").read_text())
        config["users"][0]["user"] = {"token": token}
        file.write_text(yaml.safe_dump(config))
        return str(file)

    def grant_role(self, account):
        subject = f"--serviceaccount=default:{account}"
        self.kubectl("create", "rolebinding", account, "--role=trainway", subject)

    def profile(self, container=None, **pod):
        """The image is nearly empty, and borrows this machine's Python."""
        names = {f"host-{number}": path for number, path in enumerate(self.mounts)}
        volumes = [{"name": name, "hostPath": {"path": path}} for name, path in names.items()]
        mounts = [
            {"name": name, "mountPath": path, "readOnly": path != self.mounts[-1]}
            for name, path in names.items()
        ]
        own = {"name": "trainway", "volumeMounts": mounts, **(container or {})}
        return {
            "kind": "kubernetes",
            "context": "test",
            "claim": "shared",
            "image": "localhost/host:1",
            "python": sys.executable,
            "pod": {"volumes": volumes, "containers": [own], **pod},
        }


@contextmanager
def started(folder, scratch):
    """Pods see `scratch` too, through which tests slow them down and watch them."""
    if (
        not all(shutil.which(name, path=TOOLS["PATH"]) for name in ("kubelet", "containerd"))
        or os.geteuid()
    ):
        pytest.skip("needs Kubernetes' programs, as .ci/run installs them, and root")
    python = dict.fromkeys(["/usr", sys.prefix, sys.base_prefix, str(Path(sys.prefix).resolve())])
    cluster = Kubernetes(folder, [*python, str(scratch)])
    cluster.script("up")
    try:
        cluster.kubectl("apply", "-f", ROOT / "deployments/kubernetes/role.yaml")
        cluster.kubeconfig = cluster.sign_in("member", folder / "member")
        cluster.grant_role("member")
        yield cluster
    finally:
        cluster.script("down")
