"""The shell lines that start a job's runner, on any target."""

from __future__ import annotations

import re
import shlex
from pathlib import PurePosixPath

from trainway.core.parallel import THREAD_VARIABLES
from trainway.runtime.job import Job

# Where libraries would otherwise write under the home directory, by their folder in storage.
CACHES = {
    "": ("XDG_CACHE_HOME",),  # pip, torch, Hugging Face, matplotlib and W&B follow it
    "config": ("MPLCONFIGDIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "KERAS_HOME"),
    "triton": ("TRITON_HOME", "TRITON_CACHE_DIR"),
    "cuda": ("CUDA_CACHE_PATH",),
}


def caches_in(root: str) -> dict[str, str]:
    """Return the variables that put libraries' caches below `root`."""
    return {name: f"{root}/{part}".rstrip("/") for part, names in CACHES.items() for name in names}


def setup_lines(setup: str | None) -> list[str]:
    """Render a profile's `setup`, which is lines of bash or the path of a file to source."""
    setup = (setup or "").strip()
    if not re.fullmatch(r"~?/\S+|/.*\.sh", setup):
        return [setup] if setup else []
    start = '"$HOME"' if setup.startswith("~") else ""
    return [
        "# shellcheck source=/dev/null",
        f"source {start}{shlex.quote(setup.removeprefix('~'))}",
    ]


def job_variables(job: Job) -> dict[str, str]:
    """Return a job's environment variables, with defaults for its threads and its device."""
    variables = dict.fromkeys(THREAD_VARIABLES, str(job.topology.threads))
    variables |= {"TORCH_DEVICE": job.topology.device, "PYTHONUNBUFFERED": "1"}
    if job.topology.device == "cpu":
        variables["ACCELERATE_USE_CPU"] = "true"  # or under Accelerate each rank trains alone
    return variables | job.env


def search_paths(job: Job) -> dict[str, str]:
    """Return the folder that goes first in each search path.

    That selects the environment, with nothing to activate.
    """
    paths, binaries = {"PYTHONPATH": job.library}, PurePosixPath(job.python).parent
    if binaries.is_absolute():
        paths["PATH"] = str(binaries)
    if binaries.parent.parent.name == "environments":  # one that Trainway has built
        paths["LD_LIBRARY_PATH"] = str(binaries.parent / "lib")
    return paths


def exports(job: Job) -> list[str]:
    """Render the lines that export a job's variables and search paths."""
    lines = [f"export {name}={shlex.quote(value)}" for name, value in job_variables(job).items()]
    paths = search_paths(job)
    return lines + [
        f'export {name}={shlex.quote(path)}"${{{name}:+:${name}}}"' for name, path in paths.items()
    ]


def start_runner(job: Job) -> list[str]:
    """Render the lines that set up a job's environment and start its runner."""
    return [
        *exports(job),
        "",
        f"cd {shlex.quote(job.folder)}",
        f"exec {shlex.quote(job.python)} -m {job.programs.runner} .",
    ]
