"""Specs and data that come from a form or from Python, and not from a file of the user's."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import yaml

from trainway.core.errors import BadInput
from trainway.core.files import write_atomically
from trainway.core.home import Home, starting_folder
from trainway.core.text import decode_text
from trainway.recipes.registry import recipe_defaults
from trainway.runs.run import Run
from trainway.spec import yaml_text
from trainway.spec.fields import to_name
from trainway.spec.load import convert_sweep_values, resolve_paths, unchecked_spec
from trainway.spec.migrations import Tree


def keep_upload(home: Home, name: str, content: bytes) -> Path:
    """Store uploaded bytes in the home under their digest, and return the file's path."""
    plain = to_name(PurePosixPath(name.replace("\\", "/")).name[-100:])
    path = home / "uploads" / hashlib.sha256(content).hexdigest()[:12] / plain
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


def store_run_spec(run: Run) -> str:
    """Store a run's spec as a file for another run like it, and return its path."""
    record = run.read()
    model = {"model": record.own_model} if record.own_model else {}
    return _keep_spec(run.home, run.spec.name, record.spec | model)


def values_of(spec: str) -> dict[str, str]:
    """Return each setting as a form shows it. One that is wrong shows its default."""
    values = {}
    for key, value in unchecked_spec(spec, defaults=recipe_defaults).flat().items():
        if isinstance(value, list) and key.startswith("scale."):
            value = ",".join(map(str, value))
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
