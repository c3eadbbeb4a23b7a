"""Rendering a job's batch script. Nothing here reaches the cluster."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from trainway.runtime.job import ELEMENT_VARIABLE, Job, JobOptions, Topology
from trainway.runtime.launch import launchers
from trainway.spec.fields import seconds_in
from trainway.targets.cluster.batch_system import BatchSystem, Request
from trainway.targets.cluster.settings import ClusterProfile
from trainway.targets.shell import caches_in, exports, setup_lines

STARTED_FILE = "started"  # the ids of an array's elements that have
CONTAINER_CACHES = {"pyxis": "ENROOT_CACHE_PATH", "apptainer": "APPTAINER_CACHEDIR"}
# Hugging Face keeps its token among its caches. A login alone moves no download into the home.
KEEP_CACHES = (
    'if [ -z "${XDG_CACHE_HOME:-}" ]; then',
    "    if [ -d ~/.cache/huggingface/hub ] || [ -d ~/.cache/huggingface/datasets ]; then",
    "        export HF_HOME=${HF_HOME:-~/.cache/huggingface}",
    '    elif [ -z "${HF_HOME:-}" ] && [ -e ~/.cache/huggingface/token ]; then',
    "        export HF_TOKEN_PATH=${HF_TOKEN_PATH:-~/.cache/huggingface/token}",
    "    fi",
    "    [ ! -d ~/.cache/torch/hub ] || export TORCH_HOME=${TORCH_HOME:-~/.cache/torch}",
    "fi",
)
# W&B's settings name the server that the user has logged in to.
KEEP_SETTINGS = (
    "[ ! -e ~/.config/wandb/settings ] || export WANDB_CONFIG_DIR=${WANDB_CONFIG_DIR:-~/.config/wandb}",
    "[ ! -d ~/.keras ] || export KERAS_HOME=${KERAS_HOME:-~/.keras}",
)
TOKEN_AS_VARIABLE = (
    "token=${HF_TOKEN_PATH:-${HF_HOME:-${XDG_CACHE_HOME:-~/.cache}/huggingface}/token}",
    "set +x  # or a tracing shell would print the token",
    '[ ! -r "$token" ] || export HF_TOKEN="${HF_TOKEN:-$(<"$token")}"',
)
# By scheduler, the directives that would overrule a job's own options, or conflict with them.
RIVAL_DIRECTIVES = {
    "slurm": {
        "queue": r"--partition[=\s]|-p",
        "megabytes": r"--mem(-per-cpu|-per-gpu)?[=\s]",
    },
    "pbs": {"queue": r"-q"},
}


def _directives_beside(profile: ClusterProfile, options: JobOptions) -> tuple[str, ...]:
    """Return the profile's directives, without those that a job's options replace."""
    lines = profile.directives
    for key, flag in RIVAL_DIRECTIVES[profile.kind].items():
        if key in options:
            lines = [re.sub(rf"(^|\s)({flag})\s*\S+", "", line).strip() for line in lines]
    return tuple(filter(None, lines))


def request_for(
    profile: ClusterProfile, options: JobOptions, name: str | None = None, **size: int | None
) -> Request:
    """Build a request of this `size`, with the profile's account and other options.

    The queue and the memory are those of a job's `options`, or else the profile's.
    """
    request = Request(
        name,
        gpu_type=profile.gpu_type,
        queue=options.get("queue") or profile.partition or profile.queue,
        account=profile.account,
        qos=profile.qos,
        constraint=profile.constraint,
        exclusive=profile.exclusive,
        extra=_directives_beside(profile, options),
        **size,  # type: ignore[arg-type]
    )
    share = profile.megabytes_for(request.gpus_per_node or 0, request.cpus_per_node)
    return replace(request, megabytes=options.get("megabytes", share))


def request_of(
    profile: ClusterProfile,
    shape: Topology,
    launcher: str,
    seconds: int | None,
    options: JobOptions,
) -> Request:
    """Build the request for a topology under a launcher."""
    tasks = launchers.tasks_per_node(launcher, shape)
    gpus = 0 if shape.device == "cpu" else shape.processes_per_node
    return request_for(
        profile,
        options,
        nodes=shape.nodes,
        tasks_per_node=tasks,
        cpus_per_task=shape.processes_per_node * shape.threads // tasks,
        gpus_per_node=options.get("gpus", gpus),  # one process may count them all
        seconds=seconds,
    )


def header(scheduler: BatchSystem, request: Request) -> list[str]:
    """Render the shebang and the directives."""
    return [
        "#!/bin/bash",
        *(f"{scheduler.prefix} {line}" for line in scheduler.directives(request)),
    ]


def set_up(profile: ClusterProfile) -> list[str]:
    """Render the lines that load the profile's modules and run its `setup`.

    They run without `set -u`, which sites' scripts seldom survive.
    """
    lines = ["set -eo pipefail"]
    if profile.modules or profile.module_purge:
        lines += [
            "# shellcheck source=/dev/null",
            "type module >/dev/null 2>&1 || { set +e; source /etc/profile; set -e; }",
        ]
    if profile.module_purge:
        lines.append("module purge")
    lines += [f"module load {shlex.join(name.split())}" for name in profile.modules]
    return lines + setup_lines(profile.setup)


def cache_lines(
    profile: ClusterProfile, chosen: Collection[str], in_container: bool = False
) -> list[str]:
    """Render the lines that put libraries' caches in the storage, and keep what the user has already.

    They look at the node's variables and files, so they come after all other exports. `chosen` names
    the variables that the spec or the profile sets, perhaps only where a rank starts.
    """
    root = f"{profile.storage}/cache/tools"
    caches = caches_in(root) | {"PYTHONDONTWRITEBYTECODE": "1"}
    if profile.container:
        caches[CONTAINER_CACHES[profile.container]] = f"{root}/containers"
    caches = {name: shlex.quote(value) for name, value in caches.items() if name not in chosen}
    if in_container:  # It does not see the folders that the node's variables name.
        return [*TOKEN_AS_VARIABLE, *(f"export {name}={value}" for name, value in caches.items())]
    lines = list(KEEP_SETTINGS)
    if "XDG_CACHE_HOME" not in chosen:
        lines += KEEP_CACHES
    return lines + [f"export {name}=${{{name}:-{value}}}" for name, value in caches.items()]


def shell_lines(profile: ClusterProfile, **more: str) -> list[str]:
    """Render the lines that set a shell up as the profile says, and export its variables and `more`."""
    variables = profile.env | more
    exported = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return [*set_up(profile), *exported, *cache_lines(profile, variables)]


def for_site(profile: ClusterProfile, job: Job) -> Job:
    """Return the job, with what its launcher must know of the scheduler and the container."""
    srun = [f"--mpi={profile.mpi}"] if profile.mpi and job.launcher in ("srun", "mpiexec") else []
    prefix: list[str] = []
    mounts = [f"{profile.storage}:{profile.storage}", *profile.mounts]
    if profile.local_disk and "$" not in profile.local_disk:
        mounts.append(f"{profile.local_disk}:{profile.local_disk}")
    if job.image and profile.container == "pyxis":
        srun += [f"--container-image={job.image}", f"--container-mounts={','.join(mounts)}"]
        srun += [f"--container-workdir={job.folder}", "--container-env=PYTHONPATH"]
        srun += ["--no-container-remap-root", "--no-container-mount-home"]
    elif job.image:
        image = (
            job.image
            if job.image.startswith("/") or "://" in job.image
            else f"docker://{job.image}"
        )
        prefix = ["apptainer", "exec", "--no-home"]
        if job.topology.device == "cuda":
            prefix.append("--nv")
        prefix += [f"--bind={','.join(mounts)}", f"--pwd={job.folder}", image]
    site: JobOptions = {"srun_args": srun, "task_prefix": prefix, "local_disk": profile.local_disk}
    site["heartbeat_seconds"] = seconds_in(profile.heartbeat_timeout)
    return replace(job, scheduler=profile.kind, options=job.options | site)


def script(
    scheduler: BatchSystem,
    profile: ClusterProfile,
    request: Request,
    folder: str,
    body: Sequence[str],
) -> str:
    """Render a batch script that runs `body` in `folder`, with its output in `runner.log`."""
    # Slurm expands % anywhere in the log's full path. PBS holds a job's output back until its end.
    is_slurm = profile.kind == "slurm"
    log = f"{folder.replace('%', '%%')}/runner.log" if is_slurm else "pbs.log"
    own_log = [] if is_slurm else ["exec >>runner.log 2>&1"]
    lines = [*header(scheduler, replace(request, log=log)), "", f"cd {shlex.quote(folder)} || exit"]
    return "\n".join([*lines, *own_log, *body]) + "\n"


def job_script(scheduler: BatchSystem, profile: ClusterProfile, job: Job, name: str) -> str:
    """Render the script that starts a job's runner."""
    back = [f"cd {shlex.quote(job.folder)}"] if profile.setup else []
    body = [*set_up(profile), *back, "", *scheduler.preamble]
    body += ["export TRAINWAY_JOB_ID TRAINWAY_FIRST_HOST"]
    if profile.kind == "pbs":
        body += [f'cat "$PBS_NODEFILE" >{launchers.HOST_FILE}']
    launcher = shlex.join(launchers.command_for(job).argv).replace("\n", " ")
    python = (profile.python or "python3") if job.image else job.python
    body += [
        *exports(job),
        "",
        "# Caches go to the storage, but your logins and earlier downloads are still found.",
        *cache_lines(profile, [*job.env, *job.options.get("later_env", {})], bool(job.image)),
        "",
        "# The runner watches the ranks, restarts them, and has them save before the time limit.",
        f"# It starts: {launcher}",
        f'exec {shlex.quote(python)} -m {job.programs.runner} . "$SECONDS"',
    ]
    return script(scheduler, profile, _request_for_job(profile, job, name), job.folder, body)


def _request_for_job(profile: ClusterProfile, job: Job, name: str) -> Request:
    request = request_of(profile, job.topology, job.launcher, job.seconds, job.options)
    request = replace(request, name=name, requeue=True)
    if fitted := job.options.get("fitted"):
        request = replace(request, **fitted)
    return replace(request, min_nodes=job.options.get("min_nodes"))


def array_script(
    scheduler: BatchSystem,
    profile: ClusterProfile,
    folder: str,
    name: str,
    jobs: Sequence[Job],
    at_once: int,
) -> str:
    """Render the script of a job array, whose elements each run one job's `job.sh`."""
    index, element = scheduler.element
    body = [
        "folders=(",
        *(f"    {shlex.quote(job.folder)}" for job in jobs),
        ")",
        f'export {ELEMENT_VARIABLE}="{element}"',
        f'echo "${ELEMENT_VARIABLE}" >>{STARTED_FILE}',
        f'cd "${{folders[{index}]}}" || exit',
        "exec bash job.sh >>runner.log 2>&1",
    ]
    request = replace(
        _request_for_job(profile, jobs[0], name), array=f"0-{len(jobs) - 1}%{at_once}"
    )
    return script(scheduler, profile, request, folder, body)
