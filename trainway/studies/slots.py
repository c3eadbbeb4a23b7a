"""Dividing a target between trials that run side by side."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from trainway.pipeline.sweep_space import corners, trial_count
from trainway.runs.run import Run
from trainway.spec.fields import megabytes_in
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.targets.topology import BYTES_PER_RANK, Node

REMOTE_AT_ONCE = 4
TPE_SHARE = 3  # it can learn only from trials that have ended, so at most a third run at once


@dataclass(frozen=True)
class Slots:
    """How many trials run at once, and the settings that give each its share. Each reserves its own GPUs."""

    count: int = 1
    settings: Tree = field(default_factory=dict)  # in place of the spec's `auto`


def for_sweep(run: Run, python: str) -> Slots:
    """Divide the run's target between its trials, and warn if fewer fit than `sweep.parallel`."""
    sweep = run.spec.sweep
    assert sweep
    node = run.target.describe_node(run.spec.compute, python) if run.target.takes_turns else None
    slots = divide(run.spec, node)
    if sweep.parallel != "auto" and slots.count < min(sweep.parallel, trial_count(sweep)):
        run.log.warning(
            f"sweep.parallel is {sweep.parallel}, but the target has room for {slots.count}."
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
    memory = megabytes_in(compute.memory) * 2**20 if compute.memory else 4 * BYTES_PER_RANK * ranks
    room = min(node.cores // (ranks * max(threads)), node.memory // memory)
    on_devices = node.devices and set(values_of("compute.device", compute.device)) != {"cpu"}
    groups = max(1, node.copies // compute.nodes)  # of machines that each take whole trials
    if on_devices:
        room = min(room, node.devices // ranks)
    count = min(wanted, groups * max(1, room))
    settings = {"compute.processes_per_node": 1} if sizes == ["auto"] else {}
    if compute.threads == "auto":
        settings["compute.threads"] = max(1, node.cores // (math.ceil(count / groups) * ranks))
    return Slots(count, settings)
