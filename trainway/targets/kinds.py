"""The table of targets, and reading the profile that selects one."""

from collections.abc import Mapping
from copy import copy
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, create_model

from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home
from trainway.distributed.user_code import blaming
from trainway.spec import yaml_text
from trainway.spec.fields import Section
from trainway.spec.issues import InvalidSpec, ValidationIssue, explain
from trainway.spec.load import PRESETS, is_profile_file
from trainway.spec.secrets import secret_issues
from trainway.targets.azure.target import AzureTarget
from trainway.targets.base import Target
from trainway.targets.cluster.target import ClusterTarget
from trainway.targets.kubernetes.target import KubernetesTarget
from trainway.targets.local import LocalTarget
from trainway.targets.profile import Profile
from trainway.targets.ssh.target import SshTarget

TARGETS: dict[str, type[Target]] = {
    "local": LocalTarget,
    "ssh": SshTarget,
    "slurm": ClusterTarget,
    "pbs": ClusterTarget,
    "azureml": AzureTarget,
    "kubernetes": KubernetesTarget,
}
EXAMPLES = PRESETS / "targets"


@cache
def _plugins() -> dict[str, EntryPoint]:
    return {plugin.name: plugin for plugin in entry_points(group="trainway.targets")}


def target_class(kind: str) -> type[Target]:
    """Find the class for a kind of target: a built-in one, or one that an installed package has registered."""
    if kind in TARGETS:
        return TARGETS[kind]
    if kind not in _plugins():
        raise BadInput(
            f"No installed package provides the kind of target {kind}.",
            "Install it again.",
            code="plugin.not_installed",
        )
    with blaming("kind", kind, None):
        found = _plugins()[kind].load()
        if not (isinstance(found, type) and issubclass(found, Target)):
            raise BadInput(
                f"{_plugins()[kind].value} is not a subclass of Target.", code="plugin.not_a_target"
            )
    return found


def open_target(profile: Profile, home: Home, offline: bool = False) -> Target:
    return target_class(profile.kind)(profile, home, offline)


def target_names(home: Home) -> list[str]:
    return sorted({"local", *_named_profiles(home)})


def _named_profiles(home: Home) -> dict[str, Path]:
    return {path.stem: path for path in (home / "targets").glob("*.y*ml")}


def load_profile(target: str, home: Home) -> Profile:
    """Read and check the profile that `target` names: `local`, one in the home, or a file.

    Raises:
        BadInput: If there is no such profile; `InvalidSpec` with all of its issues.
    """
    named = _named_profiles(home)
    if not is_profile_file(target) and target not in named:
        if target == "local":
            return LocalTarget.settings(kind="local")
        advice = (
            f"{suggest(target, target_names(home))} Profiles lie in {home / 'targets'}, "
            f"and examples in {EXAMPLES}."
        )
        raise BadInput(f"No target is called {target}.", advice, code="profile.not_found")
    path = named.get(target, Path(target))
    tree, all_keys = yaml_text.read_file(path), any_profile()
    kind = str(tree.get("kind"))
    # Without a valid kind, the model of all keys says so, along with any other issue.
    settings: Any = (
        target_class(kind).settings if kind in TARGETS or kind in _plugins() else all_keys
    )
    issues = list(secret_issues({"env": tree.get("env")}))
    for key, field in all_keys.model_fields.items():
        if key in tree and key not in settings.model_fields:
            value, default = tree.pop(key), field.get_default(call_default_factory=True)
            if value is not None and str(value).lower() != str(default).lower():
                issues.append(
                    ValidationIssue(key, value, f"this has no effect on a target of kind {kind}.")
                )
    try:
        profile = settings.model_validate(tree).resolved(path.parent)
    except ValidationError as error:
        raise InvalidSpec(str(path), issues + explain(error, settings)) from None
    if issues := issues + list(profile.issues()):
        raise InvalidSpec(str(path), issues)
    return profile


def stored_profile(stored: Mapping[str, object]) -> Profile:
    """Load the profile in a run's record.

    Keys of other kinds of target, which the first release stored, are ignored.
    """
    settings = target_class(str(stored["kind"])).settings
    return settings.model_validate(
        {key: stored[key] for key in settings.model_fields if key in stored}
    )


def any_profile() -> type[BaseModel]:
    """Build a model with the keys of every kind of target, for the reference and for editors."""
    fields: dict[str, Any] = {}
    for kind, target in TARGETS.items():
        for key, field in target.settings.model_fields.items():
            _, first = fields.setdefault(key, (field.annotation, copy(field)))
            if field.description not in first.description:  # Two kinds give it two meanings.
                first.description += f" With `kind: {kind}`: {field.description}"
    kinds: Any = Literal[(*TARGETS, *_plugins())]
    fields["kind"] = kinds, Field(description="The kind of target.")
    return create_model("Profile", __base__=Section, **fields)
