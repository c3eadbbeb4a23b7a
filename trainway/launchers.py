"""Launchers: pure functions from a job to the command that starts its ranks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from trainway.runtime import brisk
from trainway.runtime.job import Job

# Every rank starts in this module, which reads the program from the job's file. So no launcher
# ever parses or expands the user's arguments.
RANK = ["-m", "trainway.runtime.rank"]
ACCELERATE_CONFIG = "accelerate.json"
HOST_FILE = "hosts"

# Open MPI 4 and 5 would otherwise pin each rank to one core, and refuse root, as in a container,
# or more ranks than cores. Other MPIs ignore these.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)  # defaults, which the job's own override


def torchrun(job: Job) -> Command:
    # Port 0 lets the system choose one, so two jobs on a machine never clash.
    backend = "etcd-v2" if job.options.get("rendezvous") == "etcd" else "c10d"
    options = [
        f"--nnodes={job.topology.nodes}",
        f"--nproc-per-node={job.topology.processes_per_node}",
        f"--rdzv-backend={backend}",
        f"--rdzv-endpoint={job.options.get('rendezvous_endpoint') or '127.0.0.1:0'}",
        f"--rdzv-id={job.run_id}-{job.name}-{job.attempt}",
        "--local-addr=127.0.0.1",
    ]
    return Command(
        [*brisk.command(job.python, "torch.distributed.run"), *options, *job.launcher_args, *RANK]
    )


def accelerate(job: Job) -> Command:
    options = [
        f"--config_file={ACCELERATE_CONFIG}",
        f"--num_machines={job.topology.nodes}",
        f"--num_processes={job.topology.ranks}",
        "--main_process_port=0",
    ]
    # On CPUs too, only this flag or a sharding configuration makes it start several processes.
    if job.topology.ranks > 1 and not job.options.get("accelerate_shards"):
        options.append("--multi_gpu")
    return Command(
        [
            *brisk.command(job.python, "accelerate.commands.launch"),
            *options,
            *job.launcher_args,
            *RANK,
        ]
    )


def mpiexec(job: Job) -> Command:
    # A host file with a line for each rank is the one placement that every mpiexec understands.
    hosts = ["-hostfile", HOST_FILE] if HOST_FILE in job.files else []
    options = ["-n", str(job.topology.ranks), *hosts]
    return Command(["mpiexec", *options, *job.launcher_args, job.python, *RANK], OPEN_MPI)


def srun(job: Job) -> Command:
    options = [
        f"--nodes={job.topology.nodes}",
        f"--ntasks={job.topology.ranks}",
        f"--ntasks-per-node={job.topology.processes_per_node}",
        f"--cpus-per-task={job.topology.threads}",  # since 22.05, srun does not inherit it
        "--kill-on-bad-exit=1",
        "--export=ALL",
    ]
    return Command(["srun", *options, *job.launcher_args, job.python, *RANK])


def alone(job: Job) -> Command:
    """One process, in an environment that may have no torch."""
    return Command([job.python, *RANK])


LAUNCHERS: dict[str, Callable[[Job], Command]] = {
    "torchrun": torchrun,
    "accelerate": accelerate,
    "mpiexec": mpiexec,
    "srun": srun,
    "none": alone,
}


def command_for(job: Job) -> Command:
    return LAUNCHERS[job.launcher](job)
