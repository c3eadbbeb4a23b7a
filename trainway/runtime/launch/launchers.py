"""Launchers: pure functions from a job to the command that starts its ranks.

Every rank starts in `trainway.runtime.rank`, which reads the program from the job's file. So no
launcher ever parses or expands the user's arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from trainway.runtime.job import Job, Topology

ACCELERATE_CONFIG = "accelerate.json"
HOST_FILE = "hosts"

# Open MPI 4 and 5 would otherwise pin each rank to one core, and refuse root, as in a container,
# or more ranks than cores. Cray's PALS would pin them too. Other MPIs ignore these.
MPI_DEFAULTS = {
    "PALS_CPU_BIND": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


@dataclass(frozen=True)
class Command:
    """A launcher's command line and environment variables."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)  # defaults, which the job's own override


def tasks_per_node(launcher: str, topology: Topology) -> int:
    """Count the scheduler's tasks on a node: one for each rank, or else one launcher."""
    return topology.processes_per_node if launcher in ("srun", "mpiexec", "none") else 1


def _spread(job: Job, argv: list[str]) -> list[str]:
    """Build the command that runs `argv` as each task of the allocation."""
    shape = job.topology
    tasks = tasks_per_node(job.launcher, shape)
    user_args = job.launcher_args if job.launcher in ("srun", "mpiexec") else []
    task = [*job.options.get("task_prefix", []), *argv]
    if job.has_agents:
        return task
    if job.scheduler == "slurm" or job.launcher == "srun":
        options = [
            f"--nodes={shape.nodes}",
            f"--ntasks={shape.nodes * tasks}",
            f"--ntasks-per-node={tasks}",
            # Since 22.05, srun does not inherit it.
            f"--cpus-per-task={shape.processes_per_node * shape.threads // tasks}",
            "--kill-on-bad-exit=1",
            "--export=ALL",
        ]
        if names := job.options.get("node_names"):
            # A step that has lost a node never completes, and Slurm counts its CPUs as busy.
            options += [f"--nodelist={','.join(names)}", "--overlap"]
        return ["srun", *options, *job.options.get("srun_args", []), *user_args, *task]
    if job.launcher != "mpiexec" and shape.nodes == 1:
        return task
    # A host file with a line for each task is the one placement that every mpiexec understands.
    hosts = ["-hostfile", HOST_FILE] if job.scheduler or HOST_FILE in job.files else []
    return ["mpiexec", "-n", str(shape.nodes * tasks), *hosts, *user_args, *task]


def _rendezvous_address(job: Job) -> tuple[str, str]:
    """Return the host and the port of the rendezvous.

    With port 0 the system chooses. Several nodes must all be told one, which the runner finds.
    """
    if job.topology.nodes == 1:
        return "127.0.0.1", "0"
    port = job.options.get("port", "FREE_PORT")
    return job.options.get("host", "$TRAINWAY_FIRST_HOST"), str(port)


def _for_each_node(job: Job, program: list[str]) -> tuple[list[str], str]:
    """Return a launcher's command and its node's rank, which is filled in on the node if need be."""
    if job.has_agents:
        return program, str(job.options.get("node", 0))
    return [job.python, "-m", job.programs.node_rank, *program], "{node}"


def torchrun(job: Job) -> Command:
    backend = "etcd-v2" if job.options.get("rendezvous") == "etcd" else "c10d"
    endpoint = job.options.get("rendezvous_endpoint")
    program = job.programs.command(job.python, "torch.distributed.run")
    place = "--local-addr=127.0.0.1"
    if job.topology.nodes > 1:
        program, node = _for_each_node(job, program)
        if job.has_agents or not endpoint:
            # c10d finds its host, and names rank 0's, by the nodes' own names, which may be wrong.
            backend, place = "static", f"--node-rank={node}"
        else:
            place = "--local-addr={address}"
    options = [
        f"--nnodes={job.topology.nodes}",
        f"--nproc-per-node={job.topology.processes_per_node}",
        f"--rdzv-backend={backend}",
        f"--rdzv-endpoint={endpoint or ':'.join(_rendezvous_address(job))}",
        f"--rdzv-id={job.run_id}-{job.name}-{job.attempt}",
        place,
    ]
    return Command(
        _spread(job, [*program, *options, *job.launcher_args, "-m", job.programs.rank]),
        MPI_DEFAULTS,
    )


def accelerate(job: Job) -> Command:
    host, port = _rendezvous_address(job)
    program = job.programs.command(job.python, "accelerate.commands.launch")
    options = [
        f"--config_file={ACCELERATE_CONFIG}",
        f"--num_machines={job.topology.nodes}",
        f"--num_processes={job.topology.ranks}",
        f"--main_process_port={port}",
    ]
    if job.topology.nodes > 1:
        program, node = _for_each_node(job, program)
        # Under c10d another node could take the port, which the first one insists on finding free.
        options += [f"--main_process_ip={host}", f"--machine_rank={node}", "--same_network"]
        options += ["--rdzv_backend=static"]
    # On CPUs too, only this flag or a sharding configuration makes it start several processes.
    if job.topology.ranks > 1 and not job.options.get("accelerate_shards"):
        options.append("--multi_gpu")
    return Command(
        _spread(job, [*program, *options, *job.launcher_args, "-m", job.programs.rank]),
        MPI_DEFAULTS,
    )


def one_for_each_rank(job: Job) -> Command:
    """Build the command that starts one task for each rank.

    Under Slurm, srun is MPI's launcher too. With `none` it is one process, which needs no torch.
    """
    return Command(_spread(job, [job.python, "-m", job.programs.rank]), MPI_DEFAULTS)


def fork(job: Job) -> Command:
    """Build the command that the runner forks, on this machine, in place of torchrun."""
    module = job.programs.rank if job.topology.ranks == 1 else "trainway.runtime.launch.fork_ranks"
    return Command([job.python, "-m", module])


LAUNCHERS: dict[str, Callable[[Job], Command]] = {
    "torchrun": torchrun,
    "accelerate": accelerate,
    "mpiexec": one_for_each_rank,
    "srun": one_for_each_rank,
    "none": one_for_each_rank,
    "fork": fork,
}


def command_for(job: Job) -> Command:
    """Build the command that starts a job's ranks with its launcher."""
    return LAUNCHERS[job.launcher](job)
