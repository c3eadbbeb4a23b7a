"""Fingerprint a run's data, spec, code and environment, so that an unchanged retrain is skipped."""

import os
from pathlib import Path

from trainway.core.files import digest_of, file_digest
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import fingerprint, list_files
from trainway.environments import snapshots
from trainway.pipeline.references import digest_references
from trainway.recipes.registry import recipe_of
from trainway.runs.record import Record
from trainway.runs.results import Dataset, Environment
from trainway.runs.run import Run
from trainway.spec.load import put
from trainway.spec.migrations import Tree, in_first_spelling
from trainway.spec.references import references_in

# They say where the data comes from, how a job waits, or who is told. The dataset has its own digest.
WITHOUT_EFFECT: Tree = {
    "data": {"source", "dask", "workers", "copy"},
    "script": {"rank_variables"},
    "compute": {"memory", "queue", "priority"},
    **dict.fromkeys(("retrain", "sweep", "scale", "webhook"), True),
}
COMPARED = ("data", "spec", "code", "environment")
PARENTS = "parents"  # the models, datasets and files that it builds on, for a run that has any


def fingerprint_of(run: Run, dataset: Dataset | None, environment: Environment) -> dict[str, str]:
    """Compute a digest for each part in `COMPARED`, and one of the `network` alone, for warm starts."""
    record, model = run.read(), run.spec.model
    first_weights = []
    if model.weights and os.path.isfile(model.weights):
        first_weights.append(file_digest(Path(model.weights)))
    if os.path.isabs(model.name) and os.path.isdir(model.name):
        first_weights.append(fingerprint(list_files(Path(model.name), Findings())))
    settings = in_first_spelling(run.spec.model_dump(mode="json", exclude=WITHOUT_EFFECT))
    for key in references_in(record.spec):  # Their content counts, under whatever name.
        put(settings, key, "")
    parents = digest_references(run.home, record.spec)
    return {
        **({PARENTS: parents} if parents else {}),
        "data": dataset.digest if dataset else "",
        "spec": digest_of([settings, first_weights]),
        "code": _code_digest(run, record.library),
        "environment": environment.digest,
        "network": digest_of([model.name, model.args]),
    }


def changes_since(
    earlier: Record, run: Run, dataset: Dataset | None, environment: Environment
) -> list[str]:
    """List the parts in which the run differs from an earlier one. Trainway's own code does not count."""
    current = fingerprint_of(run, dataset, environment) | {
        "code": _code_digest(run, earlier.library)
    }
    parts = (*COMPARED, PARENTS)
    changed = [part for part in parts if current.get(part) != earlier.fingerprint.get(part)]
    if "environment" in changed and _has_only_upgraded_trainway(run, earlier):
        changed.remove("environment")
    if "spec" in changed and _has_only_a_new_default(run, earlier):
        changed.remove("spec")
    return changed


def _has_only_a_new_default(run: Run, earlier: Record) -> bool:
    """Tell whether a script's spec differs only in `gate.metric`, whose default was `accuracy` in 0.2."""
    if (
        run.read().library == earlier.library
        or not run.spec.script
        or run.spec.gate.metric != "auto"
    ):
        return False
    settings = in_first_spelling(run.spec.model_dump(mode="json", exclude=WITHOUT_EFFECT))
    settings["gate"]["metric"] = "accuracy"
    return digest_of([settings, []]) == earlier.fingerprint.get("spec")


def _has_only_upgraded_trainway(run: Run, earlier: Record) -> bool:
    """Tell whether the environment differs only by an upgrade of Trainway.

    A new release may bring new dependencies along. Every other package must be as it was.
    """
    if run.read().library == earlier.library:
        return False
    before = _packages(Run(run.home, earlier.run_id))
    return bool(before) and before <= _packages(run)


def _packages(run: Run) -> set[tuple[str, str]]:
    return {pin for pin in run.packages().items() if pin[0] != "trainway"}


def _code_digest(run: Run, snapshot_digest: str) -> str:
    """Digest the user's code together with a snapshot of Trainway."""
    if copy := run.read().inputs.get("code"):  # a resumed run's, whose original may have gone
        return digest_of([snapshot_digest, Path(copy).name])
    files = recipe_of(run.spec).code_files(run.spec, run.home)
    return digest_of(
        [snapshot_digest] if files is None else [snapshot_digest, snapshots.digest(files)]
    )
