"""Filling in `${NAME}` where a rank starts, so that a secret is in none of the job's files."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from trainway.core.errors import TrainwayError
from trainway.core.privacy import REFERENCE
from trainway.runtime.job import Job


def defer_references(job: Job) -> Job:
    """Move the job's variables that contain `${NAME}` into its options, to be expanded where a rank starts.

    Exported as they are, they would hide the variables that they refer to.
    """
    later = {name: value for name, value in job.env.items() if REFERENCE.search(value)}
    now = {name: value for name, value in job.env.items() if name not in later}
    return replace(job, env=now, options=job.options | {"later_env": later}) if later else job


def variables(job: Job, env: Mapping[str, str]) -> dict[str, str]:
    """Expand the variables that were set aside in the job's options.

    One that refers to an unset variable is an error in training, and is left out of other jobs.

    One that refers to an unset variable is an error in training, and is left out of other jobs.
    """
    return {
        name: expand_references(value, env, REFERENCE.findall(value))
        for name, value in job.options.get("later_env", {}).items()
        if job.name == "train" or set(REFERENCE.findall(value)) <= env.keys()
    }


def expand_references(text: str, env: Mapping[str, str], names: Collection[str]) -> str:
    """Replace each `${NAME}` of these `names` by its value in `env`.

    Raises:
        TrainwayError: If one of them is not set.
    """
    for name in REFERENCE.findall(text):
        if name in names and name not in env:
            raise TrainwayError(
                f"The spec refers to ${{{name}}}, which is not set where the job runs.",
                "Export it, or set it with the profile's `setup` or `secrets`.",
                code="job.unset_variable",
            )
    return REFERENCE.sub(lambda match: env[match[1]] if match[1] in names else match[0], text)
