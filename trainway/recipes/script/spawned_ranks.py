"""Telling from a script's source whether it starts ranks itself, and how many it expects.

Only plain cases are decided here. `trainway.runtime.hooks.script_ranks` meets the others in the job.
"""

from __future__ import annotations

import ast
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainway.core.text import decode_text

MAX_SOURCE_BYTES = 2**20
SPAWN_CALL = re.compile(r"(.*\b(mp|multiprocessing)\.)?(spawn|start_processes)|.*notebook_launcher")
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID")
_VARIABLE = r"""["'](?:LOCAL_)?(?:RANK|WORLD_SIZE)["']"""
NEEDS_LAUNCHER = re.compile(rf"environ\[{_VARIABLE}\](?! *=[^=])|init_process_group\(")
LOOKS_FOR_LAUNCHER = re.compile(
    rf"(?:\.get|getenv)\(\s*{_VARIABLE}|{_VARIABLE} (?:not )?in |KeyError"
)
LAUNCHER_LINE = re.compile(
    r"^(?:exec |\w+=\S* )*(?:torchrun|accelerate launch|deepspeed|python3? -m torch\.distributed\.)",
    re.M,
)


@dataclass(frozen=True)
class SpawnedRanks:
    """Whether a script starts its ranks itself, and how many it expects."""

    starts_them: bool = False
    count: int | None = None  # on each node, where the source spells it out
    needs_variables: bool = False  # It would fail without a launcher's.


def entry_source(words: list[str], code: Path) -> tuple[str, str]:
    """Return the name and the text of the file that a command runs, or two empty texts."""
    names = [word for word in words[:3] if word.endswith((".py", ".sh"))]
    # After the script's name, `-m` is the script's own option.
    if "-m" in words[:-1][:3] and not (names and words.index(names[0]) < words.index("-m")):
        stem = words[words.index("-m") + 1].replace(".", "/")
        if not (os.path.isdir(code / stem) or os.path.isfile(code / f"{stem}.py")):
            stem = f"src/{stem}"
        names = [f"{stem}/__main__.py" if (code / stem).is_dir() else f"{stem}.py"]
    with suppress(OSError, ValueError):
        if names and (code / names[0]).stat().st_size <= MAX_SOURCE_BYTES:
            return names[0], decode_text((code / names[0]).read_bytes())
    return "", ""


def parse_quietly(source: str) -> ast.Module:
    """Parse a script. One that is not valid counts as empty, since running it will say what is wrong."""
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")  # about the script's own style
        return ast.parse(source)
    return ast.Module([], [])


def detect_spawned_ranks(words: list[str], code: Path) -> SpawnedRanks:
    """Tell from the source of the file that a command runs whether it starts ranks, and how many."""
    name, source = entry_source(words, code)
    if name.endswith(".sh"):
        return SpawnedRanks(bool(LAUNCHER_LINE.search(source)))
    module = parse_quietly(source)
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    trainers = [call for call in calls if _name(call).endswith(("Trainer", "Fabric"))]
    if trainers and re.search(r"^\s*(import|from) (pytorch_)?lightning", source, re.M):
        return _of_lightning(trainers)
    needs_variables = bool(NEEDS_LAUNCHER.search(source) and not LOOKS_FOR_LAUNCHER.search(source))
    return replace(_of_spawning(module, calls), needs_variables=needs_variables)


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func)


def _argument(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _count(node: ast.expr | None) -> int | None:
    if isinstance(node, ast.Constant) and type(node.value) is int and node.value > 0:
        return node.value
    return None


def _of_lightning(trainers: list[ast.Call]) -> SpawnedRanks:
    """Read the ranks from Lightning's trainers.

    Its `ddp` runs as any launcher's ranks, but `ddp_spawn` always starts its own.
    """
    counts = [_count(_argument(call, "devices")) for call in trainers]
    strategies = (_argument(call, "strategy") for call in trainers)
    spawns = any(s and re.search("spawn|fork|notebook", ast.unparse(s)) for s in strategies)
    return SpawnedRanks(spawns, max(filter(None, counts)) if counts and all(counts) else None)


def _of_spawning(module: ast.Module, calls: list[ast.Call]) -> SpawnedRanks:
    spawns = [call for call in calls if SPAWN_CALL.fullmatch(_name(call))]
    variables = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.Constant) and node.value in RANK_VARIABLES
    ]
    sets_rank = any(
        isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and node.slice in variables
        for node in ast.walk(module)
    )
    if not spawns or (variables and not sets_rank):  # It is made for a launcher too.
        return SpawnedRanks()
    groups = [call for call in calls if _name(call).endswith("init_process_group")]
    if groups:
        starts_them = sets_rank or any(_argument(call, "rank") for call in groups)
    else:
        starts_them = any(not _is_conditional(call, module) for call in spawns)
    starts_them &= not any(_is_conditional(call, module) for call in spawns) or not variables
    return SpawnedRanks(
        starts_them, _count(_argument(spawns[0], "nprocs")) if starts_them else None
    )


def _is_conditional(call: ast.Call, module: ast.Module) -> bool:
    branches = (node for node in ast.walk(module) if isinstance(node, ast.If))
    return any(
        "__name__" not in ast.unparse(branch.test) and call in ast.walk(branch)
        for branch in branches
    )
