"""Dividing a target between trials that run side by side."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from trainway.pipeline.sweep_space import corners, trial_count
from trainway.runs.run import Run
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.topology import BYTES_PER_RANK, Node

REMOTE_AT_ONCE = 4
TPE_SHARE = 3  # it can learn only from trials that have ended, so at most a third run at once
DEVICE_VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}


@dataclass(frozen=True)
class Slots:
    """How many trials run at once, and the settings and variables that give each its share."""

    count: int = 1
    settings: Tree = field(default_factory=dict)  # in place of the spec's `auto`
    variables: list[dict[str, str]] = field(default_factory=list)  # that give each its devices


def for_sweep(run: Run, python: str) -> Slots:
    """Divide the run's target between its trials, and warn if fewer fit than `sweep.parallel`."""
    sweep = run.spec.sweep
    assert sweep
    node = (
        run.target.describe_node(run.spec.compute, python) if run.target.is_this_machine else None
    )
    slots = divide(run.spec, node)
    if sweep.parallel != "auto" and slots.count < min(sweep.parallel, trial_count(sweep)):
        run.log.warning(
            f"sweep.parallel is {sweep.parallel}, but this machine has room for {slots.count}."
        )
    return slots


def divide(spec: Spec, node: Node | None) -> Slots:
    """Divide a node's cores, memory and devices between trials.

    Without a `node`, a scheduler gives each trial its own.
    """
    sweep, compute = spec.sweep, spec.compute
    assert sweep
    wanted = trial_count(sweep)
    if sweep.parallel != "auto":
        wanted = min(wanted, sweep.parallel)
    elif sweep.search == "tpe":
        wanted = max(min(2, wanted), wanted // TPE_SHARE)
    if node is None:
        return Slots(wanted if sweep.parallel != "auto" else min(wanted, REMOTE_AT_ONCE))

    def values_of(key: str, fixed: Any) -> list[Any]:
        return corners(sweep.space[key]) if key in sweep.space else [fixed]

    sizes = values_of("compute.processes_per_node", compute.processes_per_node)
    shards = set(values_of("train.strategy", spec.train.strategy)) != {"ddp"}
    if "auto" in sizes and (shards or len(sizes) > 1):
        return Slots()  # which takes the whole machine
    ranks = max(1 if size == "auto" else int(size) for size in sizes)
    threads = [1 if n == "auto" else int(n) for n in values_of("compute.threads", compute.threads)]
    room = min(node.cores // (ranks * max(threads)), node.memory // (4 * BYTES_PER_RANK * ranks))
    on_devices = node.devices and set(values_of("compute.device", compute.device)) != {"cpu"}
    count = max(1, min(wanted, room, node.devices // ranks if on_devices else room))
    settings = {"compute.processes_per_node": 1} if sizes == ["auto"] else {}
    if compute.threads == "auto":
        settings["compute.threads"] = max(1, node.cores // (count * ranks))
    if not (on_devices and (name := DEVICE_VARIABLES.get(node.device))):
        return Slots(count, settings)
    if node.device == "cuda" and "HIP_VISIBLE_DEVICES" in os.environ | spec.env:
        name = "HIP_VISIBLE_DEVICES"  # On ROCm, it overrules CUDA's.
    visible = (spec.env.get(name) or os.environ.get(name) or "").split(",")
    ids = visible if visible[0] else [str(number) for number in range(node.devices)]
    shares = [{name: ",".join(ids[n * ranks : (n + 1) * ranks])} for n in range(count)]
    return Slots(count, settings, shares)
