"""What a run would submit, without storing, building or submitting anything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trainway.environments.definition import Definition
from trainway.home import Home
from trainway.launchers import command_for
from trainway.recipes.kinds import RECIPES
from trainway.spec.model import Spec
from trainway.stages.compute import size_up
from trainway.stages.environment import definition_for
from trainway.starting import draft
from trainway.targets.kinds import open_target
from trainway.targets.profile import Profile


def preview(home: Home, spec: str, target: str | None, overrides: Sequence[str]) -> dict[str, Any]:
    """`RUN` stands for the run's id, and the inputs, which need the dataset, are left out."""
    record = draft(home, spec, target, overrides, "RUN")
    checked = Spec.model_validate(record.spec)
    place = open_target(Profile.model_validate(record.profile), home, offline=True)
    definition = definition_for(checked, home)
    python = place.python_for(definition)
    record.environment = {"digest": definition.digest, "python": python, "image": definition.image}
    # An environment that is not built yet cannot be asked about devices.
    warnings = size_up(home, record, place, place.python_for(Definition(definition.digest)))
    job = RECIPES[checked.recipe].training_job(home, record, place)
    return {
        "spec": record.spec,
        "environment": record.environment,
        "compute": record.compute,
        "batch": record.batch,
        "warnings": warnings,
        "launcher": command_for(place.adapt(job)).argv,
        "program": job.program,
        "files": place.render(job),
    }
