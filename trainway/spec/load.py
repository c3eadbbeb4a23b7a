"""Loading a spec: the defaults, then the file, then the overrides."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from glob import escape, glob
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trainway.core.errors import BadInput, nearest, suggest
from trainway.core.home import starting_folder
from trainway.spec import yaml_text
from trainway.spec.fields import (
    AZURE_ASSET,
    BUILT_IN,
    DATASET_VERSION,
    FILL_IN,
    IMPORT_PATH,
    OFF,
    URL,
    overlap,
    recipe_to_write,
    resolve_recipe,
    to_name,
)
from trainway.spec.issues import InvalidSpec, ValidationIssue, explain
from trainway.spec.migrations import Tree
from trainway.spec.model import Data, Spec, flatten
from trainway.spec.recipes import BUILT_IN_RECIPES
from trainway.spec.references import USES, WEIGHTS, is_model
from trainway.spec.secrets import MASK, secret_issues

PRESETS = Path(__file__).parents[2] / "deployments"
PATH_KEYS = (
    "data.source",
    "model.weights",
    "model.code",
    "script.code",
    "environment.requirements",
    "environment.conda",
    "environment.dockerfile",
    "compute.accelerate_config",
    "retrain.on_drift",
)
# These name something on a hub, unless there is such a folder.
FOLDER_OR_NAME_KEYS = ("model.name", "model.tokenizer")
IMPORT_KEYS = (
    "recipe",
    "model.name",
    "train.loss",
    "train.transform",
    "train.metrics",
    "train.callbacks",
)
PROFILE_KEYS = ("compute.target", "data.dask", "sweep.dask")
SECTIONS = ("model", "train", "compute", "environment", "gate", "retrain", "env", "tags")
OPEN_SECTIONS = ("env", "tags")  # their keys are the user's, and may hold dots
TEXT_KEYS = ("script.params.", "env.", "tags.")  # where 1.10 is not 1.1
COLUMNS = "data.columns."
ALTERNATIVES = ("train.batch_size", "train.batch_size_per_process")

Check = Callable[[Spec], Iterable[ValidationIssue]]
# A recipe's defaults by dotted key, given the settings so far and the folder that they lie in.
Defaults = Callable[[Tree, Path], Tree]


def presets() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml") if path.stem != "prefect")


def find_spec(name: str) -> Path:
    """Find the file that `name` stands for: the user's if there is one, and else a preset.

    Raises:
        BadInput: If there is neither.
    """
    path = absolute(name, starting_folder())
    if os.path.isfile(path):
        return path
    if name in presets():
        return PRESETS / f"{name}.yaml"
    if os.path.isdir(path):
        advice = f"For a folder of images, write a spec with `data: {{source: {name}}}`."
    else:
        beside = nearest(
            path.name, map(os.path.basename, glob(f"{escape(str(path.parent))}/*.y*ml"))
        )
        advice = (
            f"Did you mean {Path(name).with_name(beside)}?" if beside else suggest(name, presets())
        )
    raise BadInput(f"{name} is neither a spec file nor a preset.", advice, code="spec.not_found")


def read_spec(
    name: str, overrides: Sequence[str], target: str | None, defaults: Defaults, check: Check | None
) -> Spec:
    """Read a spec and make its paths absolute.

    Args:
        name: A file, or a preset's name.
        overrides: Settings as `KEY=VALUE`.
        target: In place of the spec's `compute.target`.
        defaults: Gives those of the spec's recipe.
        check: Looks for further issues, such as files that do not exist.

    Raises:
        InvalidSpec: With all of its issues at once.
    """
    tree, issues = _tree_of(name, overrides, target, defaults)
    return _validate(tree, name, [*issues, *secret_issues(tree)], check)


def unchecked_spec(
    name: str, overrides: Sequence[str] = (), defaults: Defaults = lambda *_: {}
) -> Spec:
    """Read a spec with defaults in place of whatever is wrong."""
    tree = _tree_of(name, overrides, None, defaults)[0]
    convert_sweep_values(tree)
    return _valid_part(tree)


def written_values(name: str) -> Tree:
    """Read the settings that a spec's file holds, by dotted key, whether they are right or not."""
    return flatten(_tree_of(name, (), None, lambda *_: {})[0])


def _tree_of(
    name: str, overrides: Sequence[str], target: str | None, defaults: Defaults
) -> tuple[Tree, list[ValidationIssue]]:
    path = find_spec(name)
    tree = {"name": to_name(path.stem)} | yaml_text.read_file(path)
    for key in (
        *PATH_KEYS,
        *FOLDER_OR_NAME_KEYS,
        *PROFILE_KEYS,
        "sweep.space",
        "gate.datasets",
        USES,
    ):
        if (value := get(tree, key)) is not None:
            put(tree, key, resolve_paths(key, value, path.parent))
    if path.parent == PRESETS and tree.get("recipe") in BUILT_IN_RECIPES:
        tree["recipe"] = f"{BUILT_IN}{tree['recipe']}"
    chosen = [f"compute.target={target}"] if target else []
    issues = list(_override(tree, [*overrides, *chosen]))
    folder = starting_folder() if path.parent == PRESETS else path.parent
    recipe = {"recipe": resolve_recipe(tree["recipe"])} if "recipe" in tree else {}
    for key, value in defaults(tree | recipe, folder).items():
        if get(tree, key) is None and isinstance(tree.get(key.partition(".")[0]) or {}, dict):
            put(tree, key, value)
    named = [get(tree, key) for key in IMPORT_KEYS] + [get(tree, "sweep.space")]
    paths = IMPORT_PATH.findall(str(named))
    if not get(tree, "model.code") and any(holds_module(folder, path) for path in paths):
        put(tree, "model.code", str(folder))
    # Only now, since a plugin's module belongs to its package even if it lies beside the spec.
    return tree | recipe, issues


def revise(stored: Tree, overrides: Sequence[str], origin: str, check: Check | None = None) -> Spec:
    """Apply further overrides to a stored spec, and validate it again."""
    tree = copy.deepcopy(stored)
    issues, before = list(_override(tree, overrides)), list(secret_issues(stored))
    issues += [issue for issue in secret_issues(tree) if issue not in before]
    return _validate(tree, origin, issues, check)


def shortest_tree(spec: Spec, defaults: Defaults) -> Tree:
    """Return the fewest settings that a file needs to give this spec, wherever it lies."""
    tree, whole = spec.model_dump(mode="json", exclude_defaults=True), spec.model_dump(mode="json")
    for key in (*defaults(tree, starting_folder()), "compute.launcher"):  # a profile may have one
        if get(whole, key) is not None:
            put(tree, key, get(whole, key))
    if "recipe" in tree:
        tree["recipe"] = recipe_to_write(spec.recipe)
    return tree


def data_settings(given: Tree, overrides: Sequence[str] = ()) -> Data:
    """Validate a `data` section by itself.

    Values of None are left out, and overrides may omit `data.`.
    """
    values = {key: value for key, value in given.items() if value is not None}
    tree = {"data": resolve_paths("data", values, starting_folder())}
    issues = list(_override(tree, [f"data.{one.removeprefix('data.')}" for one in overrides]))
    if DATASET_VERSION.fullmatch(source := str(tree["data"].get("source"))):
        raise BadInput(
            f"{source} is registered already.",
            "Use it as a spec's data.source.",
            code="dataset.already_registered",
        )
    try:
        data = Data.model_validate(tree["data"])
    except ValidationError as error:
        issues += explain(error, Data)
    if issues:
        raise InvalidSpec("The command", issues)
    return data


def _validate(tree: Tree, origin: str, issues: list[ValidationIssue], check: Check | None) -> Spec:
    tree = {key: value for key, value in tree.items() if value is not None or key not in SECTIONS}
    _refuse_placeholders(tree, origin, issues)
    if get(tree, "model.args") is not None:
        put(tree, "model.args", yaml_text.convert_scalars(get(tree, "model.args")))
    convert_sweep_values(tree)
    if all(get(tree, key) is not None for key in ALTERNATIVES):
        problem = f"set this or {ALTERNATIVES[0]}, not both."
        issues.append(ValidationIssue(ALTERNATIVES[1], get(tree, ALTERNATIVES[1]), problem))
    try:
        spec = Spec.model_validate(tree)
    except ValidationError as error:
        params = get(tree, "script.params")
        custom_keys = (
            [f"script.params.{name}" for name in params] if isinstance(params, dict) else []
        )
        issues += explain(error, Spec, custom_keys)
        spec = _valid_part(tree)
    if check:
        # A setting that was dropped as invalid has been reported already.
        known = [issue.key for issue in issues]
        issues += [m for m in check(spec) if not any(overlap(m.key, key) for key in known)]
    if issues:
        masked = {issue.key for issue in issues if issue.value == MASK}
        raise InvalidSpec(origin, [i for i in issues if i.value == MASK or i.key not in masked])
    return spec


def _refuse_placeholders(tree: Tree, origin: str, issues: list[ValidationIssue]) -> None:
    """Refuse a spec that still has values to fill in, before any check acts on the others.

    A script's recipe tells of its own parameters.
    """
    unfilled = [
        ValidationIssue(key, value, "replace this placeholder with a value of your own.")
        for key, value in flatten(tree).items()
        if value == FILL_IN and not key.startswith(TEXT_KEYS)
    ]
    if unfilled:
        raise InvalidSpec(origin, [*issues, *unfilled])


def convert_sweep_values(tree: Tree) -> None:
    """Convert the values in `sweep.space` to numbers and booleans, in place."""
    space = get(tree, "sweep.space")
    if not isinstance(space, dict):
        return
    for key, values in space.items():
        if not (isinstance(values, list) and key.startswith(TEXT_KEYS)):
            space[key] = yaml_text.convert_scalars(values)


def _valid_part(tree: Tree) -> Spec:
    """Build the spec with defaults in place of what is wrong, so that the rest can still be checked."""
    while True:
        try:
            return Spec.model_validate({"name": "unnamed"} | tree)
        except ValidationError as error:
            for item in error.errors():
                path = item["loc"][:-1] if item["type"] == "missing" else item["loc"]
                holder, key = tree, path[0]
                for part in path[1:]:
                    if isinstance(holder.get(str(key)), dict) and part in holder[str(key)]:
                        holder, key = holder[str(key)], part
                holder.pop(str(key), None)


def split_override(override: str) -> tuple[str, str]:
    """Split `KEY=VALUE`. The name of a table's column may itself hold `=`."""
    is_column = override.lstrip().startswith(COLUMNS)
    key, _, value = override.rpartition("=") if is_column else override.partition("=")
    return key.strip(), value


def _override(tree: Tree, overrides: Sequence[str]) -> Iterator[ValidationIssue]:
    keys = [split_override(override)[0] for override in overrides]
    for key, override in zip(keys, overrides, strict=True):
        parts = _split(key) if key.startswith(COLUMNS) else key.split(".")
        if "=" not in override or not all(parts):
            yield ValidationIssue("--set", override, "write it as KEY=VALUE, like train.epochs=3.")
            continue
        value = yaml_text.parse_value(split_override(override)[1])
        if key in ALTERNATIVES and value is not None and isinstance(tree.get("train"), dict):
            for other in set(ALTERNATIVES) - set(keys):
                tree["train"].pop(other.partition(".")[2], None)
        put(tree, key, resolve_paths(key, value, starting_folder()))


def anchor_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the same overrides with absolute paths, for a process that starts in another folder."""
    anchored = []
    for override in overrides:
        key, _, text = override.partition("=")
        value = yaml_text.parse_value(text)
        moved = resolve_paths(key.strip(), value, starting_folder())
        if moved != value and (isinstance(moved, str | list) or key.strip() == USES):
            override = f"{key}={moved if isinstance(moved, str) else json.dumps(moved)}"
        anchored.append(override)
    return anchored


def resolve_paths(key: str, value: Any, base: Path) -> Any:
    """Return a setting's value with any relative path in it made absolute."""
    if isinstance(value, dict):
        return {name: resolve_paths(f"{key}.{name}", item, base) for name, item in value.items()}
    if isinstance(value, list) and key.startswith("sweep.space."):
        return [resolve_paths(key.removeprefix("sweep.space."), item, base) for item in value]
    if isinstance(value, list) and key == "gate.datasets":
        return [resolve_paths(key, item, base) for item in value]
    if not isinstance(value, str) or not value.strip() or value == FILL_IN:
        return value
    if key == "gate.datasets":  # A name that is no file is a registered dataset's.
        path = absolute(value, base)
        return str(path) if "/" in value or os.path.exists(path) else value
    if key == "data.source" and (
        URL.match(value) or DATASET_VERSION.fullmatch(value) or AZURE_ASSET.fullmatch(value)
    ):
        return value
    if key == WEIGHTS and is_model(value) and not os.path.isfile(base / value):
        return value
    if key.startswith(f"{USES}."):
        is_registered = is_model(value) or DATASET_VERSION.fullmatch(value)
        return value if is_registered else str(absolute(value, base))
    if key in FOLDER_OR_NAME_KEYS:
        folder = absolute(value, base)
        marks = ("config.json", "tokenizer_config.json", "tokenizer.json")
        return str(folder) if any(os.path.isfile(folder / mark) for mark in marks) else value
    if key in PATH_KEYS or (key in PROFILE_KEYS and is_profile_file(value) and "://" not in value):
        return str(absolute(value, base))
    return value


def is_profile_file(target: str) -> bool:
    return "/" in target or target.endswith((".yaml", ".yml"))


def absolute(text: str, base: Path) -> Path:
    if "\\" in text and not os.path.exists(base / text):
        text = text.replace("\\", "/")  # written on Windows
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def holds_module(folder: Path, import_path: str) -> bool:
    """Tell whether a folder has the top module of a `module:name`."""
    top = import_path.partition(":")[0].partition(".")[0]
    return os.path.isdir(folder / top) or os.path.isfile(folder / f"{top}.py")


def _split(key: str) -> list[str]:
    if key.startswith(
        (
            "script.params.",
            "script.metrics.",
            "train.metrics.",
            COLUMNS,
            "sweep.space.",
            "gate.require.",
        )
    ):
        return key.split(".", 2)
    return key.split(".", 1 if key.partition(".")[0] in OPEN_SECTIONS else yaml_text.MAX_DEPTH)


def get(tree: Any, key: str) -> Any:
    """Return the value under a dotted key, or None."""
    for part in _split(key):
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def put(tree: Tree, key: str, value: Any) -> None:
    """Set the value under a dotted key, making its sections as needed."""
    *sections, leaf = _split(key)
    for part in sections:
        if not isinstance(tree.get(part), dict):
            # One augmentation can be turned on after `augment: false`; the others stay off.
            off = part == "augment" and str(tree.get(part)).lower() in OFF
            tree[part] = {"crop": False, "flip": False} if off else {}
        tree = tree[part]
    tree[leaf] = value
