"""A first spec for a training script of the user's own. The script is read, and never run."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainway.core.errors import BadInput
from trainway.core.text import decode_text
from trainway.recipes.common.suggestion import Draft, Guess
from trainway.spec.fields import FILL_IN

TRAINS = re.compile(r"\.backward\(|\.fit\(|\.train\(|Trainer\(|apply_gradients\(")
OUTPUT_FLAG = re.compile(r"out(put)?([-_]?(dir|folder))?|(save|model|result|results)[-_]?dir")
DATA_FLAG = re.compile(r"data(set)?([-_]?(dir|root|path|folder))?")
DISTRIBUTES = re.compile(r"init_process_group|Accelerator\(|trainway\.setup")
PRINTED_METRIC = re.compile(r"\b((?:val|valid|test)[ _])?(accuracy|acc|loss)\s*[:=]?\s*[{%]", re.I)
NUMBER = r"([-+0-9.e]+)"


class Flag(NamedTuple):
    """An argument that a script declares with argparse."""

    name: str  # with its dashes, unless it is positional
    is_required: bool
    default: object


def candidates(source: Path) -> list[Path]:
    """List the scripts at a path that seem to train, the likeliest first."""
    if source.is_file():
        return [source] if source.suffix == ".py" else []
    found = [
        file
        for file in sorted(source.glob("*.py"))
        if file.stem.startswith("train") or TRAINS.search(decode_text(file.read_bytes()))
    ]
    return sorted(
        found, key=lambda file: (file.stem != "train", not file.stem.startswith(("train", "main")))
    )


def draft_for(scripts: list[Path], chosen: str | None) -> Draft:
    """Draft a spec for the `chosen` script, or else the likeliest."""
    script = scripts[0].with_name(chosen) if chosen else scripts[0]
    draft, source = Draft("script", scripts[0].parent), decode_text(script.read_bytes())
    draft.inferred.append(f"{script.name} is a training script, which runs unchanged.")
    if len(scripts) > 1 and not chosen:
        draft.guesses.append(Guess("script", "Which script trains?", [one.name for one in scripts]))
    words = ["python", shlex.quote(script.name)]
    params: dict[str, str] = {}
    for flag in _flags_in(script, source):
        if placeholder := _placeholder_for(flag, script.parent, draft, params):
            words += [flag.name, placeholder] if flag.name.startswith("-") else [placeholder]
    draft.set("script.code", script.parent, "This folder is copied with each run.")
    draft.set("script.command", " ".join(words), "{output} is the folder for its model and logs.")
    if params:
        draft.set("script.params", params, "Change one with --set script.params.NAME=VALUE.")
    _add_printed_metrics(draft, source)
    draft.inferred.append(
        "Unless it saves an ONNX, MLflow or Hugging Face model, `trainway predict` also needs script.load."
    )
    if DISTRIBUTES.search(source):
        draft.inferred.append("It can train on several ranks.")
        draft.set("compute.processes_per_node", "auto", "One for each GPU. Or give a number.")
    return draft


def _flags_in(script: Path, source: str) -> Iterator[Flag]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise BadInput(
            f"{script.name} is not valid Python: {error}.", code="script.syntax_error"
        ) from None
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    for call in sorted(calls, key=lambda call: call.lineno):
        names = [one.value for one in call.args if isinstance(one, ast.Constant)]
        if getattr(call.func, "attr", None) == "add_argument" and names:
            given = {one.arg: getattr(one.value, "value", None) for one in call.keywords}
            name = max(map(str, names), key=len)
            is_optional = name.startswith("-") or given.get("nargs") in ("?", "*")
            yield Flag(name, given.get("required") is True or not is_optional, given.get("default"))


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
    if DATA_FLAG.fullmatch(plain) and data and data.is_dir():
        draft.inferred.append(f"It reads the folder {data.name}, which {flag.name} names.")
        draft.set("data.source", data, "Each run registers a version of this, as {data}.")
        return "{data}"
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
