"""Turning a script's settings, which may be any objects, into JSON values by dotted key."""

from __future__ import annotations

import dataclasses
import enum
import math
import numbers
import os
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

MAX_DEPTH, MAX_ITEMS = 10, 100
MAX_SECTION = 500  # A larger mapping within the settings is a table, like a model's class names.
RESOLVER = re.compile(r"\$\{\s*([\w.-]+)\s*:")
VARIABLE = re.compile(r"\$\{\s*(?:oc\.)?env\s*:\s*['\"]?(\w+)")
# Any other resolver might draw a random number or make a folder, and so is not called a second time.
PURE_RESOLVERS = re.compile(
    r"oc\..*|env|hydra|now|python_version|eval|add|sum|sub(tract)?|mul(t|tiply)?|div(ide)?|min|max|len"
)
variables_read: set[str] = set()  # by the interpolations seen so far


def flatten_settings(settings: object) -> Iterator[tuple[str, Any]]:
    """Yield each setting of a mapping, a namespace, a dataclass or an OmegaConf config."""
    tree = _to_json(settings, 0)
    return _leaves(tree if isinstance(tree, dict) else {}, "")


def _leaves(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _to_json(value: Any, depth: int) -> Any:
    """Convert a value. Of an unknown object only its class is named, since its `repr` may show anything."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return _to_json(value.value, depth + 1)
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if kind.__module__ in ("torch", "datetime") and kind.__name__ != "Tensor":  # like a dtype
        return str(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return _to_json(value.item(), depth + 1)
    if depth < MAX_DEPTH:
        if kind.__module__.startswith("omegaconf."):
            return _to_json(_resolve(value), depth)
        if dataclasses.is_dataclass(kind):
            fields = dataclasses.fields(kind)
            value = {field.name: getattr(value, field.name, None) for field in fields}
        elif kind.__name__.endswith("Namespace"):
            value = vars(value)
        if isinstance(value, Mapping) and (not depth or len(value) <= MAX_SECTION):
            return {str(key): _to_json(one, depth + 1) for key, one in value.items()}
        if isinstance(value, (list, tuple, range)):
            return [_to_json(one, depth + 1) for one in islice(value, MAX_ITEMS)]
    named = getattr(value, "func", value) if kind.__name__ == "partial" else value
    return f"<{getattr(named, '__qualname__', kind.__qualname__)}>"


def _resolve(config: Any) -> Any:
    """Resolve a copy of an OmegaConf config. A value that cannot be resolved stays as it is written."""
    omegaconf = sys.modules["omegaconf"].OmegaConf
    root = config
    path: list[str | int] = []
    while (parent := root._get_parent()) is not None:  # Interpolations start from the root.
        path.insert(0, root._key())
        root = parent
    written = omegaconf.to_container(root, resolve=False)
    copy = omegaconf.create(_escape_impure(written), flags={"allow_objects": True})
    omegaconf.copy_cache(root, copy)
    for key in path:
        written, copy = written[key], copy[key]
    return _read_resolved(written, copy)


def _escape_impure(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _escape_impure(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_escape_impure(value) for value in tree]
    if isinstance(tree, str):
        variables_read.update(VARIABLE.findall(tree))
        if not all(map(PURE_RESOLVERS.fullmatch, RESOLVER.findall(tree))):
            return tree.replace("${", r"\${")
    return tree


def _read_resolved(written: Any, config: Any) -> Any:
    resolved = written.copy()
    for key in written if isinstance(written, dict) else range(len(written)):
        try:
            value = config[key]
        except Exception:  # noqa: BLE001 (It is missing, or a resolver fails. The script may not need it.)
            continue
        is_section = isinstance(written[key], (dict, list))
        resolved[key] = _read_resolved(written[key], value) if is_section else value
    return resolved
