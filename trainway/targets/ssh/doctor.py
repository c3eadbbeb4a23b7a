"""Proving a profile's hosts with a small job on two of them."""

from collections.abc import Callable
from dataclasses import replace

from trainway.core.formatting import counted
from trainway.core.progress import silent
from trainway.environments.definition import define
from trainway.runtime.job import Topology
from trainway.runtime.reservations.survey import Survey
from trainway.spec import model
from trainway.spec.model import Compute
from trainway.targets.checks import Checks, Finding, in_turn
from trainway.targets.remote import trial_job
from trainway.targets.ssh.environments import SshEnvironments
from trainway.targets.ssh.scheduler import SshScheduler
from trainway.targets.topology import Node

REMEDY = (
    "The hosts must reach each other on any TCP port. To choose the network, set GLOO_SOCKET_IFNAME "
    "and NCCL_SOCKET_IFNAME in the profile's env."
)


def host_checks(
    jobs: SshScheduler, environments: SshEnvironments, describe: Callable[[Compute, str], Node]
) -> Checks:
    """Build the checks of the logins, the storage, the environment and an all-reduce."""
    files, profile = jobs.storage, jobs.profile
    definition = define(model.Environment(), ["torch", "numpy"], files.home)
    compute = Compute(nodes=min(2, len(profile.hosts)))

    def logins() -> Finding:
        for host in files.hosts:
            host.call("exists", "/")
        return Finding(f"logged in to {', '.join(host.name for host in files.hosts)}")

    def storage() -> Finding:
        sizes = "; ".join(_size_of(host.name, found) for host, found in files.live_hosts().items())
        shared = " and is shared" if files.hosts[1:] else ""
        return Finding(f"{profile.storage} takes files{shared}. {sizes}")

    def environment() -> Finding:
        built = environments.build(definition, compute, silent)
        torch = next(pin for pin in built.packages if pin.startswith("torch=="))
        return Finding(f"{built.python} has {torch}")

    def all_reduce() -> Finding:
        python, _ = environments.locate(definition)
        node, ranks = describe(compute, python).require_usable(), 2 // compute.nodes
        # The job reserves nothing, so it uses GPUs only where nobody else does.
        is_idle = not any(found.busy_gpus for found in files.live_hosts().values())
        device = node.device if is_idle and node.devices >= ranks else "cpu"
        shape = Topology(compute.nodes, ranks, 1, device)
        job = trial_job.all_reduce_job(files, python, shape, compute)
        return trial_job.run_all_reduce(jobs, files, replace(job, env=profile.env), REMEDY)

    return in_turn(logins, storage, environment, all_reduce)


def _size_of(name: str, found: Survey) -> str:
    return f"{name} has {counted(len(found.gpu_ids), 'GPU')} and {counted(found.cores, 'core')}"
