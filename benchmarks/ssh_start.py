"""The time from `trainway train` to the first step on hosts over SSH, beside `ssh` with a bare torchrun.

python -m benchmarks.ssh_start [REPEATS]    It needs root, and what `tests/support/ssh_hosts.py` does.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.support.ssh_hosts import ADDRESSES, BOXES, SshHosts, two_hosts

BARE = Path(__file__).with_name("bare_start.py")


def with_trainway(hosts: SshHosts, nodes: int, scratch: Path) -> float:
    """Run the preset `digits` on two ranks, and return the seconds until its first step had ended."""
    profile = scratch / f"hosts-{nodes}.yaml"
    profile.write_text(json.dumps(hosts.profile(f"{scratch}/storage", BOXES[:nodes])))
    argv = [str(Path(sys.executable).with_name("trainway")), "train", "digits", "--json"]
    argv += ["--target", str(profile), "--set", f"compute.nodes={nodes}"]
    argv += ["--set", f"compute.processes_per_node={2 // nodes}", "--set", "compute.threads=1"]
    began, env = time.time(), os.environ | {"TRAINWAY_HOME": f"{scratch}/home"}
    run_id = json.loads(subprocess.run(argv, env=env, capture_output=True, check=True).stdout)[
        "run_id"
    ]
    events = scratch / f"storage/runs/{run_id}/train/attempts/0001/events-0001.jsonl"
    lines = map(json.loads, events.read_text().splitlines())
    return next(event["time"] for event in lines if event["kind"] == "metrics") - began


def by_hand(hosts: SshHosts, nodes: int) -> float:
    """Start torchrun on each host with ssh, and return the seconds until the first step had ended."""

    def start(node: int) -> str:
        argv = [
            "env",
            "GLOO_SOCKET_IFNAME=eth0",
            "OMP_NUM_THREADS=1",
            sys.executable,
            "-m",
            "torch.distributed.run",
        ]
        argv += [f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}", f"--node-rank={node}"]
        argv += [f"--master-addr={ADDRESSES[BOXES[0]]}", str(BARE)]
        return hosts.run(BOXES[node], shlex.join(argv)).stdout

    began = time.time()
    with ThreadPoolExecutor() as pool:
        return float(next(pool.map(start, range(nodes)))) - began


def main(repeats: int) -> None:
    seconds: dict[str, list[float]] = defaultdict(list)
    with two_hosts() as hosts, tempfile.TemporaryDirectory() as scratch:
        seconds["first run of all"].append(with_trainway(hosts, 1, Path(scratch)))
        for _ in range(repeats):
            for nodes in (1, 2):
                seconds[f"trainway, {nodes}"].append(with_trainway(hosts, nodes, Path(scratch)))
                seconds[f"by hand, {nodes}"].append(by_hand(hosts, nodes))
    for name, times in seconds.items():
        print(f"{name:20}{median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
