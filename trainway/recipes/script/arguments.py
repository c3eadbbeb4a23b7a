"""Passing the parameters that have no placeholder, in the form that the script reads."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainway.recipes.script import command
from trainway.recipes.script.launcher_commands import unwrap
from trainway.recipes.script.spawned_ranks import entry_source, parse_quietly
from trainway.spec.fields import OFF, ON
from trainway.spec.model import Script

USES_HYDRA = re.compile(r"\bhydra\.main\b|^\s*(import|from) hydra|OmegaConf\.from_cli", re.M)
OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w./@]*=.*")
READS_OPTIONS = re.compile(
    r"argv(?!\[\d\])|[pP]arse|hydra|click|typer|tyro|[fF]ire|absl|gin\b|CLI|cli\b"
)
SWITCHES = ("store_true", "store_false", "BooleanOptionalAction")


class Flag(NamedTuple):
    """An argument that a script declares."""

    name: str  # with its dashes, unless it is positional
    is_required: bool
    default: object
    action: str | None = None  # argparse's


def flags_in(module: ast.Module) -> Iterator[Flag]:
    """Yield the arguments that a script declares with argparse."""
    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call))
    for call in sorted(calls, key=lambda call: call.lineno):
        names = [one.value for one in call.args if isinstance(one, ast.Constant)]
        if getattr(call.func, "attr", None) == "add_argument" and names:
            given = {
                one.arg: getattr(one.value, "attr", None)
                if one.arg == "action" and isinstance(one.value, ast.Attribute)
                else getattr(one.value, "value", None)
                for one in call.keywords
            }
            name = max(map(str, names), key=len)
            is_optional = name.startswith("-") or given.get("nargs") in ("?", "*")
            is_required = given.get("required") is True or not is_optional
            yield Flag(name, is_required, given.get("default"), given.get("action"))


def further_arguments(script: Script, words: list[str]) -> list[str]:
    """Return an argument for each parameter that no placeholder stands for.

    That is `KEY=VALUE` for Hydra, and otherwise `--KEY=VALUE`. `words` are the command's.
    """
    scoring = [word.replace("{model}", "") for word in command.words_of(script.evaluate or [])]
    lines = script.command, scoring, script.resume, [script.checkpoints or "", script.model or ""]
    unused = command.unused_params(script.params, *lines)
    names = [name for name in script.params if name in unused or name == "data"]
    if not (names and may_read_options(script)):
        return []
    _, source = entry_source(words, Path(script.code))
    flags = {flag.name.replace("_", "-"): flag for flag in flags_in(parse_quietly(source))}
    has_overrides = any(map(OVERRIDE.fullmatch, words)) and not any(
        w.startswith("--") for w in words
    )
    if USES_HYDRA.search(source) or (has_overrides and not flags):
        return [f"{name}={script.params[name]}" for name in names]
    arguments = []
    for name in names:
        value = script.params[name]
        flag = flags.get(f"--{name.replace('_', '-')}", Flag(f"--{name}", False, None))
        if flag.action not in SWITCHES or value.lower() not in (*ON, *OFF):
            arguments.append(f"{flag.name}={value}")
        elif value.lower() in ON:
            arguments.append(flag.name)
        elif flag.action == "BooleanOptionalAction":
            arguments.append(f"--no{flag.name[1:]}")
    return arguments


def fixed_switch(script: Script, words: list[str]) -> str | None:
    """Find a parameter that turns a switch off which the command itself turns on."""
    spelled = {word.replace("_", "-") for word in words}
    given = further_arguments(script, words)
    for name in command.unused_params(
        script.params, script.command, script.evaluate, script.resume
    ):
        flag = f"--{name.replace('_', '-')}"
        is_passed = any(flag[1:] in one.replace("_", "-") for one in given)
        if flag in spelled and script.params[name].lower() in OFF and not is_passed:
            return name
    return None


def may_read_options(script: Script) -> bool:
    """Tell whether a script may take arguments that its command does not give it."""
    words = unwrap(command.words_of(script.command), script.params, script.code).program
    name, source = entry_source(words, Path(script.code))
    if not name.endswith(".py") or READS_OPTIONS.search(source):
        return True
    others = (file for pattern in ("*.py", "*/*.py") for file in Path(script.code).glob(pattern))
    return any(READS_OPTIONS.search(file.read_text(errors="replace")) for file in others)
