"""Which GPUs a job may choose from, and which of them other programs are using.

NVML is asked through `nvidia-smi`, which comes with the driver, so a job needs no package for it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainway.runtime.reservations.tickets import is_word

CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
# By default, CUDA numbers unequal GPUs otherwise than NVML does.
NVML_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
# What a desktop, or processes that a container hides, must hold before a GPU counts as in use.
BUSY_MEGABYTES = 1024
MODEL_SERVER = b"training.programs.serve"
COUNT_DEVICES = "import torch; print(torch.accelerator.device_count())"


class NvidiaGpu(NamedTuple):
    """One GPU, as NVML numbers and describes it."""

    number: str
    uuid: str
    used_megabytes: int
    has_display: bool
    driver: str


def _query(option: str) -> list[list[str]]:
    """Return the rows of one of nvidia-smi's queries, or none if there is no driver to answer."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    with suppress(OSError, subprocess.SubprocessError):
        argv = [program, option, "--format=csv,noheader,nounits"]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=True)
        rows = ([cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines())
        return [row for row in rows if len(row) == option.count(",") + 1]
    return []


def _number(cell: str) -> int:
    return int(cell) if cell.isdecimal() else 0  # or else it is `[N/A]`


def nvidia_gpus() -> list[NvidiaGpu]:
    rows = _query("--query-gpu=index,uuid,memory.used,display_active,driver_version")
    return [NvidiaGpu(row[0], row[1], _number(row[2]), row[3] == "Enabled", row[4]) for row in rows]


def visibility_variable(device: str) -> str | None:
    """Name the variable that chooses which devices of this kind a process sees."""
    if device == "cuda":  # On ROCm, HIP's overrules CUDA's.
        return "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else CUDA_VARIABLE
    return "ZE_AFFINITY_MASK" if device == "xpu" else None


def visible_ids(device: str, python: str | None = sys.executable) -> list[str]:
    """List the devices that this process may use, each by the id that every account has for it.

    Those that NVML does not know are counted by the torch of `python`, if that is given.
    """
    if not (variable := visibility_variable(device)):
        return ["0"]
    known = nvidia_gpus() if variable == CUDA_VARIABLE else []
    if variable in os.environ:
        named = [word.strip() for word in os.environ[variable].split(",")]
        ids = [next((g.number for g in known if g.uuid.startswith(n)), n) for n in named if n]
        return list(dict.fromkeys(filter(is_word, ids)))
    if known or not python:
        return [gpu.number for gpu in known]
    counted = subprocess.run([python, "-c", COUNT_DEVICES], capture_output=True, text=True)
    return [str(number) for number in range(_number(counted.stdout.strip()))]


def variables_for(device: str, ids: list[str]) -> dict[str, str]:
    """Return the variables that show a job these devices alone."""
    variable = visibility_variable(device)
    return {variable: ",".join(ids), **NVML_ORDER} if variable else {}


def gpus_in_use(callers: Collection[int] = ()) -> dict[str, str]:
    """Say what uses each NVIDIA GPU that is not idle, by its id.

    The `callers` and this account's model servers do not count: they would never make room.
    """
    gpus, found = nvidia_gpus(), {}
    rows = _query("--query-compute-apps=gpu_uuid,pid,used_memory") if gpus else []
    for gpu in gpus:
        used = {_number(pid): _number(size) for uuid, pid, size in rows if uuid == gpu.uuid}
        others = [pid for pid in used if pid not in callers and not _is_own_model_server(pid)]
        if others and (not gpu.has_display or sum(used[pid] for pid in others) >= BUSY_MEGABYTES):
            found[gpu.number] = f"process {others[0]}"
        elif not gpu.has_display and gpu.used_megabytes - sum(used.values()) >= BUSY_MEGABYTES:
            found[gpu.number] = f"{gpu.used_megabytes} MB of its memory"
    return found


def _is_own_model_server(pid: int) -> bool:
    with suppress(OSError):
        process = Path(f"/proc/{pid}")
        if process.stat().st_uid == os.getuid():
            return MODEL_SERVER in (process / "cmdline").read_bytes().split(b"\0")
    return False
