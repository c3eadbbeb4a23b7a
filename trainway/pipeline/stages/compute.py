"""Stage 3: the ranks and threads that fit, and the folders that they will read."""

import sys
from dataclasses import replace

from trainway.core.caches import is_cached
from trainway.core.errors import DamagedFile
from trainway.data.store.versions import Store
from trainway.environments import snapshots
from trainway.pipeline.cpu_layout import time_layouts
from trainway.pipeline.stages import stage
from trainway.recipes.registry import recipe_of
from trainway.runs.record import Record
from trainway.runs.results import Batch, Compute, Dataset, Environment
from trainway.runs.run import Run
from trainway.runtime.job import Topology
from trainway.spec.model import Spec
from trainway.targets import topology
from trainway.targets.base import Target


def _stored(record: Record) -> Compute:
    assert record.compute and record.batch
    return Compute(topology=record.compute, batch=record.batch, inputs=record.inputs)


@stage("compute", _stored)
def provision_compute(run: Run, dataset: Dataset | None, environment: Environment) -> Compute:
    """Choose the topology, make sure that the target can provide it, and pack the data for it."""
    is_new, compute = not run.read().compute, plan_compute(run, environment.python)
    for warning in run.target.provision(run.spec.compute, compute.topology) or ():
        run.log.warning(warning)
    run.store.save(compute)  # which keeps the batch, should packing be interrupted
    # A resumed run reads what it began with.
    compute = compute.model_copy(update={"inputs": compute.inputs or prepare_inputs(run, dataset)})
    shape = time_layouts(run, compute) if is_new else compute.topology
    run.log.info(
        f"Compute: device {shape.device}, nodes {shape.nodes}, "
        f"ranks per node {shape.processes_per_node}, threads {shape.threads}."
    )
    return compute.model_copy(update={"topology": shape})


def plan_compute(run: Run, python: str) -> Compute:
    """Choose the topology and the batch for the target's nodes. Nothing is reserved."""
    spec, record = run.spec, run.read()
    if record.batch and (share := spec.train.batch_size_per_process):
        # Resumed on other ranks, a run keeps the batch that its steps are counted in.
        scale = (record.batch.batch_size // share) ** spec.train.lr_scaling
        kept = record.batch.model_dump() | {"lr": spec.train.lr * scale}
        spec = spec.model_copy(update={"train": spec.train.model_copy(update=kept)})
    chosen, warnings = resolve_topology(spec, run.target, python, record.compute)
    for warning in (*warnings, *recipe_of(spec).warnings(spec)):
        run.log.warning(warning)
    batch_size, lr = topology.global_batch(spec.train, chosen.ranks)
    batch = Batch(batch_size=batch_size, lr=lr, batch_size_per_process=None)
    return Compute(topology=chosen, batch=batch, inputs=record.inputs)


def resolve_topology(
    spec: Spec, target: Target, python: str, earlier: Topology | None = None
) -> tuple[Topology, list[str]]:
    """Choose the ranks and threads for a spec's `compute`, and return them with any warnings."""
    node, recipe = target.describe_node(spec.compute, python), recipe_of(spec)
    # Only the built-in loop is known to gain from several ranks on CPUs.
    several, threads = recipe.has_training_loop, recipe.threads_per_rank(spec)
    chosen, warnings = topology.choose(
        spec.compute, spec.train, node, several, threads, earlier, recipe.samples_per_device
    )
    ranks, is_open = chosen.processes_per_node, spec.compute.processes_per_node == "auto"
    if is_open and spec.compute.threads == "auto" and ranks < node.devices and not node.is_shared:
        # With fewer of a node's GPUs, a job may also get fewer of its cores.
        fewer = spec.compute.model_copy(update={"processes_per_node": ranks})
        share = max(1, target.describe_node(fewer, python).cores // ranks)
        chosen = replace(chosen, threads=min(chosen.threads, share))
    return chosen, warnings


def prepare_inputs(run: Run, dataset: Dataset | None) -> dict[str, str]:
    """Have the recipe pack what its job reads, and return those folders relative to the home."""
    version = Store(run.home).find(str(dataset)) if dataset else None
    inputs = recipe_of(run.spec).prepare(run, version)
    return {name: str(path.relative_to(run.home.root)) for name, path in inputs.items()}


def restore_inputs(run: Run) -> None:
    """Make again what a resumed run's jobs read, if it has been damaged meanwhile.

    Raises:
        DamagedFile: If that is code, and the original has changed since.
    """
    record, home = run.read(), run.home
    if not snapshots.is_intact(run.library):
        snapshots.take_snapshot(home, snapshots.library_files())
    paths = {name: home / path for name, path in record.inputs.items()}
    # One that was never here is on the target.
    expected = {n: p for n, p in paths.items() if run.target.is_this_machine or p.exists()}
    lost = [name for name, path in expected.items() if not is_cached(path)]
    if lost and "training" in record.stages and run.library.exists():
        again = prepare_inputs(run, record.dataset)
        run.store.add_inputs(
            {name: again[name] for name in lost if name in again and name != "code"}
        )
    for path in (run.library, *([paths["code"]] if "code" in lost else [])):
        if not path.exists():
            cause = (
                f"The run's copy of its code, {path}, is damaged, and the code has changed since."
            )
            raise DamagedFile(cause, "Start a new run.")


def default_python(target: Target) -> str:
    """Return an interpreter that can be asked about devices before any environment is built."""
    return target.profile.python or sys.executable
