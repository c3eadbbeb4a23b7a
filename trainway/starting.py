"""Checking a spec against this machine, and making a run of it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec

from trainway import launcher_settings, snapshots
from trainway.data.download import require_available
from trainway.environments.definition import Definition
from trainway.errors import BadInput
from trainway.extras import install_command
from trainway.home import Home
from trainway.recipes.kinds import RECIPES
from trainway.runs.record import Record
from trainway.runs.run import Run, identity_of, new_run_id
from trainway.spec.fields import DATASET_VERSION, check_name
from trainway.spec.load import PATH_KEYS, load_spec
from trainway.spec.mistakes import Mistake, missing
from trainway.spec.model import Spec
from trainway.stages.compute import fit
from trainway.targets.base import Target
from trainway.targets.kinds import open_target
from trainway.targets.profile import load_profile


def draft(
    home: Home, spec: str, target: str | None, overrides: Sequence[str], run_id: str
) -> Record:
    """The record of a run that has not been stored."""
    checked = load_spec(spec, overrides, target, partial(machine_mistakes, home))
    return Record(
        run_id=run_id,
        created=time.time(),
        spec=checked.model_dump(mode="json"),
        profile=load_profile(checked.compute.target, home).model_dump(mode="json"),
        library=snapshots.snapshot(home, snapshots.library_files()).name,
        owner=identity_of(),
    )


def open_run(
    home: Home,
    spec: str,
    target: str | None = None,
    overrides: Sequence[str] = (),
    run_id: str | None = None,
) -> Run:
    """The run called `run_id` if there is one, and otherwise a new one."""
    try:
        run = Run(home, check_name(run_id or new_run_id()))
    except ValueError as error:
        raise BadInput(f"run_id = {run_id!r}: {error}") from error
    if not run.exists():
        record = draft(home, spec, target, overrides, run.id)
        for source in _sources(Spec.model_validate(record.spec)):
            if source.lower().startswith(("http://", "https://")):
                require_available(source, home / "downloads")
        run.create(record)
    return run


def machine_mistakes(home: Home, spec: Spec) -> Iterator[Mistake]:
    settings = spec.flat()
    for key in PATH_KEYS:
        if key != "data.source" and (path := settings.get(key)):
            if problem := missing(path):
                yield Mistake(key, path, problem)
            elif os.path.isdir(path) != key.endswith(".code"):
                yield Mistake(key, path, f"give a {'folder' if key.endswith('.code') else 'file'}.")
    for source in _sources(spec):
        if problem := _source_problem(home, source):
            yield Mistake("data.source", source, problem)
    try:
        place = open_target(load_profile(spec.compute.target, home), home)
    except BadInput as error:
        yield Mistake("compute.target", spec.compute.target, str(error))
    else:
        if not spec.environment.requirements:  # one that is not built cannot be asked about devices
            yield from _size_mistakes(home, spec, place)
    yield from launcher_settings.mistakes(spec)
    if not spec.environment.requirements:
        for package, module in launcher_settings.packages(spec.compute).items():
            if not find_spec(module):
                advice = install_command(module.removesuffix("4py"))
                yield Mistake("compute", package, f"these settings need this package. {advice}")
    yield from RECIPES[spec.recipe].mistakes(spec, home)


def _sources(spec: Spec) -> list[str]:
    source = spec.data.source if spec.data else []
    return source if isinstance(source, list) else [source]


def _size_mistakes(home: Home, spec: Spec, place: Target) -> Iterator[Mistake]:
    library = place.put(snapshots.snapshot(home, snapshots.library_files()))
    try:
        fit(spec, place, place.python_for(Definition("")), library)
    except BadInput as error:
        key = next(iter(re.findall(r"(?:compute|train)\.\w+", str(error))), "train.strategy")
        yield Mistake(key, spec.flat().get(key), str(error))


def _source_problem(home: Home, source: str) -> str | None:
    from trainway.data.sources import problem_with
    from trainway.data.store import Store

    if not DATASET_VERSION.fullmatch(source):
        return problem_with(source)
    try:
        Store(home).find(source)
    except BadInput as error:
        return str(error)
    return None
