"""Reading YAML as its author meant it.

YAML's own guesses turn `02:00:00` into 7200, `1e-3` into text, `no` into false and `1.10` into 1.1.
Here every scalar but null stays text, and the field that receives it decides what it is.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import yaml

from trainway.core.errors import BadInput
from trainway.core.text import decode_text
from trainway.spec.migrations import Tree

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000


class Unquoted(str):
    """A scalar without quotes, which may stand for a number or a boolean."""


yaml.SafeDumper.add_representer(Unquoted, lambda dumper, text: dumper.represent_str(str(text)))


def read_file(path: Path) -> Tree:
    """Read a YAML file of settings.

    Raises:
        BadInput: If it is unreadable, too large, not YAML, or not a mapping.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(
            f"Cannot read {path}: {error.strerror}.", code="spec.unreadable_file"
        ) from error
    if len(raw) > MAX_BYTES:
        raise BadInput(
            f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for settings.",
            code="spec.too_large",
        )
    tree = parse(decode_text(raw), str(path))
    if not isinstance(tree, dict):
        found = "is empty" if tree is None else "does not hold `key: value` lines"
        raise BadInput(
            f"{path} {found}.",
            "A key is followed by a colon and a space.",
            code="spec.not_a_mapping",
        )
    return tree


def parse(text: str, origin: str) -> Any:
    """Parse YAML, with every scalar but null as text. Errors refer to it as `origin`."""
    try:
        # The scanner slows quadratically with nesting, so depth is checked while it reads.
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise BadInput(
                    f"{origin} nests more than {MAX_DEPTH} levels deep.", code="spec.too_large"
                )
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tab = "\t" in "".join(text.splitlines()[line - 1 : line])
        raise BadInput(
            f"{origin}, line {line}, is not valid YAML: {error.problem}.",
            "Use spaces, not tabs." if tab else "Check its indentation and quotes.",
            code="spec.invalid_yaml",
        ) from error
    except yaml.YAMLError as error:
        raise BadInput(
            f"{origin} is not YAML text: {str(error).splitlines()[0]}.", code="spec.invalid_yaml"
        ) from error
    return None if root is None else _Reader(origin).value(root, 0)


class _Reader:
    """A converter of YAML nodes to plain values, which limits how far aliases expand."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.count = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self.count += 1
        if depth > MAX_DEPTH or self.count > MAX_VALUES:
            raise BadInput(
                f"{self.origin} expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels.",
                code="spec.too_large",
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth)
        if node.tag.endswith(":null"):
            return None
        return node.value if getattr(node, "style", None) else Unquoted(node.value)

    def mapping(self, node: yaml.MappingNode, depth: int) -> Tree:
        merged: Tree = {}
        explicit: Tree = {}
        for key, item in node.value:
            where = f"{self.origin}, line {key.start_mark.line + 1}"
            value = self.value(item, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(
                    f"{where}: a key must be plain text.",
                    "Put the value in quotes.",
                    code="spec.invalid_yaml",
                )
            if key.value in explicit:
                raise BadInput(
                    f"{where}: {key.value} is set twice.",
                    "Keep one of them.",
                    code="spec.duplicate_key",
                )
            if key.tag.endswith(":merge"):
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise BadInput(f"{where}: << takes a mapping.", code="spec.invalid_yaml")
                    merged = base | merged
            else:
                explicit[key.value] = value
        return merged | explicit


def parse_value(text: str) -> Any:
    """Parse the right-hand side of an override.

    What is not a list, mapping or null stays as typed.
    """
    if text.strip() in ("null", "~", ""):
        return None
    if (text[0], text[-1]) in (("[", "]"), ("{", "}"), ('"', '"'), ("'", "'")):
        try:
            return parse(text, "The value")
        except BadInput:
            pass
    return Unquoted(text)


def convert_scalars(tree: Any) -> Any:
    """Convert unquoted scalars to JSON's numbers and booleans, for settings that no field types."""
    if isinstance(tree, dict):
        return {key: convert_scalars(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [convert_scalars(value) for value in tree]
    if not isinstance(tree, Unquoted):
        return tree
    if tree.lower() in ("true", "false") or re.fullmatch(r"0|-?[1-9][0-9]{0,30}", tree):
        return json.loads(tree.lower())
    if re.fullmatch(r"-?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?", tree):
        return float(tree)
    return str(tree)
