"""Running a command on several ranks, here and now, without a spec."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.files import write_atomically
from trainway.runtime.job import Job, Topology
from trainway.runtime.launch import launchers
from trainway.runtime.placement import expand_counts
from trainway.runtime.protocol import CURRENT
from trainway.runtime.records import Outcome
from trainway.runtime.reservations.gpus import visibility_variable
from trainway.runtime.runner import Runner
from trainway.spec.model import Compute
from trainway.targets import launcher_settings
from trainway.targets.local import LOOPBACK_ONLY, callers, this_machine
from trainway.targets.shell import job_variables
from trainway.targets.topology import Node


@dataclass(frozen=True)
class Allocation:
    """The nodes that a scheduler has given this shell, and the launcher that reaches them."""

    launcher: str
    nodes: int = 1
    hosts: tuple[str, ...] = ()
    per_node: int | None = None  # the ranks that the scheduler was asked for
    cores: int | None = None


def allocation(env: Mapping[str, str] = os.environ) -> Allocation:
    """Read the Slurm or PBS allocation that this process runs in. Outside any, it is this machine."""
    # Inside srun, this is one task among others; unless that is only the shell of `srun --pty`.
    if "SLURM_JOB_ID" in env and ("SLURM_STEP_NUM_TASKS" not in env or "SLURM_PTY_PORT" in env):
        nodes, tasks = int(env.get("SLURM_JOB_NUM_NODES", 1)), int(env.get("SLURM_NTASKS", 0))
        cores = min(expand_counts(env.get("SLURM_JOB_CPUS_PER_NODE", "1")))
        return Allocation("srun", nodes, (), tasks // nodes if tasks > nodes else None, cores)
    if "PBS_NODEFILE" in env:
        lines = Path(env["PBS_NODEFILE"]).read_text().split()  # a host for each MPI process
        hosts = tuple(dict.fromkeys(lines))
        per_node = len(lines) // len(hosts) if len(lines) > len(hosts) else None
        return Allocation("mpiexec", len(hosts), hosts, per_node)
    return Allocation("torchrun")


def arrange(place: Allocation, node: Node, processes: int | None, per_node: int | None) -> Topology:
    """Choose the nodes, ranks and threads, from `-n`, `--ppn` and what the allocation has."""
    if processes and not per_node:
        per_node = processes // min(processes, place.nodes)
    per_node = per_node or node.devices or place.per_node or 1
    nodes = processes // per_node if processes else place.nodes
    if nodes > place.nodes or nodes * per_node != (processes or nodes * per_node):
        have = f"{place.nodes} nodes" if place.nodes > 1 else "one machine"
        raise BadInput(
            f"{processes} processes cannot be spread as {per_node} a node over {have}.",
            "Make -n a multiple of --ppn, and at most that many for each node.",
            code="launch.uneven_processes",
        )
    if 0 < node.devices < per_node:
        raise BadInput(
            f"{per_node} processes a node need more than its {node.devices} {node.device} devices.",
            "Start fewer, or set TORCH_DEVICE=cpu.",
            code="target.too_few_devices",
        )
    return Topology(nodes, per_node, max(1, (place.cores or node.cores) // per_node), node.device)


def plan(
    command: Sequence[str], processes: int | None, per_node: int | None, launcher: str | None
) -> Job:
    """Build the job that runs a command on this machine or in the current allocation."""
    place = allocation()
    wanted = os.environ.get("TORCH_DEVICE", "auto").partition(":")[0]
    topology = arrange(place, this_machine(wanted).require_usable(), processes, per_node)
    launcher = launcher or (
        "mpiexec"
        if os.environ.get("TORCH_BACKEND") == "mpi" and place.launcher == "torchrun"
        else place.launcher
    )
    if topology.nodes > 1 and launcher not in ("srun", "mpiexec"):
        raise BadInput(
            f"{launcher} cannot reach other nodes from here.",
            f"Use {place.launcher}.",
            code="launch.single_node_launcher",
        )
    settings = launcher_settings.for_job(Compute.model_construct(launcher=launcher))
    if place.hosts:
        lines = (
            f"{host}\n" * topology.processes_per_node for host in place.hosts[: topology.nodes]
        )
        settings["files"][launchers.HOST_FILE] = "".join(lines)
    if launcher == "srun" and "SLURM_PTY_PORT" in os.environ:
        settings["launcher_args"].append("--overlap")
    if place.launcher == "torchrun":  # No scheduler has given it anything.
        settings["options"]["reservation"] = {
            "name": "launch",
            "priority": 0,
            "reserves_cores": False,
            "takes_fewer_gpus": not (processes or per_node),
            "takes_all_visible": False,
            # Whoever names GPUs for a command in the foreground has chosen them.
            "shares_gpus": (visibility_variable(topology.device) or "") in os.environ,
            "callers": callers(),
            "hands_over": False,
        }
    env = LOOPBACK_ONLY if topology.nodes == 1 else {}
    program = [sys.executable, *command] if command[0].endswith(".py") else list(command)
    return Job(
        "launch",
        "launch",
        "",
        sys.executable,
        "",
        program,
        topology,
        env=env,
        cwd=os.getcwd(),
        attached=True,
        python_path=[str(Path(__file__).parents[2] / CURRENT.site)],
        **settings,
    )


def launch(job: Job) -> Outcome:
    """Run the job in the foreground, and return its outcome. This process becomes its runner."""
    # The ranks read their job from this folder, so with several nodes it must be a shared one.
    parent = job.cwd if job.topology.nodes > 1 or job.launcher == "srun" else None
    variables = {name: os.environ.get(name, value) for name, value in job_variables(job).items()}
    # With Trainway's venv not activated, its `python` and `mpiexec` should still be found; but
    # not before those of an environment or a module that is.
    folders, binaries = os.environ.get("PATH", "").split(os.pathsep), os.path.dirname(job.python)
    prefix = Path(shutil.which("python") or "/usr/bin/python").parents[1]
    active = os.environ.get("LOADEDMODULES") or any(
        (prefix / n).exists() for n in ("pyvenv.cfg", "conda-meta")
    )
    folders = [*folders, binaries] if active or binaries in folders else [binaries, *folders]
    os.environ.update(variables, PATH=os.pathsep.join(folders))
    with tempfile.TemporaryDirectory(prefix=".trainway-launch-", dir=parent) as folder:
        # Open MPI does not pass the environment on to other nodes.
        job = replace(job, folder=folder, program_env=variables | {"PATH": os.environ["PATH"]})
        for name, text in job.all_files().items():
            write_atomically(Path(folder, name), text, durable=False)
        return Runner(Path(folder)).run()
