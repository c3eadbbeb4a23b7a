"""Making someone else's spec safe to start from.

Its paths, names and commands mean something else in this home, and anyone may have written them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from trainway.spec.fields import DATASET_VERSION, FILL_IN, IMPORT_PATH, is_under, overlap
from trainway.spec.load import IMPORT_KEYS, PATH_KEYS, PROFILE_KEYS, TEXT_KEYS
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec

# These belong to a person or a site, and a run can do without them.
LEFT_OUT = (
    *("env", "webhook", "tags", "gate.accept", "retrain.on_drift", *PROFILE_KEYS),
    *("compute.queue", "compute.priority", "compute.launcher_args", "compute.rendezvous_endpoint"),
)
# These name files or code. Without them it would be another run, so the user must give them.
TO_FILL_IN = (
    *PATH_KEYS,
    *("gate.datasets", "environment.image"),
    *("script.command", "script.evaluate", "script.resume", "script.load"),
    *("script.uses", "script.dataset"),
)
PUBLIC_SOURCE = re.compile(r"(https?|builtin)://(?!.*\$\{)\S+")
PATH_OR_VARIABLE = re.compile(r"^[/~]|(^|/)\.\.(/|$)|\$\{|:/")
SWEPT = "sweep.space."


@dataclass(frozen=True)
class BorrowedSpec:
    """A spec without what is not safe to take over.

    Attributes:
        tree: The settings, with `FILL_IN` where the user must give one.
        withheld: The original value of each setting that is left out or to be filled in, by key.
    """

    tree: Tree
    withheld: Tree

    def text(self) -> str:
        """Write the spec as YAML, with the withheld values in comments above it."""
        lines = [
            f"#   {json.dumps(key)[1:-1]}: {json.dumps(value)}"
            for key, value in self.withheld.items()
        ]
        heading = f"# Not taken over. Replace each {FILL_IN}, and copy only what you trust:"
        body = yaml.safe_dump(self.tree, sort_keys=False, allow_unicode=True)
        return "\n".join([heading, *lines, body]) if lines else body


def borrow(spec: Tree) -> BorrowedSpec:
    """Take over those settings of someone else's spec that mean the same here, and run nothing."""
    withheld: Tree = {}
    defaults = Spec(name="any").flat() | {"data.dask": "auto", "sweep.dask": "auto"}

    def kept(settings: Tree, section: str) -> Iterator[tuple[str, object]]:
        for name, value in settings.items():
            key = f"{section}{name}"
            setting = key.removeprefix(SWEPT)
            if is_under(setting, LEFT_OUT):
                if value not in (None, [], {}, defaults.get(key)):
                    withheld[key] = value
            elif isinstance(value, dict) and (key in ("sweep", "sweep.space") or not _is_leaf(key)):
                yield name, dict(kept(value, f"{key}."))
            elif any(_is_unsafe(setting, text) for text in _texts_in(value)):
                withheld[key] = value
                yield name, FILL_IN
            else:
                yield name, value

    known = {name: value for name, value in spec.items() if name in Spec.model_fields}
    return BorrowedSpec(dict(kept(known, "")), withheld)


def _is_leaf(key: str) -> bool:
    """Tell whether a setting is judged as a whole, though its value may be a mapping."""
    return key.startswith((SWEPT, "model.args.")) or is_under(key, (*TO_FILL_IN, *IMPORT_KEYS))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif value is not None:
        yield str(value)


def _is_unsafe(key: str, text: str) -> bool:
    if key == "data.source":
        return not PUBLIC_SOURCE.fullmatch(text)
    # A sweep may vary a whole section, which then holds the setting.
    if any(overlap(key, one) for one in TO_FILL_IN):
        return True
    names_code = any(overlap(key, one) for one in (*IMPORT_KEYS, "model.args"))
    may_be_code = names_code and IMPORT_PATH.search(text)
    may_be_data = key.startswith(TEXT_KEYS) and DATASET_VERSION.fullmatch(text)
    return bool(may_be_code or may_be_data or PATH_OR_VARIABLE.search(text))
