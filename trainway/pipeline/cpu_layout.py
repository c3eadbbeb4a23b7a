"""Choosing a small network's ranks and threads by timing them, once for each machine."""

from __future__ import annotations

import platform
import re
from importlib.metadata import version
from pathlib import Path

from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import RunCancelled, TrainwayError
from trainway.core.files import digest_of
from trainway.core.formatting import counted
from trainway.data.store.versions import Store
from trainway.recipes.common.builtin import call_in_environment
from trainway.recipes.registry import recipe_of
from trainway.runs.jobs import can_fork
from trainway.runs.results import Compute
from trainway.runs.run import Run
from trainway.runtime import order
from trainway.runtime.job import Topology
from trainway.runtime.replies import LayoutTime
from trainway.spec.secrets import for_sharing
from trainway.targets import topology

MIN_STEPS = 500  # A shorter run would not win back the probe's seconds.
MUST_GAIN = 1.05  # over the rule's layout
MAX_WAITING = 0.2  # Beyond this share of the time, other programs have spoilt the timing.
TIMED_SETTINGS = ("batch_size", "accumulation", "image_size", "augment", "optimizer", "precision")


def time_layouts(run: Run, compute: Compute) -> Topology:
    """Return the fastest layout on this machine's CPUs, or the planned one if timing does not apply.

    Call it only for a run that has not trained yet.
    """
    planned, spec = compute.topology, run.spec
    if not _is_worth_timing(run, compute):
        return planned
    node = run.target.describe_node(spec.compute, run.python)
    layouts = list(dict.fromkeys([planned, *topology.cpu_layouts(spec.compute, spec.train, node)]))
    if len(layouts) == 1:
        return planned
    pairs = [[one.processes_per_node, one.threads] for one in layouts]
    step = spec.model.name, spec.model.args, spec.train.model_dump(include={*TIMED_SETTINGS})
    key = digest_of([_processor(), version("torch"), pairs, step])
    file = run.home / "cache" / f"layouts-{key[:32]}.json"
    if not (seconds := read_cached(file)):
        if not (seconds := _probe(run, compute, pairs)):
            return planned
        write_cached(file, seconds)
    fastest = min(range(len(layouts)), key=seconds.__getitem__)
    if (gain := seconds[0] / seconds[fastest]) < MUST_GAIN:
        return planned
    ranks = counted(layouts[fastest].processes_per_node, "rank")
    run.log.info(f"On this machine, this network is {gain:.2f} times as fast with {ranks}.")
    return layouts[fastest]


def _is_worth_timing(run: Run, compute: Compute) -> bool:
    spec, record, train = run.spec, run.read(), run.spec.train
    is_open = spec.compute.processes_per_node == spec.compute.threads == "auto"
    is_plain = train.strategy == "ddp" and not (
        train.batch_size_per_process
        or train.deterministic
        or train.compile
        or "code" in compute.inputs
    )
    is_local_training = record.flow in ("train", "retrain") and compute.topology.device == "cpu"
    if not (is_open and is_plain and is_local_training and record.dataset and can_fork(run)):
        return False
    samples = Store(run.home).find(str(record.dataset)).splits.get("train", 0)
    steps = train.epochs * order.steps_per_epoch(samples, train.batch_size)
    return (
        recipe_of(spec).has_small_steps(spec) and min(steps, train.max_steps or steps) >= MIN_STEPS
    )


def _probe(run: Run, compute: Compute, pairs: list[list[int]]) -> list[float] | None:
    """Time a step with each layout, or return None if that cannot be done now."""
    inputs = {name: str(run.home / path) for name, path in compute.inputs.items()}
    request = {"spec": for_sharing(run.read().spec), "inputs": inputs, "layouts": pairs}
    try:
        times: list[LayoutTime] = call_in_environment(
            run, "training.programs.time_layouts", request, "Timing ranks and threads"
        )
    except RunCancelled:
        raise
    except TrainwayError:  # The job meets it again, and has a diagnosis for it.
        return None
    if any(one["waiting"] > MAX_WAITING for one in times):
        run.log.info(
            "This machine is too busy to time ranks and threads, so this run takes the usual "
            "layout. The next one tries again."
        )
        return None
    return [one["seconds"] for one in times]


def _processor() -> str:
    """Describe the processor by its name, family, model and instructions."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    lines = re.findall(r"^(?:model|cpu family|flags|Features|CPU part).*", first, re.M)
    return " ".join([platform.machine(), *lines])
