"""Target profiles: what belongs to a site, and not to a run."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from trainway.errors import BadInput, suggest
from trainway.home import Home
from trainway.spec import yaml_text
from trainway.spec.fields import Section, Text, Variables
from trainway.spec.load import absolute, is_profile_file
from trainway.spec.mistakes import Mistakes, explain


class Profile(Section):
    kind: Literal["local"]
    """The kind of target."""
    storage: Text | None = None
    """The folder for jobs and environments. Default: Trainway's home."""
    python: Text | None = None
    """An existing interpreter, for specs without an `environment`."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for every job. The spec's win."""


def load_profile(target: str, home: Home) -> Profile:
    named = {path.stem: path for path in (home / "targets").glob("*.y*ml")}
    if not is_profile_file(target) and target not in named:
        if target == "local":
            return Profile(kind="local")
        advice = f"{suggest(target, {'local', *named})} Profiles lie in {home / 'targets'}."
        raise BadInput(f"No target is called {target}.", advice)
    path = named.get(target, Path(target))
    try:
        profile = Profile.model_validate(yaml_text.read_file(path))
    except ValidationError as error:
        raise Mistakes(str(path), explain(error, Profile)) from None
    paths = {key: getattr(profile, key) for key in ("storage", "python")}
    return profile.model_copy(
        update={key: str(absolute(value, path.parent)) for key, value in paths.items() if value}
    )
