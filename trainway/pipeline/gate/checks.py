"""Refusing, before the queue, a gate that could not be applied or would be read by a guess."""

from __future__ import annotations

import os
from collections.abc import Iterator

from trainway.core.errors import BadInput, suggest
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.data.formats.table import key_of
from trainway.data.splits.identity import load_samples
from trainway.data.store.versions import Store, Version
from trainway.evaluation.metric_names import direction_of
from trainway.recipes.data_kinds import register
from trainway.recipes.registry import recipe_of
from trainway.runs.run import Run
from trainway.spec.fields import to_name
from trainway.spec.issues import ValidationIssue, missing_path_problem
from trainway.spec.model import Spec

UNCERTAIN = "its name does not make certain whether higher or lower is better."


def gate_issues(home: Home, spec: Spec) -> Iterator[ValidationIssue]:
    """Yield each metric whose direction is uncertain, and each of `gate.datasets` that is missing."""
    sections = {
        "gate": spec.gate,
        "sweep": spec.sweep,
        "train.early_stopping": spec.train.early_stopping,
    }
    for key, section in sections.items():
        metric = section.metric if section else None
        if metric and metric != "auto" and not _has_direction(spec, metric):
            problem = f"{UNCERTAIN} Set {key}.better to higher or lower."
            yield ValidationIssue(f"{key}.metric", metric, problem)
    if spec.scale and spec.scale.metric and not _has_direction(spec, spec.scale.metric):
        problem = f"{UNCERTAIN} Make it gate.metric, and set gate.better."
        yield ValidationIssue("scale.metric", spec.scale.metric, problem)
    for metric, bound in spec.gate.require.items():
        if isinstance(bound, float) and not _has_direction(spec, metric):
            problem = f"{UNCERTAIN} Write {{min: {bound:g}}} or {{max: {bound:g}}}."
            yield ValidationIssue(f"gate.require.{metric}", bound, problem)
    for name in spec.gate.datasets:
        if dataset_problem := _dataset_problem(home, name):
            yield ValidationIssue("gate.datasets", name, dataset_problem)


def _has_direction(spec: Spec, metric: str) -> bool:
    return spec.direction_of(metric) != "auto" or direction_of(metric) is not None


def _dataset_problem(home: Home, name: str) -> str | None:
    if os.path.isabs(name):
        return missing_path_problem(name)
    try:
        Store(home).find(name)
    except BadInput as error:
        return str(error)
    return None


def check_data(run: Run, dataset: Version) -> None:
    """Check `gate.slices` and `gate.datasets` against the run's dataset.

    Raises:
        BadInput: If a column is missing, or a further test set holds another kind of data.
    """
    gate, store = run.spec.gate, Store(run.home)
    for name in gate.datasets:
        open_further_test_set(run, dataset, name)
    kind = recipe_of(run.spec).data_kind_for(run)
    if gate.slices in ("auto", []) or not kind.has_samples:
        return
    kind.require_slices(dataset)
    known = load_samples(store, kind, store.manifest(dataset.digest)).traits.slicings
    for column in gate.slices:
        if key_of(column) not in map(key_of, known):
            raise BadInput(
                f"gate.slices names {column}, which is no column with values that samples share.",
                suggest(column, known, most=30),
                code="gate.unknown_slice_column",
            )


def open_further_test_set(run: Run, dataset: Version, name: str) -> Version:
    """Find one of `gate.datasets`. A file or folder is registered, and read like the run's own data.

    Raises:
        BadInput: If the run's model could not be scored on it.
    """
    store, data = Store(run.home), run.spec.data
    assert data
    kind = recipe_of(run.spec).data_kind_for(run)
    manifest = store.manifest(dataset.digest)
    if os.path.isabs(name):
        settings: dict[str, object] = {"source": name, "splits": {}, "time": None, "copy": True}
        settings |= kind.settings_to_read_like(manifest)
        dataset_name = to_name(f"{dataset.name[:60]}-gate-{digest_of(name)[:6]}")
        data = data.model_copy(update=settings)
        version = register(run.home, dataset_name, data, kind.name, run.progress, held_out=True)
    else:
        version = store.find(name)
    problems = [(one.kind, bool(one.classes), one.report.get("task")) for one in (dataset, version)]
    if kind.has_samples and problems[0] != problems[1]:
        raise BadInput(
            f"{name}, of gate.datasets, holds another kind of data or of labels than {dataset.name}.",
            "Give its file or folder there instead, which is then read like the run's own data.",
            code="gate.mismatched_dataset",
        )
    if absent := kind.missing_input(manifest, store.manifest(version.digest)):
        raise BadInput(
            f"{name}, of gate.datasets, has no {absent}, which the model needs.",
            "If its file has that column, give the file there instead.",
            code="gate.missing_column",
        )
    return version
