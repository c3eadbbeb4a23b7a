"""The targets under test. An entry of `TARGETS` puts a target through `tests/contract`.

Only this module builds a target.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.processes import wait_for
from trainway.environments import snapshots
from trainway.environments.definition import Definition
from trainway.pipeline.preview import preview
from trainway.runtime.job import Job, Topology
from trainway.spec.model import Compute
from trainway.targets.kinds import load_profile, open_target


@dataclass(frozen=True)
class TargetCase:
    settings: Callable  # of its profile, given pytest's `request` and a folder for storage
    system: bool = False  # it needs more than .venv
    nodes: int = 2
    job_id: str = ".+"  # a pattern
    runs_in_image: bool = False
    not_killed: tuple[str, ...] = ()  # recipes that are left out of the matrix of kills


def local(request, storage):
    return {"kind": "local", "storage": storage}


def pbs(request, storage):
    request.getfixturevalue("pbs")
    return {"kind": "pbs", "storage": storage, "queue": "workq"}


def slurm(request, storage):
    request.getfixturevalue("on_slurm")
    return {"kind": "slurm", "storage": storage}


def ssh(request, storage):
    return {"kind": "slurm", "storage": storage, "ssh": request.getfixturevalue("login")[0]}


def hosts(request, storage):
    return request.getfixturevalue("boxes").profile(storage)


def azureml(request, storage):
    return request.getfixturevalue("azure").profile


def kubernetes(request, storage):
    folder = f"{storage.parent.name}/{storage.name}"
    return request.getfixturevalue("k8s").profile() | {"storage": folder}


TARGETS = {
    "local": TargetCase(local, nodes=1),
    "pbs": TargetCase(pbs, job_id=r"\d+\.pbs1"),
    "slurm": TargetCase(slurm, system=True, job_id=r"\d+"),
    # Its jobs are Slurm's, so one recipe's kill is enough.
    "ssh": TargetCase(ssh, system=True, job_id=r"\d+", not_killed=("image", "language", "tabular")),
    "hosts": TargetCase(hosts, system=True, job_id=r"box\d\+box\d/\w{8}"),
    "azureml": TargetCase(azureml, system=True, runs_in_image=True, not_killed=("tabular",)),
    "kubernetes": TargetCase(kubernetes, system=True, job_id=r"tw-[\w-]+/\w{8}"),
}
EACH_TARGET = [
    pytest.param(name, marks=pytest.mark.system if case.system else ())
    for name, case in TARGETS.items()
]


def profile_for(name, request, storage, **more):
    """Start what an entry of `TARGETS` needs, and return the file of its profile."""
    return clusters.profile(**TARGETS[name].settings(request, storage) | more)


def two_ranks_on(name):
    """Overrides for two ranks, on two nodes where the target has them."""
    nodes = TARGETS[name].nodes
    return [f"compute.nodes={nodes}", f"compute.processes_per_node={2 // nodes}"]


def target_from(home, profile):
    return open_target(load_profile(profile, home), home)


def image_on(target):
    """Provision a target whose jobs run in an image, and return the default image."""
    target.provision(Compute(), Topology())
    return target.environments.build(Definition(""), Compute(), None).image


def rendered(home, target, *overrides):
    plan = preview(
        home, "digits", str(target), ["compute={nodes: 2}", "train.batch_size=512", *overrides]
    )
    library = Path(json.loads(plan.files["job.json"])["library"]).name
    text = plan.files["job.sh"].replace(library, "LIBRARY")
    python = plan.to_dict()["environment"]["python"]
    return (
        text.replace(python.rpartition("/bin/")[0], "/ENVIRONMENT")
        if "environments" in python
        else text
    )


def job_on(target, home, program, *words, image=None):
    library = target.storage.put(snapshots.take_snapshot(home, snapshots.library_files()))
    python = target.environments.locate(Definition(""))[0]
    argv = [python, "-c", program, *words]
    folder = target.storage.path("runs/a/job")
    return Job(
        "a", "job", folder, python, library, argv, Topology(), "none", seconds=120, image=image
    )


def ended(target, job, job_id):
    wait_for(lambda: target.scheduler.status(job.folder, job_id, True).state.is_final)
    return target.scheduler.status(job.folder, job_id).state
