"""Hosts over SSH as a target."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home
from trainway.runtime.replies import AcceleratorReply
from trainway.runtime.reservations.survey import Survey
from trainway.spec.issues import ValidationIssue
from trainway.spec.model import Compute, Spec
from trainway.targets.base import Target, refuse_srun
from trainway.targets.checks import Checks
from trainway.targets.machine import node_of
from trainway.targets.profile import Profile
from trainway.targets.ssh.doctor import host_checks
from trainway.targets.ssh.environments import SshEnvironments
from trainway.targets.ssh.hosts import Host, HostDown, ask_each
from trainway.targets.ssh.scheduler import SshScheduler
from trainway.targets.ssh.settings import SshProfile
from trainway.targets.ssh.storage import SshStorage
from trainway.targets.topology import Node


class SshTarget(Target):
    """Machines without a scheduler, on which runs take turns as they do on this one."""

    settings = SshProfile
    knows_nodes_offline = False
    profile: SshProfile
    scheduler: SshScheduler
    storage: SshStorage
    environments: SshEnvironments

    def __init__(self, profile: SshProfile, home: Home, offline: bool = False) -> None:
        super().__init__(profile, home, offline)
        self.storage = self.login_node = SshStorage(profile, home, offline)
        self.scheduler = SshScheduler(self.storage)
        self.environments = SshEnvironments(self.storage)

    @property
    def takes_turns(self) -> bool:
        return True

    def survey_hosts(self) -> dict[str, Survey | TrainwayError]:
        names = [host.name for host in self.storage.hosts]
        return {
            host.name if names.count(host.name) == 1 else host.entry: found
            for host, found in self.storage.survey_hosts().items()
        }

    def moved_to(self, edited: Profile) -> Profile | None:
        if not isinstance(edited, SshProfile) or edited.storage != self.profile.storage:
            return None
        dropped = [host for host in self.storage.hosts if host.entry not in edited.hosts]
        answers = ask_each(dropped, lambda host: host.call("exists", "/"))
        if dropped and all(isinstance(answer, HostDown) for answer in answers.values()):
            return self.profile.model_copy(update={"hosts": edited.hosts})
        return None

    def describe_node(self, compute: Compute, python: str) -> Node:
        """Describe what each of the `compute.nodes` largest hosts has. A dry run takes the spec's word."""
        if compute.nodes > len(self.profile.hosts):
            raise BadInput(
                f"compute.nodes is {compute.nodes}, but the profile's hosts are {len(self.profile.hosts)}.",
                "For several ranks on one, set compute.processes_per_node.",
                code="target.too_few_nodes",
            )
        if self.offline:
            return self.profile.part_of(_node_as_asked(compute), compute)
        hosts = self.storage.live_hosts()
        if len(hosts) < compute.nodes:
            error = next(host.error for host in self.storage.hosts if host.error)
            raise BadInput(
                f"The run needs {compute.nodes} of the hosts, and only {len(hosts)} answer. {error.cause}",
                error.advice,
                code="ssh.too_few_hosts",
            )
        by_size = sorted(hosts, key=lambda host: (-len(hosts[host].gpu_ids), -hosts[host].cores))
        largest = [hosts[host] for host in by_size[: compute.nodes]]
        host = by_size[compute.nodes - 1]
        least = replace(
            hosts[host],
            cores=min(one.cores for one in largest),
            megabytes=sorted(one.megabytes for one in hosts.values())[-compute.nodes],
        )
        node = node_of(least, compute.device, lambda: self._ask_torch(host, least, python))
        return self.profile.part_of(replace(node, copies=len(hosts)), compute)

    def _ask_torch(self, host: Host, found: Survey, python: str) -> AcceleratorReply:
        """Ask a host's torch for its devices, or else go by NVML while the environment is not built."""
        if python == self.profile.python or python.startswith(self.storage.path("environments/")):
            return json.loads(self.storage.run_program(host, python, "training.programs.probe"))
        return {
            "device": "cuda" if found.gpu_ids else "cpu",
            "count": len(found.gpu_ids),
            "problem": "",
        }

    def validate(self, spec: Spec) -> Iterator[ValidationIssue]:
        compute = spec.compute
        yield from refuse_srun(spec)
        if compute.launcher == "mpiexec" and compute.nodes > 1:
            problem = "the hosts do not log in to each other. Use torchrun, or a Slurm target."
            yield ValidationIssue("compute.launcher", "mpiexec", problem)
        if compute.launcher == "none" and compute.processes_per_node != 1:
            yield ValidationIssue(
                "compute.launcher", "none", "here this needs compute.processes_per_node=1."
            )

    def doctor_checks(self) -> Checks:
        return host_checks(self.scheduler, self.environments, self.describe_node)


def _node_as_asked(compute: Compute) -> Node:
    ranks = 1 if compute.processes_per_node == "auto" else compute.processes_per_node
    cores = ranks * (1 if compute.threads == "auto" else compute.threads)
    if compute.device in ("auto", "cpu"):
        return Node(cores, 2**60)
    return Node(cores, 2**60, compute.device, ranks)
