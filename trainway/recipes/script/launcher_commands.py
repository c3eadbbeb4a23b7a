"""A command that begins with a launcher. Its options become settings, and Trainway starts the ranks."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trainway.recipes.script.command import PLACEHOLDER
from trainway.spec.migrations import Tree

NODES, PROCESSES = "compute.nodes", "compute.processes_per_node"
TOTAL = "processes on all nodes"
STARTS = {
    ("torchrun",): "torchrun",
    ("python", "-m", "torch.distributed.run"): "torchrun",
    ("accelerate", "launch"): "accelerate",
    ("accelerate-launch",): "accelerate",
    ("python", "-m", "accelerate.commands.launch"): "accelerate",
}
# Their options are not read, so they are refused, each with the launcher to set instead.
OTHERS = {"mpiexec": "mpiexec", "mpirun": "mpiexec", "srun": "srun", "deepspeed": "torchrun"}
SETTINGS = {
    "nproc-per-node": PROCESSES,
    "nproc": PROCESSES,  # torchrun takes the start of an option's name for the whole
    "nnodes": NODES,
    "nnode": NODES,
    "num-machines": NODES,
    "num-processes": TOTAL,
    "config-file": "compute.accelerate_config",
    "num-cpu-threads-per-process": "compute.threads",
}
# Where and how the ranks meet is the job's business.
REPLACED = (
    "master-",
    "main-process-",
    "rdzv-",
    "node-rank",
    "machine-rank",
    "local-addr",
    "standalone",
    "same-network",
    "multi-gpu",
    "max-restarts",
)
SWITCHES = (
    "standalone",
    "same-network",
    "multi-gpu",
    "module",
    "m",
    "no-python",
    "cpu",
    "debug",
    "quiet",
    "q",
    "run-path",
    "enable-cpu-affinity",
)
EVERY_DEVICE = ("auto", "gpu", "xpu", "cpu")


@dataclass
class Unwrapped:
    """A command without its launcher, with the settings that the launcher's options stand for."""

    program: list[str]  # what each rank runs
    settings: Tree = field(default_factory=dict)  # by dotted key
    problem: str | None = None


def unwrap(words: list[str], params: Mapping[str, Any], code: str) -> Unwrapped:
    """Take any launcher off a command. `params` fill placeholders, and paths start from `code`."""
    first = [re.sub(r"^python[\d.]+$", "python", os.path.basename(word)) for word in words[:1]]
    for start, launcher in STARTS.items():
        if (*first, *words[1 : len(start)]) == start:
            return _read_options(launcher, words[len(start) :], params, code)
    instead = OTHERS.get(first[0]) if first else None
    if "torch.distributed.launch" in words[:3]:
        instead = "torchrun"
    if not instead:
        return Unwrapped(words)
    script = next((n for n, word in enumerate(words) if word.endswith(".py")), len(words))
    program = ["python", *(words[script:] or ["train.py"])]
    counts = [word.rpartition("=")[2] for word in words[1:script]]
    count = next((int(word) for word in counts if word.isdecimal()), "auto")
    spec = spec_text(program, {"compute.launcher": instead, PROCESSES: count})
    return Unwrapped(program, problem=f"Trainway starts the ranks itself. Write {spec}.")


def _read_options(
    launcher: str, words: list[str], params: Mapping[str, Any], code: str
) -> Unwrapped:
    settings: Tree = {"compute.launcher": launcher} if launcher == "accelerate" else {}
    interpreter, passed_on, rest = ["python"], [], list(words)
    while rest and rest[0].startswith("-"):
        option, has_value, value = rest.pop(0).partition("=")
        name = option.lstrip("-").replace("_", "-")
        is_switch = name in SWITCHES or name.startswith("use-")
        if not (has_value or is_switch) and rest:
            value = rest.pop(0)
        value = PLACEHOLDER.sub(lambda match: str(params.get(match[1], match[0])), value)
        if name in ("m", "module", "no-python"):
            interpreter = [] if name == "no-python" else ["python", "-m"]
        elif name == "cpu":
            settings["compute.device"] = "cpu"
        elif name == "config-file":
            settings[SETTINGS[name]] = os.path.abspath(os.path.join(code, value))
        elif name in SETTINGS and value not in EVERY_DEVICE:
            settings[SETTINGS[name]] = int(value) if value.isdecimal() else value
        elif name not in SETTINGS and not name.startswith((*REPLACED, "run-path")):
            passed_on.append(option if is_switch else f"{option}={value}")
    if passed_on:
        settings["compute.launcher_args"] = passed_on
    return _check_counts(Unwrapped([*interpreter, *(rest or ["train.py"])], settings), bool(rest))


def _check_counts(found: Unwrapped, has_script: bool) -> Unwrapped:
    settings = found.settings
    counts = [key for key in (NODES, PROCESSES, TOTAL, "compute.threads") if key in settings]
    if unclear := [key for key in counts if not (isinstance(settings[key], int) and settings[key])]:
        spec = spec_text(found.program, {NODES: 1, PROCESSES: "auto"})
        problem = f"{settings[unclear[0]]} is not a count. Give a whole number, or write {spec}."
        return Unwrapped(found.program, problem=problem)
    if total := settings.pop(TOTAL, None):
        settings[PROCESSES], left_over = divmod(total, settings.setdefault(NODES, 1))
        if left_over:
            problem = f"{total} processes cannot be shared by {settings[NODES]} machines."
            return Unwrapped(found.program, problem=problem)
    return found if has_script else Unwrapped(found.program, problem="it names no script.")


def spec_text(program: list[str], settings: Mapping[str, Any]) -> str:
    """Write a command and `compute` settings, as they would stand in a spec."""
    compute = ", ".join(f"{key.removeprefix('compute.')}: {v}" for key, v in settings.items())
    command = " ".join(shlex.quote(word) if " " in word else word for word in program)
    return f"script.command as {json.dumps(command)}, and `compute: {{{compute}}}`"
