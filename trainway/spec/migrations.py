"""Migrations between today's settings and those that earlier releases stored or read.

Run records and schedules may hold keys that have since been renamed. An interrupted run's jobs use
an earlier release's code, which refuses newer settings. And digests of settings keep the first
release's spelling, so that an upgrade retrains nothing. A spec file takes only today's keys.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

Tree = dict[str, Any]  # settings as nested JSON objects
Value = TypeVar("Value")

# Today's key, by its former one.
RENAMED = {
    "train.earlier_sizes": "train.progressive_sizes",
    "train.watch": "train.validate",
}
# By version of the job protocol, the settings that it added, with their defaults.
ADDED_IN: dict[int, Tree] = {
    2: {
        "data.encoding": None,
        "data.multi_label": False,
        "data.time": None,
        "data.prompt": None,
        "data.completion": None,
        "model.lora": None,
        "train.early_stopping.better": "auto",
        "train.activation_checkpointing": False,
        "train.cuda_graphs": False,
        "train.data_on_device": False,
        "train.deterministic": False,
        "train.group_by_length": False,
        "train.ema": None,
        "train.threshold": None,
        "train.loss": None,
        "train.transform": None,
        "train.metrics": {},
        "train.callbacks": [],
        "retrain.on_drift": None,
        "compute.min_nodes": None,
        "script.metrics": {},
        "script.checkpoints": None,
        "script.resume": None,
        "script.starts_ranks": None,
        "script.load": None,
        "script.inputs": "auto",
        "script.classes": [],
        "script.normalize": None,
    },
    3: {
        "data.id": None,
        "data.missing": None,
        "data.read_as": {},
        "train.loader_workers": "auto",
        "train.profile": False,
        "compute.memory": None,
        "compute.queue": None,
        "compute.priority": 0,
        "script.rank_variables": False,
        "gate.require": {},
        "gate.slices": "auto",
        "gate.datasets": [],
        "gate.dropped_classes": [],
        "gate.accept": [],
        "script.uses": {},
        "script.dataset": None,
    },
}
ADDED = {key: default for added in ADDED_IN.values() for key, default in added.items()}
# What a job asks its scheduler for, with no bearing on what it computes.
SCHEDULING = ("compute.memory", "compute.queue", "compute.priority")
# No job reads these: the driver uses them to submit it, or to package a script's model.
DRIVER_ONLY = (
    *SCHEDULING,
    "script.rank_variables",
    "script.load",
    "script.inputs",
    "script.classes",
    "script.normalize",
)


def migrate_spec(stored: Tree) -> Tree:
    """Return a stored spec with today's keys, also among those that its sweep varies."""
    spec = dict(stored)
    if train := spec.get("train"):
        spec["train"] = migrate_keys(train, "train.")
    if "command" in (script := spec.get("script") or {}):
        spec["script"] = {"rank_variables": True} | script  # as every script had them up to 0.2
    if sweep := spec.get("sweep"):
        spec["sweep"] = sweep | {"space": migrate_keys(sweep["space"])}
    return spec


def migrate_keys(settings: Mapping[str, Value], section: str = "") -> dict[str, Value]:
    """Rename the former keys among settings, which are dotted keys within `section`."""
    return {
        RENAMED.get(section + key, section + key).removeprefix(section): value
        for key, value in settings.items()
    }


def migrate_overrides(stored: Iterable[str]) -> list[str]:
    """Return a deployment's stored `KEY=VALUE` lines with today's keys."""
    parts = (line.partition("=") for line in stored)
    return [RENAMED.get(key.strip(), key) + equals + value for key, equals, value in parts]


def settings_unknown_to(protocol_version: int) -> list[str]:
    """List the settings that a job of this version of the protocol cannot be given."""
    later = [added for version, added in ADDED_IN.items() if version > protocol_version]
    return [key for added in later for key in added if key not in DRIVER_ONLY]


def spec_for_job(spec: Tree, protocol_version: int) -> Tree:
    """Spell a spec so that a job of this version of the protocol can read it."""
    if protocol_version >= max(ADDED_IN):
        return spec
    spelled = in_first_spelling(spec)
    for key in SCHEDULING:
        section, name = key.split(".")
        spelled.get(section, {}).pop(name, None)
    return spelled


def in_first_spelling(settings: Tree, section: str = "") -> Tree:
    """Spell settings as the first release did: with its keys, and without newer defaults."""
    former = {present: key for key, present in RENAMED.items()}
    spelled = {}
    for name, value in settings.items():
        key = section + name
        if key in ADDED and value == ADDED[key]:
            continue
        if isinstance(value, dict):
            value = in_first_spelling(value, f"{key}.")
        spelled[former.get(key, key).removeprefix(section)] = value
    return spelled
