"""Specs and data that come from a form or from Python, and not from a file of the user's."""

from __future__ import annotations

import hashlib
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import yaml

from trainway.core.errors import BadInput
from trainway.core.files import write_atomically
from trainway.core.formatting import value_text
from trainway.core.home import Home, starting_folder
from trainway.core.text import decode_text
from trainway.data.store.versions import Store
from trainway.recipes.registry import recipe_defaults
from trainway.runs.record import Record
from trainway.spec import yaml_text
from trainway.spec.borrowed import BorrowedSpec, borrow
from trainway.spec.fields import FILL_IN, recipe_to_write, to_name
from trainway.spec.load import convert_sweep_values, resolve_paths, unchecked_spec, written_values
from trainway.spec.migrations import Tree
from trainway.spec.model import flatten

MAX_NAME = 60  # characters, of up to four bytes each


def keep_upload(home: Home, name: str, content: bytes) -> Path:
    """Store uploaded bytes in the home under their digest, and return the file's path.

    The folder is called after the file, since a script's spec takes its folder's name.
    """
    given = PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).name
    stem, dot, suffixes = re.sub(r"[^\w.-]+", "-", given[-MAX_NAME:]).partition(".")
    stem = stem.strip("-") or "upload"
    folder = home / "uploads" / hashlib.sha256(content).hexdigest()[:12] / stem
    path = folder / f"{stem}{dot}{suffixes}"
    if not path.exists():
        write_atomically(path, content)
    return path


def _keep_spec(home: Home, name: str, tree: Tree) -> str:
    text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)
    return str(keep_upload(home, f"{name}.yaml", text.encode()))


def store_uploaded_spec(home: Home, name: str, content: bytes) -> str:
    """Store an uploaded spec, and return its path.

    Its relative paths start where the servers were started.
    """
    if len(content) > yaml_text.MAX_BYTES:
        raise BadInput(
            f"{name} is larger than {yaml_text.MAX_BYTES // 1024} KiB, the limit for settings.",
            code="client.spec_too_large",
        )
    tree = yaml_text.parse(decode_text(content), name)
    if not isinstance(tree, dict):
        raise BadInput(
            f"{name} does not hold `key: value` lines.", code="client.spec_not_a_mapping"
        )
    if isinstance(tree.get("script"), dict):
        tree["script"].setdefault("code", ".")
    if isinstance(tree.get("model"), dict):
        if "args" in tree["model"]:
            tree["model"]["args"] = yaml_text.convert_scalars(tree["model"]["args"])
        module = str(tree["model"].get("name")).partition(":")[0].partition(".")[0]
        if ":" in str(tree["model"].get("name")) and any(
            starting_folder().glob(f"{to_name(module)}*")
        ):
            tree["model"].setdefault("code", ".")
    convert_sweep_values(tree)
    anchored = {key: resolve_paths(key, value, starting_folder()) for key, value in tree.items()}
    return _keep_spec(home, PurePosixPath(name).stem, anchored)


@dataclass(frozen=True)
class RunSpec:
    """A spec for another run like an earlier one.

    Attributes:
        path: Its file in the home, which `train` takes.
        text: Its YAML.
        withheld: By key, the values of a read-only run that are left out, or replaced by `FILL_IN`.
    """

    path: str
    text: str
    withheld: Tree


def store_run_spec(home: Home, record: Record, is_read_only: bool) -> RunSpec:
    """Store a run's spec as a file for another run like it.

    Raises:
        BadInput: If Trainway did not make the run.
    """
    if not record.is_from_trainway:
        raise BadInput(
            f"The run {record.run_id} was not made by Trainway, so it has no spec.",
            "`trainway init` writes one for its script.",
            code="run.not_from_trainway",
        )
    tree = record.spec | ({"model": record.own_model} if record.own_model else {})
    spec = _with_own_copy(home, record, borrow(tree)) if is_read_only else BorrowedSpec(tree, {})
    if "recipe" in spec.tree:
        spec.tree["recipe"] = recipe_to_write(spec.tree["recipe"])
    path = keep_upload(home, f"{to_name(record.name)}.yaml", spec.text().encode())
    return RunSpec(str(path), spec.text(), spec.withheld)


def _with_own_copy(home: Home, record: Record, spec: BorrowedSpec) -> BorrowedSpec:
    """Point a borrowed spec at this home's version of the very same data, if it has one."""
    store, data = Store(home), spec.tree.get("data")
    if record.dataset and isinstance(data, dict) and data.get("source") == FILL_IN:
        for version in (one for name in store.names() for one in store.versions(name)):
            if version.digest == record.dataset.digest:
                data["source"] = f"{version.name}:{version.version}"
                del spec.withheld["data.source"]
                break
    return spec


def values_of(spec: str, overrides: Sequence[str] = ()) -> dict[str, str]:
    """Return each setting as a form shows it. One that is wrong shows as it is written."""
    values, valid = {}, unchecked_spec(spec, overrides, recipe_defaults)
    accepted = flatten(valid.model_dump(exclude_unset=True))
    wrong = {key: value for key, value in written_values(spec).items() if key not in accepted}
    for key, value in (valid.flat() | wrong).items():
        if isinstance(value, list) and key.startswith("scale."):
            value = ",".join(map(str, value))
        elif isinstance(value, list):
            value = value_text(value)
        values[key] = "" if value is None else str(value)
    return values


def overrides_from(usual: Mapping[str, str], chosen: Mapping[str, str], lines: str) -> list[str]:
    """Return `KEY=VALUE` for each `chosen` value that is not the `usual` one, and then the `lines`."""
    changed = [
        f"{key}={text.strip()}"
        for key, text in chosen.items()
        if text.strip() != usual.get(key, "")
    ]
    return changed + [line.strip() for line in lines.splitlines() if line.strip()]


def command_for(spec: str, overrides: Sequence[str], flow: str = "train") -> str:
    words = [word for override in overrides for word in ("--set", override)]
    return shlex.join(["trainway", flow, spec, *words])
