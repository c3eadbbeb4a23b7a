"""Turning validation errors into a list that a person can act on."""

from __future__ import annotations

import os
import re
import typing
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from trainway.core.credentials import is_secret_name
from trainway.core.errors import BadInput, nearest, suggest
from trainway.core.privacy import redact
from trainway.spec.migrations import RENAMED

MAX_UNKNOWN_KEYS = 100  # Finding what each was meant to be takes milliseconds.


@dataclass(frozen=True)
class ValidationIssue:
    """One mistake in a spec: the setting's key, its value, and what is wrong with it."""

    key: str
    value: object
    problem: str

    def __str__(self) -> str:
        return f"{self.key} = {self.shown}: {self.problem}"

    @property
    def shown(self) -> str:
        """The value as a message shows it: shortened, and without secrets."""
        if self.value == "***" or is_secret_name(self.key.rpartition(".")[2]):
            return "***"
        text = "null" if self.value is None else redact(repr(self.value))
        return text if len(text) <= 200 else text[:200] + "…"


class InvalidSpec(BadInput):
    """All that is wrong with a spec or a profile. Its `issues` each have a `key` and a `problem`."""

    code = "spec.invalid"

    def __init__(self, origin: str, issues: Sequence[ValidationIssue]) -> None:
        count = f"{len(issues)} mistake{'s' if len(issues) > 1 else ''}"
        super().__init__("\n  ".join([f"{origin} has {count}:", *map(str, issues)]))
        self.args = (origin, issues)
        self.issues = list(issues)

    def details(self) -> dict[str, object]:
        listed = [asdict(issue) | {"value": issue.shown} for issue in self.issues]
        return super().details() | {"mistakes": listed}


def missing_path_problem(path: str) -> str | None:
    """Return the message for a path that does not exist, or None if it does."""
    if os.path.exists(path):
        return None
    parent, name = os.path.split(path)
    neighbours = os.listdir(parent) if os.path.isdir(parent) and os.access(parent, os.R_OK) else []
    return f"no such file or folder. {suggest(name, neighbours, most=0)}".strip()


def explain(
    error: ValidationError, model: type[BaseModel], custom_keys: Sequence[str] = ()
) -> list[ValidationIssue]:
    """Turn pydantic's errors into issues.

    `custom_keys` are those that the user has made up, and are suggested first.

    Raises:
        BadInput: If there are too many unknown keys to explain.
    """
    issues, items = [], error.errors(include_url=False)
    unknown = [item["loc"] for item in items if item["type"] == "extra_forbidden"]
    if len(unknown) > MAX_UNKNOWN_KEYS:
        raise BadInput(
            f"There are {len(unknown):,} unknown keys, such as {'.'.join(map(str, unknown[0]))[:80]}, "
            f"which is over the limit of {MAX_UNKNOWN_KEYS}.",
            "Check that this is the right file.",
            code="spec.too_many_unknown_keys",
        )
    for item in items:
        path = [str(part) for part in item["loc"] if not re.fullmatch(r"\[\w+\]", str(part))]
        value, message = item["input"], item["msg"]
        if item["type"] == "extra_forbidden":
            problem = unknown_key(path, model, custom_keys)
        elif item["type"] == "missing":
            value, problem = None, "this setting is required."
        elif item["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", item["ctx"]["expected"])
            problem = f"not a valid choice. {suggest(str(value), choices)}"
        elif item["type"] == "model_type":
            keys = _keys_under(".".join(path), model)
            problem = f"this is a section, with the keys {', '.join(keys)}."
        elif item["type"] == "float_parsing" and re.fullmatch(r"\d+,\d+", str(value)):
            problem = "write numbers with a decimal point and no thousands separator."
        else:
            problem = message.removeprefix("Value error, ").replace("Input should", "it should")
            problem = problem.partition(", unable to")[0]
            problem += "" if problem.endswith("?") else "."
        issues.append(ValidationIssue(".".join(path), value, problem))
    return issues


def unknown_key(path: list[str], model: type[BaseModel], custom_keys: Sequence[str] = ()) -> str:
    """Compose the message for an unknown key, with the likeliest one that was meant."""
    *section, leaf = path
    if section[:2] == ["sweep", "space"]:
        return "a range has min, max, log and step. Write a setting's key with dots, as train.lr."
    if present := RENAMED.get(".".join(path)):
        return f"no such setting. Did you mean {present}?"
    siblings = _keys_under(".".join(section), model)
    for keys in (custom_keys, [key for key, _ in settings_of(model)]):
        if elsewhere := [key for key in keys if key.rpartition(".")[2] == leaf]:
            return f"no such setting. Did you mean {' or '.join(elsewhere)}?"
    if match := nearest(leaf, siblings) or next((key for key in siblings if leaf in key), None):
        return f"no such setting. Did you mean {'.'.join([*section, match])}?"
    return f"no such setting. Choices here: {', '.join(siblings)}."


def _keys_under(section: str, model: type[BaseModel]) -> list[str]:
    split = (key.rpartition(".") for key, _ in settings_of(model))
    return [leaf for parent, _, leaf in split if parent == section]


def settings_of(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the field of each section and setting."""
    for name, field in model.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if typing.get_origin(kind) is None and isinstance(kind, type):  # noqa: SIM102
                if issubclass(kind, BaseModel):
                    yield from settings_of(kind, f"{prefix}{name}.")
