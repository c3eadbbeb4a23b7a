"""A first spec for a training script of the user's own. The script is read, and never run."""

from __future__ import annotations

import ast
import os
import re
import shlex
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.text import decode_text
from trainway.recipes.common.suggestion import Draft, Guess
from trainway.recipes.script import repository
from trainway.recipes.script.arguments import Flag
from trainway.recipes.script.frameworks import Habits, habits_of
from trainway.spec.fields import FILL_IN
from trainway.targets.local import this_machine

OUTPUT_FLAG = re.compile(r"out(put)?([-_]?(dir|folder))?|(save|model|result|results)[-_]?dir")
DATA_FLAG = re.compile(r"data(set)?([-_]?(dir|root|path|folder))?")
DISTRIBUTES = re.compile(r"init_process_group|Accelerator\(|trainway\.setup")
PRINTED_METRIC = re.compile(r"\b((?:val|valid|test)[ _])?(accuracy|acc|loss)\s*[:=]?\s*[{%]", re.I)
NUMBER = r"([-+0-9.e]+)"


def draft_for(given: Path, scripts: list[Path], chosen: str | None) -> Draft:
    """Draft a spec for the `chosen` one of the scripts at a path, or else the likeliest."""
    folder = given if given.is_dir() else given.parent
    script = Path(os.path.abspath(folder / chosen if chosen else scripts[0]))
    module = _parse(script, source := decode_text(script.read_bytes()))
    habits = habits_of(script, source, module)
    root = repository.root_with(
        habits.configuration, repository.root_of(script, Path(os.path.abspath(given)))
    )
    draft, name = Draft("script", root), script.relative_to(root).as_posix()
    draft.inferred.append(f"{name} is a training script, which runs unchanged.")
    if script.parent != root:
        draft.inferred.append(
            f"It runs in a copy of {root}. If you run it from another folder, change script.code "
            "and the path in script.command."
        )
    if len(scripts) > 1 and not chosen:
        choices = [one.relative_to(folder).as_posix() for one in scripts]
        draft.guesses.append(Guess("script", "Which script trains?", choices))
    as_module = repository.module_name(root, script, module)
    words = ["python", shlex.join(["-m", as_module] if as_module else [name]), *habits.arguments]
    params: dict[str, str] = {}
    for flag in habits.flags:
        if (
            flag.name == "--device"
            and flag.default == "cuda"
            and this_machine("auto").device != "cuda"
        ):
            draft.inferred.append("It asks for CUDA by default, which this machine lacks.")
            params["device"] = "cpu"
        elif (
            habits.joins_values
        ):  # Any other value would overrule the file of settings that it is given.
            if OUTPUT_FLAG.fullmatch(flag.name[2:]):
                words.append(f"{flag.name}={{output}}")
        elif placeholder := _placeholder_for(flag, root, draft, params):
            words += [flag.name, placeholder] if flag.name.startswith("-") else [placeholder]
    has_output = any("{output}" in word for word in words)
    draft.set("script.code", root, "This folder is copied with each run.")
    draft.set("script.command", " ".join(words), "{output} is the folder for its model and logs.")
    if params:
        draft.set("script.params", params, "Change one with --set script.params.NAME=VALUE.")
    draft.inferred += habits.notes
    _add_checkpoints(draft, habits, "{output}/" if has_output else "")
    _add_metric(draft, habits, source)
    repository.add_requirements(draft, root)
    repository.add_search_path(draft, root, script, module)
    draft.inferred.append(
        "Unless it saves an ONNX, MLflow or Hugging Face model, `trainway predict` also needs script.load."
    )
    if DISTRIBUTES.search(source):
        draft.inferred.append("It can train on several ranks.")
        draft.set("compute.processes_per_node", "auto", "One for each GPU. Or give a number.")
    return draft


def _parse(script: Path, source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise BadInput(
            f"{script.name} is not valid Python: {error}.", code="script.syntax_error"
        ) from None


def _add_checkpoints(draft: Draft, habits: Habits, folder: str) -> None:
    if habits.model:
        draft.set("script.model", folder + habits.model, "What is registered.")
    if habits.checkpoints and habits.resume:
        draft.inferred.append("It can resume from its own checkpoints.")
        draft.set("script.checkpoints", folder + habits.checkpoints, "Where it saves.")
        draft.set("script.resume", habits.resume, "This is added when it has saved before.")
    else:
        draft.inferred.append(
            "Could not tell how it resumes, so after a fault it starts afresh. If it can, set "
            "script.checkpoints and script.resume."
        )


def _add_metric(draft: Draft, habits: Habits, source: str) -> None:
    if not habits.metric:
        _add_printed_metrics(draft, source)
    else:
        draft.inferred.append(f"It is judged by {habits.metric}.")
        draft.set("gate.metric", habits.metric, "What decides which version is the champion.")
        if habits.better:
            draft.set("gate.better", habits.better)
    if "gate.metric" not in draft.settings:
        draft.inferred.append(
            "Could not tell its metric. A held-out accuracy or loss that it logs will count; for "
            "another, set gate.metric."
        )


def _placeholder_for(flag: Flag, folder: Path, draft: Draft, params: dict[str, str]) -> str | None:
    plain = flag.name.lstrip("-")
    key = plain.replace("-", "_")
    if OUTPUT_FLAG.fullmatch(plain) and not (
        isinstance(flag.default, str) and Path(flag.default).suffix
    ):
        draft.inferred.append(f"It writes to the folder that {flag.name} names.")
        return "{output}"
    places = (folder / name for name in (flag.default, "data", "dataset") if isinstance(name, str))
    data = next((place for place in places if place.exists() and place != folder), None)
    if "data.source" in draft.settings and not flag.is_required and DATA_FLAG.fullmatch(plain):
        return None
    if DATA_FLAG.fullmatch(plain) and data and data.is_dir():
        draft.inferred.append(f"It reads the folder {data.name}, which {flag.name} names.")
        draft.set("data.source", data, "Each run registers a version of this, as {data}.")
        return "{data}"
    is_open = flag.name.startswith("-") and flag.default is None and not flag.is_required
    if is_open and DATA_FLAG.fullmatch(plain):
        draft.inferred.append(
            f"Could not tell its data. Set data.source, and add {flag.name} {{data}} to script.command."
        )
    if flag.is_required:
        key = f"{key}_value" if key in ("data", "output", "model") else key
        draft.inferred.append(f"It needs {flag.name}: give script.params.{key} a value first.")
        params[key] = FILL_IN
        return f"{{{key}}}"
    if key in ("lr", "learning_rate", "epochs", "batch_size") and type(flag.default) in (
        int,
        float,
    ):
        params[key] = str(flag.default)
        return f"{{{key}}}"
    return None


def _add_printed_metrics(draft: Draft, source: str) -> None:
    printed = (line for line in source.splitlines() if re.search(r"print\(|\.info\(", line))
    matches = [match for line in printed for match in PRINTED_METRIC.finditer(line)]
    words = {match[0].rstrip("{%:= ") for match in matches}
    patterns = {}
    for word in sorted(words):
        # `loss` must not also match `val loss`.
        longer = sorted(
            other.removesuffix(word) for other in words - {word} if other.endswith(word)
        )
        guards = "".join(f"(?<!{start})" for start in longer)
        patterns[word.lower().replace(" ", "_")] = f"{guards}{word}[:= ]+{NUMBER}"
    if patterns:
        draft.inferred.append(f"It prints {', '.join(patterns)}, which become curves.")
        draft.set("script.metrics", patterns, "Regular expressions for what it prints.")
        best = min(
            patterns, key=lambda name: ("acc" not in name, not name.startswith(("val", "test")))
        )
        draft.set("gate.metric", best, "What decides which version is the champion.")
