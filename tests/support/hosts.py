"""A real Slurm whose login host and two nodes are separate hosts, and the faults that they can meet.

Each host is a network namespace. The storage stays reachable when a cable is pulled, which is the
worst case for a node that has been replaced. Its cache is FUSE's, and stands in for NFS.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.paths import SUPPORT

SCRIPT = SUPPORT / "slurm-cluster"
NODES = "node1", "node2"
# What a process's command line has, by its role.
MARKS = {
    "rank": "training.programs.",
    "launcher": "trainway.runtime.fast_start torch.distributed.run --",
    "runner": "trainway.runtime.runner",
}


class Hosts:
    def __init__(self, folder, debian_names, cache):
        self.folder, self.storage = folder, folder / "storage"
        self.env = os.environ | {
            "SLURM_CONF": str(folder / "etc/slurm.conf"),
            "SLURM_CLUSTER_HOSTS": "separate",
            "SLURM_CLUSTER_ACCOUNTING": "0",
            "SLURM_CLUSTER_NAMES": "debian" if debian_names else "",
            "SLURM_CLUSTER_CACHE": str(cache),
        }
        self._key = subprocess.check_output(["cksum"], input=f"{folder}\n", text=True).split()[0]

    def control(self, verb, *words):
        subprocess.run([SCRIPT, verb, self.folder, *words], env=self.env, check=True)

    def on_login(self, *argv):
        """The command line that runs `argv` on the login host."""
        return list(map(str, [SCRIPT, "login", self.folder, *argv]))

    def _in_network(self, host, command):
        argv = ["nsenter", f"--net=/run/netns/slurm-{self._key}-{host}", *command.split()]
        return subprocess.check_output(argv, env=self.env, text=True)

    def queue(self):
        """The name and the state of each unfinished job."""
        rows = self._in_network("login", "squeue -h -o %j,%T").split()
        return [tuple(row.split(",")) for row in rows]

    def resume_drained_nodes(self):
        """Undo Slurm's own race between a requeued job's start and its clean-up, as an administrator would."""
        rows = self._in_network("login", "sinfo -h -N -o %N,%E").splitlines()
        nodes = [row.partition(",")[0] for row in rows if "Duplicate jobid" in row]
        for node in nodes:
            self._in_network("login", f"scontrol update NodeName={node} State=resume")
        return nodes

    def process(self, node, role):
        """The oldest process in this role on a node, if there is one."""
        with suppress(OSError, psutil.Error):
            boot = psutil.Process(int((self.folder / f"run/{node}.pid").read_text().split()[0]))
            for process in sorted(boot.children(recursive=True), key=lambda one: one.pid):
                with suppress(psutil.Error):
                    if process.name() != "srun" and MARKS[role] in " ".join(process.cmdline()):
                        return process
        return None

    # Each fault returns the function that ends it, or None if it has found nothing to strike.

    def unplug(self, host):
        if host == "login":  # It is the nodes' switch too, and they still reach each other.
            return self._drop("login", "")
        self.control("unplug", host)
        return lambda: self.control("plug", host)

    def cut_power(self, node):
        self.control("stop-node", node)
        return lambda: self.control("start-node", node)

    def drop_packets(self, host):
        return self._drop(host, "-m statistic --mode random --probability 0.3")

    def _drop(self, host, which):
        self._in_network(host, f"iptables -A INPUT -i eth0 {which} -j DROP")
        return lambda: self._in_network(host, f"iptables -D INPUT -i eth0 {which} -j DROP")

    def delay_packets(self, node):
        """Hold each full packet back for 0.2 s, in a queue of up to 3 s. Not every kernel has netem."""
        shape = "tbf rate 60kbit burst 1600 latency 3s"
        self._in_network(node, f"tc qdisc replace dev eth0 root {shape}")
        return lambda: self._in_network(node, "tc qdisc replace dev eth0 root pfifo")

    def _signal(self, node, role, number):
        with suppress(psutil.Error):
            if process := self.process(node, role):
                process.send_signal(number)
                return lambda: None
        return None

    def kill_rank(self, node):
        return self._signal(node, "rank", signal.SIGKILL)

    def kill_launcher(self, node):
        return self._signal(node, "launcher", signal.SIGKILL)

    def freeze_runner(self, node):
        return self._signal(node, "runner", signal.SIGSTOP)


@contextmanager
def separate_hosts(debian_names=False, cache=0):
    """Yield a new cluster. `cache` is the seconds for which a host remembers that a file is absent."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if os.geteuid() or not all(
        shutil.which(n, path=path) for n in ("slurmd", "bindfs", "iptables")
    ):
        pytest.skip("needs Slurm's packages, bindfs, iptables and root")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for sockets
        hosts = Hosts(Path(folder).resolve(), debian_names, cache)
        hosts.env["PATH"] = path
        hosts.control("up")
        try:
            yield hosts
        finally:
            hosts.control("down")
