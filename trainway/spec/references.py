"""The settings that name what a run builds on: registered models, dataset versions and files."""

import re
from collections.abc import Mapping
from typing import Any

from trainway.spec.fields import NAME

MODEL_VERSION = re.compile(rf"{NAME}(?:@[\w-]+|/\d{{1,9}})")
WEIGHTS, USES = "model.weights", "script.uses"


def is_model(value: object) -> bool:
    """Tell whether a setting's value is `NAME@ALIAS` or `NAME/3`. A spec's paths are absolute."""
    return isinstance(value, str) and bool(MODEL_VERSION.fullmatch(value))


def _within(tree: object, *names: str) -> object:
    """Look up a nested value. A colleague's spec may have any shape."""
    for name in names:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def references_in(spec: Mapping[str, Any]) -> dict[str, str]:
    """Return, by dotted key, a registered `model.weights` and each value of `script.uses`."""
    weights, uses = _within(spec, "model", "weights"), _within(spec, "script", "uses")
    found = {WEIGHTS: str(weights)} if is_model(weights) else {}
    if isinstance(uses, dict):
        found |= {f"{USES}.{name}": str(value) for name, value in uses.items()}
    return found


def swept_references_in(spec: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return, by dotted key, the values that a sweep lists for those settings."""
    space = _within(spec, "sweep", "space")
    if not isinstance(space, dict):
        return {}
    return {
        key: values
        for key, values in space.items()
        if (key == WEIGHTS or key.startswith(f"{USES}.")) and isinstance(values, list)
    }


def all_references_in(spec: Mapping[str, Any]) -> list[str]:
    """List all that a spec builds on, with what any trial of its sweep would."""
    swept = (str(one) for values in swept_references_in(spec).values() for one in values if one)
    return list(dict.fromkeys([*references_in(spec).values(), *swept]))


def parents_in(spec: Mapping[str, Any], *others: str | None) -> list[str]:
    """List the registered models among `others` and a spec's references, each once."""
    named = dict.fromkeys([*others, *references_in(spec).values()])
    return [one for one in named if one and is_model(one)]
