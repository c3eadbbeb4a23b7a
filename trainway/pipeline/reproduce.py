"""Making a run that repeats another, from what the home has kept of that one."""

from __future__ import annotations

import copy
import json
import os
import shutil
import time

from trainway.core.caches import is_cached
from trainway.core.errors import BadInput
from trainway.core.files import write_atomically
from trainway.core.home import Home
from trainway.data.store.versions import Store
from trainway.environments.imports import imported_packages
from trainway.environments.installed import installed_packages
from trainway.pipeline import start as starting
from trainway.pipeline.fingerprint import PARENTS
from trainway.pipeline.references import digest_references, reference_issues
from trainway.recipes.registry import recipe_of
from trainway.runs.control import identity_of
from trainway.runs.git import state as git_state
from trainway.runs.record import STAGES_OF, Record, Stage
from trainway.runs.results import Reproduction
from trainway.runs.run import Run
from trainway.runs.run_index import find_run
from trainway.spec.load import put
from trainway.spec.migrations import Tree
from trainway.spec.references import is_model

FLOW = "reproduce"
ADAPTED = "adapted.json"  # as `training/engine/adaptive_settings.py` writes it
# The packages whose versions decide the numbers. A recipe and the user's imports add their own.
NUMERIC = ("torch", "numpy", "scipy", "scikit-learn", "tokenizers")


def open_reproduction(
    home: Home, original_id: str, run_id: str | None = None, current_packages: bool = False
) -> Run:
    """Store a new run that repeats another, or return the run `run_id` if it exists.

    Raises:
        BadInput: If the original has not trained to its end, or its data or code has gone.
    """
    run = starting.run_called(home, run_id)
    if run.exists():
        return run
    original = _trained_run(find_run(home, original_id))
    earlier = original.read()
    if not _has_inputs(original):
        _require_references(original)
    record = Record(
        run_id=run.id,
        created=time.time(),
        flow=FLOW,
        title=f"{earlier.title or earlier.name}, reproduced",
        request={"run": original.id},
        spec=_stored_spec(original),
        owner=identity_of(),
        stages={name: Stage() for name in STAGES_OF[FLOW]},
        reproduction=Reproduction(of=original.id),
        profile=earlier.profile,
        library=earlier.library,
        git=earlier.git,
        compute=earlier.compute,
        batch=earlier.batch,
        dataset=earlier.dataset,
        doubts=earlier.doubts,
        started_from=earlier.started_from,
        inputs=earlier.inputs if _has_inputs(original) else {},  # or else they are made again
    )
    record.stages["dataset"] = Stage(state="succeeded")
    record.warnings = list(earlier.doubts)
    run.folder.mkdir(parents=True, exist_ok=True)
    _choose_environment(original, run, record, current_packages)
    git_state.copy_patch(original.folder, run.folder)
    run.store.create(record)
    return run


def _trained_run(run: Run) -> Run:
    """Return the run that trained the model, which for a sweep is its best trial."""
    record = run.read()
    if record.sweep and record.sweep.best:
        return Run(run.home, record.sweep.best.run_id)
    if "training" not in record.stages or "output" in record.stages:
        raise BadInput(
            f"The run {run.id} of the flow {record.flow} has trained no model.",
            code="reproduce.no_training",
        )
    if record.stages["training"].state != "succeeded":
        advice = "" if record.skipped else f"`trainway resume {run.id}` takes it up."
        raise BadInput(
            f"The run {run.id} has not trained to its end.", advice, code="reproduce.run_unfinished"
        )
    if not run.library.exists():
        raise BadInput(
            f"The run's copy of Trainway's code, {run.library}, has gone.",
            code="reproduce.missing_code",
        )
    return run


def _has_inputs(original: Run) -> bool:
    """Tell whether the packed data and the initial weights are still there.

    A target keeps its own copies.
    """
    paths = (original.home / name for name in original.read().inputs.values())
    return not original.target.is_this_machine or all(map(is_cached, paths))


def _require_references(original: Run) -> None:
    """Refuse a run if a model, dataset or file that it built on has gone or changed."""
    record, advice = original.read(), "The home's copy has been cleaned away. Train a new run."
    problem = next(map(str, reference_issues(original.home, original.spec)), None)
    digest = None if record.own_model else record.fingerprint.get(PARENTS)
    if problem or digest not in (None, digest_references(original.home, record.spec)):
        cause = f"What the run built on is no longer as it was. {problem or ''}".strip()
        raise BadInput(cause, advice, code="reproduce.changed_parent")


def _stored_spec(original: Run) -> Tree:
    """Return the original's spec, pointed at the home's copies of its data and code."""
    record = original.read()
    spec: Tree = copy.deepcopy(record.spec) | {
        "sweep": None,
        "scale": None,
        "webhook": None,
    }
    if dataset := record.dataset:
        try:
            is_kept = Store(original.home).find(str(dataset)).digest == dataset.digest
        except BadInput:
            is_kept = False
        if not is_kept:
            cause = f"The run's data, {dataset}, has been deleted or cleaned away."
            raise BadInput(
                cause,
                "Register the same files again, and train a new run.",
                code="reproduce.missing_dataset",
            )
        spec["data"] |= {"source": str(dataset), "dask": "auto"}
    if code := record.inputs.get("code"):
        if not (original.home / code).exists():
            raise BadInput(
                f"The run's copy of its code, {original.home / code}, has gone.",
                code="reproduce.missing_code",
            )
        put(spec, recipe_of(original.spec).code_setting, str(original.home / code))
    if recipe_of(original.spec).has_training_loop:
        spec["train"] |= _read_adapted(original)
        spec["model"] |= _first_weights(original)
    return spec


def _first_weights(original: Run) -> Tree:
    """Return the settings for the home's copy of the initial weights, if their source has gone."""
    model, start = original.spec.model, original.read().inputs.get("start")
    given = model.weights or (model.name if os.path.isabs(model.name) else None)
    if not given or is_model(given) or os.path.exists(given):
        return {}
    if not (start and is_cached(original.home / start)):
        cause = f"The run's first weights, {given}, have gone, and so has the home's copy."
        raise BadInput(cause, "Put them back there.", code="reproduce.missing_weights")
    return recipe_of(original.spec).warm_start(original.home / start) or {}


def _read_adapted(original: Run) -> Tree:
    """Read the settings that the original's job chose by itself, such as the precision."""
    storage, output = original.target.storage, f"{original.job_folder('train')}/output"
    with original.target.in_use():
        has_adapted = ADAPTED in storage.sizes(output, r"adapted\.json$")
        return json.loads(storage.read(f"{output}/{ADAPTED}")) if has_adapted else {}


def _choose_environment(original: Run, run: Run, record: Record, current_packages: bool) -> None:
    """Take over the original's environment, or else ask for one with the versions that it had."""
    built, asked = original.read().environment, original.spec.environment
    assert built
    is_elsewhere = not original.target.is_this_machine or original.target.profile.python
    if is_elsewhere or (asked.is_custom and os.path.exists(built.python)):
        record.environment, record.stages["environment"] = built, Stage(state="succeeded")
        shutil.copy(original.folder / "packages.txt", run.folder)
        return
    unset = dict.fromkeys(("requirements", "conda", "image", "dockerfile"))
    record.spec["environment"] |= unset | {"inherit": False}
    if not current_packages and (pins := _pins_to_restore(original)):
        write_atomically(file := run.folder / "requirements.txt", "\n".join(pins) + "\n")
        record.spec["environment"] |= {"requirements": str(file), "inherit": True}


def _pins_to_restore(original: Run) -> list[str]:
    """Pin the original's packages that affect the result, and that are missing or differ here."""
    had, present = original.packages(), set(installed_packages())
    counted = (
        set(had) if original.spec.environment.is_custom else {*NUMERIC, *_imports_of(original)}
    )
    pins = (f"{name}=={had[name]}" for name in sorted(counted & set(had) - {"trainway", "pip"}))
    return [pin for pin in pins if pin not in present]


def _imports_of(original: Run) -> list[str]:
    code = original.read().inputs.get("code")
    imported = imported_packages(original.home / code, original.home) if code else []
    spec = original.spec
    without_code = spec.model_copy(update={"model": spec.model.model_copy(update={"code": None})})
    return [*imported, *recipe_of(spec).requirements(without_code, original.home, original.target)]
