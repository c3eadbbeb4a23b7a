"""The defaults that follow from a script and its command, and the checks before the queue."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from trainway.core.errors import suggest
from trainway.core.text import decode_text
from trainway.recipes.script import command, spawned_ranks
from trainway.recipes.script.arguments import fixed_switch
from trainway.recipes.script.launcher_commands import PROCESSES, Unwrapped, spec_text, unwrap
from trainway.spec.fields import FILL_IN
from trainway.spec.issues import ValidationIssue, missing_path_problem
from trainway.spec.load import get
from trainway.spec.migrations import Tree
from trainway.spec.model import Script, Spec


def unwrap_command(script: Script) -> Unwrapped:
    """Return the command without its launcher.

    Raises:
        ValueError: If it cannot be split into words.
    """
    return unwrap(command.words_of(script.command), script.params, script.code)


def defaults(tree: Tree, folder: Path) -> Tree:
    """Return the defaults that follow from a script's source and its launcher."""
    if not isinstance(tree.get("script"), dict):
        return {}
    found: Tree = {"script.code": str(folder), "gate.metric": "auto"}
    with suppress(ValidationError, ValueError):  # The spec's own checks report these.
        script = Script.model_validate({"code": str(folder)} | tree["script"])
        launch = unwrap_command(script)
        ranks = spawned_ranks.detect_spawned_ranks(launch.program, Path(script.code))
        on_one_node = str(get(tree, "compute.nodes") or 1) == "1"
        if ranks.starts_them and on_one_node and not launch.settings:
            found["script.starts_ranks"] = True
        if ranks.count and not (ranks.starts_them and script.starts_ranks is False):
            found[PROCESSES] = ranks.count
        has_launcher = launch.program != command.words_of(script.command)
        found["script.rank_variables"] = bool(
            has_launcher or get(tree, "compute.launcher") or ranks.needs_variables
        )
        found |= launch.settings
    return found


def issues(spec: Spec, script: Script) -> Iterator[ValidationIssue]:
    """Find the mistakes in a spec's `script` section."""
    # A script's own `data` or `model` is passed on like any parameter without a placeholder.
    filled = {"output", *(["data"] if not spec.data and "{data}" in str(script.command) else [])}
    for name in sorted(set(script.params) & filled):
        value = script.params[name]
        yield ValidationIssue(f"script.params.{name}", value, "Trainway fills this name.")
    for name in (name for name, value in script.params.items() if value == FILL_IN):
        advice = "replace this placeholder with the value that the script needs."
        yield ValidationIssue(f"script.params.{name}", FILL_IN, advice)
    known = ["output", *script.params, *script.uses]
    if spec.data:
        known.append("data")
    for key, line, names in (
        ("command", script.command, known),
        ("evaluate", script.evaluate, [*known, "model"]),
        ("resume", script.resume, [*known, "checkpoint"]),
    ):
        found = list(command.problems(line, names, key != "resume")) if line is not None else []
        if line and not found and key != "resume":
            found = list(
                _program_problems(
                    unwrap(command.words_of(line), script.params, script.code), script
                )
            )
        yield from (ValidationIssue(f"script.{key}", line, problem) for problem in found)
        if key == "command" and not found:
            if switch := fixed_switch(script, unwrap_command(script).program):
                advice = "script.command turns this switch on. Take it out there."
                yield ValidationIssue(f"script.params.{switch}", script.params[switch], advice)
            yield from _rank_issues(spec, script)
    yield from _checkpoint_issues(script)
    needs = "this needs script.evaluate"
    if spec.gate.datasets and not (script.evaluate and spec.data):
        yield ValidationIssue(
            "gate.datasets", spec.gate.datasets, f"{needs}, which reads {{data}}."
        )
    if spec.gate.slices not in ("auto", []) and not script.evaluate:
        lacking = f"{needs}, whose predictions have these columns."
        yield ValidationIssue("gate.slices", spec.gate.slices, lacking)
    if script.load and (problem := loader_problem(script.load, Path(script.code))):
        yield ValidationIssue("script.load", script.load, problem)


def _program_problems(launch: Unwrapped, script: Script) -> Iterator[str]:
    if launch.problem:
        yield launch.problem
        return
    for word in (word for word in launch.program[:2] if word.endswith(".py") and "{" not in word):
        if Path(script.code).is_dir() and (
            problem := missing_path_problem(str(Path(script.code, word)))
        ):
            yield f"{word} in {script.code}: {problem}"


def _rank_issues(spec: Spec, script: Script) -> Iterator[ValidationIssue]:
    launch, given, compute = unwrap_command(script), spec.flat(), spec.compute
    for key, value in launch.settings.items():
        if given[key] != value:
            works = spec_text(launch.program, {k: given[k] for k in launch.settings})
            problem = f"script.command asks for {value}. Make them agree, or write {works}."
            yield ValidationIssue(key, given[key], problem)
    ranks = spawned_ranks.detect_spawned_ranks(launch.program, Path(script.code))
    if ranks.starts_them and script.starts_ranks is None and compute.nodes > 1:
        problem = (
            "the script starts its own ranks, which stay on one node. Set compute.nodes=1; or, if "
            "it reads NNODES, NODE_RANK and MASTER_ADDR, script.starts_ranks=true."
        )
        yield ValidationIssue("compute.nodes", compute.nodes, problem)
    # With one process, Lightning starts the others. With devices=1 each rank trains alone.
    has_other_count = compute.processes_per_node not in ("auto", 1, ranks.count)
    if ranks.count and has_other_count and not ranks.starts_them:
        problem = (
            f"the script has devices={ranks.count}. Set this to {ranks.count}, or leave it out."
        )
        yield ValidationIssue(PROCESSES, compute.processes_per_node, problem)


def checkpoint_pattern(script: Script) -> str:
    """Return `script.checkpoints` as a pattern that starts from the job's folder."""
    (pattern,) = command.fill_words([script.checkpoints or ""], script.params | {"output": "\0"})
    top, rest = ("output", pattern[1:]) if pattern.startswith("\0") else ("work", pattern)
    return os.path.normpath(f"{top}/{rest}")


def _checkpoint_issues(script: Script) -> Iterator[ValidationIssue]:
    place = script.checkpoints
    if place is None:
        if script.resume:
            problem = "script.resume needs this, like '{output}/checkpoints'."
            yield ValidationIssue("script.checkpoints", None, problem)
        return
    problems = list(command.problems([place], ["output", *script.params], is_whole=False))
    parts = PurePosixPath(place).parts
    if place.startswith(("/", "~")) or ".." in parts or "{output}" in place[1:]:
        problems.append(
            "give a place in {output} or in the working folder, which only this run uses."
        )
    if any("**" in part and part != "**" for part in parts):
        problems.append("** stands for any folders, so write it alone, as in logs/**/*.ckpt.")
    yield from (ValidationIssue("script.checkpoints", place, problem) for problem in problems)


def loader_problem(loader: str, code: Path) -> str | None:
    """Return what is wrong with `script.load`, or None.

    It is not imported, since its packages may be only in the job's environment.
    """
    module, _, function = loader.partition(":")
    stem = code / module.replace(".", "/")
    file = next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)
    if not code.is_dir():
        return None
    if not file:
        others = (path.stem for path in code.glob("*.py"))
        return f"{code} has no module {module}. {suggest(module, others)}".strip()
    source = decode_text(file.read_bytes())
    if re.search(rf"\b{function}\b|import \*", source):
        return None
    defined = re.findall(r"^(?:def|class) (\w+)", source, re.M)
    return f"{file.name} has no {function}. {suggest(function, defined)}".strip()
