"""What a job asks its scheduler for: its GPUs' share of a node, or the spec's memory and queue."""

import re
from dataclasses import replace
from fractions import Fraction

import pytest
import yaml

from tests.support import clusters
from tests.support.errors import raises
from tests.support.targets import target_from
from trainway.pipeline.preview import preview
from trainway.pipeline.validation import load_spec
from trainway.runs.jobs import one_process_per_node
from trainway.runtime.job import Job, Topology
from trainway.spec import migrations
from trainway.spec.model import Compute
from trainway.targets.kinds import load_profile
from trainway.targets.kubernetes import checks, manifests, quantities

NODE = {"gpus_per_node": 8, "cpus_per_node": 64, "memory": "512G"}
SLURM = {"kind": "slurm", "storage": "/s", "partition": "gpu", **NODE}
PBS = {"kind": "pbs", "storage": "/s", "queue": "gpu", **NODE}
KUBERNETES = {"kind": "kubernetes", "claim": "c", "queue": "gpu", **NODE}
JOB = Job("r", "train", "/s/runs/r/train", "python3", "/s/code", [], Topology(1, 2, 8, "cuda"))


def files(home, profile, compute, batch=512):
    overrides = [f"compute={{{compute}}}", f"train.batch_size={batch}"]
    return preview(home, "digits", clusters.profile(**profile), overrides).files


def size_in(script):
    """The GPUs, the CPUs and the gigabytes that a Slurm script asks for."""
    asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", script, re.M))
    cpus = int(asked["ntasks-per-node"]) * int(asked["cpus-per-task"])
    gigabytes = int(asked["mem"][:-1]) / 1024 if "mem" in asked else None
    return int(asked.get("gres", "gpu:0")[4:]), cpus, gigabytes


@pytest.mark.parametrize(
    ("keys", "compute", "size"),
    [
        ({}, "", (8, 64, 512)),
        ({}, "processes_per_node: 1", (1, 8, 64)),
        ({}, "processes_per_node: 3, launcher: srun", (3, 24, 192)),
        ({}, "processes_per_node: 1, threads: 16", (1, 16, 64)),
        ({}, "processes_per_node: 1, memory: 600G", (1, 8, 600)),
        ({}, "device: cpu", (0, 64, 512)),
        ({}, "device: cpu, processes_per_node: 1, threads: 16", (0, 16, 128)),
        ({}, "device: cpu, processes_per_node: 1, threads: 1", (0, 1, 64)),
        ({"processes_per_node": 2}, "", (2, 16, 128)),
        ({"cpus_per_node": 60}, "processes_per_node: 2", (2, 14, 128)),
        ({"cpus_per_node": 4}, "processes_per_node: 1", (1, 1, 64)),
        ({"exclusive": True}, "processes_per_node: 1", (1, 64, 512)),
        ({"directives": "--exclusive"}, "processes_per_node: 1", (1, 64, 512)),
        ({"directives": "--exclusive=user"}, "processes_per_node: 1", (1, 8, 64)),
        ({"gpus_per_node": 0}, "processes_per_node: 1, threads: 2", (0, 2, 512)),
        ({"memory": None}, "processes_per_node: 1", (1, 8, None)),
    ],
)
def test_a_slurm_job_asks_for_its_share(home, keys, compute, size):
    assert size_in(files(home, SLURM | keys, compute)["job.sh"]) == size


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({}, (2, 16, 128)),
        ({"cpus_per_node": None}, (2, 4, 128)),
        ({"exclusive": True}, (2, 64, 512)),
    ],
)
def test_a_batch_that_feeds_few_gpus_gets_their_share(home, keys, size):
    assert size_in(files(home, SLURM | keys, "", batch=32)["job.sh"]) == size


def test_one_process_with_several_gpus_has_the_share_of_them_all(home):
    scheduler = target_from(home, clusters.profile(**SLURM)).scheduler
    assert size_in(scheduler.render(one_process_per_node(JOB))["job.sh"]) == (2, 16, 128)


def test_a_pbs_job_asks_for_its_share_in_the_specs_queue(home):
    script = files(home, PBS | {"directives": "-q other"}, "processes_per_node: 1, queue: long")[
        "job.sh"
    ]
    assert "#PBS -l select=1:ncpus=8:mpiprocs=1:ngpus=1:mem=65536mb\n" in script
    assert re.findall(r"#PBS -q (.*)", script) == ["long"]


def test_the_specs_memory_and_queue_replace_the_profiles_directives(home):
    lines = ["-p other --nice=5", "--mem-per-cpu 4G", "--mem-bind=local", "--partition=third"]
    profile = SLURM | {"memory": None, "directives": lines}
    script = files(home, profile, "memory: 1G, processes_per_node: 1, queue: long")["job.sh"]
    assert re.findall(r"^#SBATCH (--?(?:p|mem|nice).*)", script, re.M) == [
        "--partition=long",
        "--mem=1024M",
        "--nice=5",
        "--mem-bind=local",
    ]
    assert [line for line in lines if line not in files(home, profile, "")["job.sh"]] == []


def test_a_memory_that_the_ranks_cannot_start_in_is_refused(home):
    with raises("spec.invalid", "8 processes cannot fit in 1.0 GiB"):
        files(home, SLURM, "memory: 1G")


@pytest.mark.parametrize(
    ("keys", "memory", "megabytes"),
    [({}, "400G", 65536), ({}, "16G", 16384), ({}, "1G", 4096), ({"memory": None}, "400G", None)],
)
def test_a_short_job_does_not_wait_for_the_trainings_memory(home, keys, memory, megabytes):
    profile = load_profile(clusters.profile(**SLURM | keys), home)
    options = profile.short_job_options(Compute(memory=memory, queue="long"))
    assert (options["queue"], options.get("megabytes")) == ("long", megabytes)


def test_jobs_that_differ_in_memory_are_no_array(home):
    target = target_from(home, clusters.profile(**SLURM))
    with raises("cluster.mixed_array"):
        target.arrays.submit_array("/s/a/b", [JOB, replace(JOB, options={"megabytes": 1})], 2)


def pod_in(rendered):
    job, _ = yaml.safe_load_all(rendered["job.yaml"])
    resources = job["spec"]["template"]["spec"]["containers"][0]["resources"]
    return job["metadata"]["labels"][manifests.QUEUE_LABEL], resources


@pytest.mark.parametrize(
    ("compute", "queue", "memory"),
    [("", "gpu", "65536Mi"), ("queue: long, memory: 2G", "long", "2048Mi")],
)
def test_a_pod_asks_for_its_share(home, compute, queue, memory):
    amounts = {"cpu": "8", "memory": memory, "nvidia.com/gpu": "1"}
    rendered = files(home, KUBERNETES, compute, batch=16)
    assert pod_in(rendered) == (queue, {"requests": amounts, "limits": amounts})


def test_a_fragments_resources_are_shared_out_too(home):
    limits = {"cpu": 32, "memory": "128Gi", "nvidia.com/gpu": 4, "ephemeral-storage": "9Gi"}
    resources = {"limits": limits, "requests": {"cpu": "16", "memory": "64Gi"}}
    pod = {"containers": [{"name": "trainway", "resources": resources}]}
    profile = {"kind": "kubernetes", "claim": "c", "queue": "gpu", "pod": pod}
    rest = {"nvidia.com/gpu": "1", "ephemeral-storage": "9Gi"}
    assert pod_in(files(home, profile, "processes_per_node: 1"))[1] == {
        "requests": {"cpu": "4000m", "memory": "16384Mi", **rest},
        "limits": {"cpu": "8000m", "memory": "32768Mi", **rest},
    }
    _, own = pod_in(files(home, profile, "memory: 8G"))
    assert (own["requests"]["memory"], own["limits"]["memory"]) == ("8192Mi", "8192Mi")


def test_a_queue_that_kubernetes_could_not_name_is_refused(home):
    with raises("spec.invalid", "compute.queue", "lower-case"):
        files(home, KUBERNETES, "queue: GPU_long")


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("1500m", Fraction(3, 2)),
        (2, 2),
        ("1Ki", 1024),
        ("1.5G", 15 * 10**8),
        ("1e3", 1000),
        ("1GB", None),
    ],
)
def test_kubernetes_quantities(text, amount):
    assert quantities.parse(text) == amount


def test_only_a_cluster_that_cannot_grow_refuses_a_memory():
    class OneNode:
        def __init__(self, **spec):
            self.node = {"spec": spec, "status": {"allocatable": {"memory": "8388608Ki"}}}

        def items(self, kind):
            return [self.node]

    checks.check_memory(OneNode(), "8G")
    checks.check_memory(OneNode(providerID="gce://project/zone/node"), "9G")
    with raises("target.too_little_memory", "9G", "8192M"):
        checks.check_memory(OneNode(), "9G")


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_runs_job_is_not_told_its_memory_and_queue(version):
    def given(*overrides):
        spec = load_spec("digits", overrides).model_dump(mode="json")
        return migrations.spec_for_job(spec, version)

    assert given("compute.memory=8G", "compute.queue=long") == given()
    assert not {"compute.memory", "compute.queue"} & set(migrations.settings_unknown_to(version))
