"""Keeping secrets out of a spec, which is stored, logged to MLflow and shown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trainway.core.credentials import find_credential, is_secret
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import flatten

MASK = "***"
ADVICE = (
    "a spec is stored and logged, so it holds no secrets. Write ${NAME} in its place, and export "
    "NAME where the job runs: in this shell, or with the profile's `setup` or `secrets`."
)
NAMED_VALUES = ("env.", "script.params.", "model.args.", "tags.", "sweep.space.")
COMMANDS = ("script.command", "script.evaluate", "script.resume", "compute.launcher_args")
# As in a command, a connection string, a URL's query or JSON.
WITHIN_TEXT = re.compile(
    r"""(?<![\w-])--?([A-Za-z][\w.-]{0,80}) +["']?(?!-)(?=([^\s"']{1,200}))|"""
    r"""(?<![\w.-])-{0,2}([A-Za-z][\w.-]{0,80})(?:=|["']: *|: Bearer )["']?(?=([^\s"';&,]{1,200}))"""
)


def secret_issues(tree: Mapping[str, Any]) -> Iterator[ValidationIssue]:
    """Find the secrets in a spec's or a profile's settings, by their names or by their form."""
    for key, value in flatten(dict(tree)).items():
        if key != "webhook" and (what := _secret_in(key, value)):
            yield ValidationIssue(key, MASK, f"{what} looks like a secret, and {ADVICE}")


def _secret_in(key: str, value: object) -> str | None:
    """Say which part of a setting is a secret, in words that do not repeat it."""
    texts = [str(one) for one in value] if isinstance(value, list) else [str(value)]
    if find_credential(whole := " ".join(texts)):
        return "a part of it"
    name = key.rpartition(".")[2]
    is_variable = key.startswith("env.")
    if key.startswith(NAMED_VALUES) and any(is_secret(name, one, is_variable) for one in texts):
        return "it"
    if not key.startswith((*NAMED_VALUES, *COMMANDS)):
        return None
    for match in WITHIN_TEXT.finditer(whole):
        name = match[1] or match[3]
        if is_secret(name, match[2] or match[4], name.lower() == "pwd" or name.isupper()):
            return f"the value of {name}"
    return None


def for_sharing(spec: Mapping[str, Any]) -> Tree:
    """Return a stored spec without its webhook, whose address lets anyone post there."""
    return {**spec, "webhook": None}
