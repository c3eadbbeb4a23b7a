"""`mnist` on two pods through an eviction, and the time to the first step beside a bare Indexed Job.

    python -m benchmarks.kubernetes FOLDER_WITH_MNIST

It starts the tests' own cluster, so it needs root and what `.ci/run` installs.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support import clusters, kubernetes
from tests.support.processes import wait_for
from tests.support.runs import driven_beside
from trainway.core.home import Home
from trainway.pipeline.start import open_run
from trainway.runs.run import Run
from trainway.runtime import checkpoint_files

REPEATS = 3
BARE = """
import os, time, torch
from torch import nn
torch.distributed.init_process_group("gloo")
layers = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 26 * 26, 10)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())
nn.functional.cross_entropy(model(torch.rand(64, 1, 28, 28)), torch.randint(10, [64])).backward()
optimizer.step()
if os.environ["RANK"] == "0":
    print(time.time(), file=open(os.environ["STEPPED"], "w"), flush=True)
torch.distributed.destroy_process_group()
"""


def bare_seconds(cluster: kubernetes.Kubernetes, scratch: Path, name: str) -> float:
    (script := scratch / "bare.py").write_text(BARE)
    stepped = scratch / f"{name}.stepped"
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    launch += ["--node-rank=$(NODE)", f"--master-addr={name}-0.{name}", str(script)]
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    variables = [
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": index}}},
        {"name": "STEPPED", "value": str(stepped)},
        {"name": "OMP_NUM_THREADS", "value": "1"},
    ]
    container = {"image": "localhost/host:1", "command": launch, "env": variables}
    container["resources"] = {"limits": {"cpu": 1}}
    pod = cluster.profile(container, restartPolicy="Never", subdomain=name)["pod"]
    spec = {
        "completionMode": "Indexed",
        "completions": 2,
        "parallelism": 2,
        "template": {"spec": pod},
    }
    headless = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"job-name": name},
    }
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": headless}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
    with cluster.applied(service, job):
        submitted = time.time()
        seconds = float(wait_for(lambda: stepped.exists() and stepped.read_text())) - submitted
        cluster.kubectl("wait", f"job/{name}", "--for=condition=Complete")
    return seconds


def mnist(
    cluster: kubernetes.Kubernetes, home: Home, source: str, evict: bool
) -> tuple[Run, float]:
    """The run, and its seconds from submission to the first step."""
    overrides = [f"data.source={source}", "compute.nodes=2"]
    overrides += ["train.checkpoint_steps=200"] if evict else ["train.max_steps=1", "gate.min=null"]
    run = open_run(home, "mnist", clusters.profile(**cluster.profile()), overrides)
    ending, folder = driven_beside(run), cluster.volume / f"trainway/runs/{run.id}/train"
    if evict:
        wait_for(lambda: checkpoint_files.step_reached(folder) >= 400, 900)
        cluster.evict(cluster.training_pod(1))
    ending.result()
    files = sorted(folder.glob("attempts/0001/events-*"))
    events = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    first = next(event for event in events if event["kind"] == "metrics")
    return run, first["time"] - json.loads((folder / "job.json").read_text())["submitted"]


def main(source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(scratch := Path(folder))
        with kubernetes.started(scratch / "k", scratch) as cluster:
            os.environ["KUBECONFIG"] = cluster.kubeconfig
            home = Home.open(scratch / "home")
            record = mnist(cluster, home, source, evict=True)[0].read()
            attempts = [(one.state, one.resumed_from_step) for one in record.attempts]
            print(f"Accuracy {record.metrics['accuracy']:.2%}, in the attempts {attempts}.")
            own, bare = [], []
            for number in range(REPEATS):
                bare.append(bare_seconds(cluster, scratch, f"bare{number}"))
                own.append(mnist(cluster, home, source, evict=False)[1])
    for name, seconds in (("Trainway", own), ("A bare Job", bare)):
        print(f"{name}: {statistics.median(seconds):.1f} s ({min(seconds):.1f}-{max(seconds):.1f})")
    print(f"Ratio: {statistics.median(own) / statistics.median(bare):.2f}")


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
