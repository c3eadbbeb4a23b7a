"""The `settings` of the jobs that run Trainway's own programs, as `job.json` holds them."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict, cast

from trainway.runtime.job import Job

if TYPE_CHECKING:
    from trainway.models.predictions import StoredOptions
    from trainway.spec.migrations import Tree


class JobSettings(TypedDict, total=False):
    """The settings that any of Trainway's programs takes."""

    workers: int  # how many it starts itself on each node, where it has no launcher


class TrainingSettings(JobSettings):
    """A training job's settings. `inputs` are the prepared folders, by name."""

    spec: Tree
    inputs: dict[str, str]


class _EvaluationKeys(JobSettings):
    """The required keys of `EvaluationSettings`."""

    recipe: str
    models: dict[str, str]  # the packages, by role
    data: str


class EvaluationSettings(_EvaluationKeys, total=False):
    """An evaluation job's settings."""

    observe: bool  # Make the challenger's reference for drift.
    probabilities: bool  # Keep each row's.


class PredictionSettings(JobSettings):
    """A prediction job's settings. `inputs` is the folder of the parts."""

    package: str
    inputs: str
    options: StoredOptions


def training_settings(job: Job) -> TrainingSettings:
    """Return the settings that a training job has read from its `job.json`."""
    return cast(TrainingSettings, job.settings)


def evaluation_settings(job: Job) -> EvaluationSettings:
    """Return the settings that an evaluation job has read from its `job.json`."""
    return cast(EvaluationSettings, job.settings)


def prediction_settings(job: Job) -> PredictionSettings:
    """Return the settings that a prediction job has read from its `job.json`."""
    return cast(PredictionSettings, job.settings)
