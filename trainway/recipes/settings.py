"""Applying a recipe's list of settings: refusing the others, and leaving them out of a run."""

from collections.abc import Iterator

from trainway.core.home import Home
from trainway.recipes.registry import recipe_of
from trainway.spec.fields import is_under
from trainway.spec.issues import ValidationIssue
from trainway.spec.migrations import Tree
from trainway.spec.model import Data, Spec, flatten

TRAINING_SECTIONS = ("model", "train", "retrain")


def recipe_issues(spec: Spec, home: Home) -> Iterator[ValidationIssue]:
    """Find the values that a spec's recipe cannot carry out, and the settings that it would ignore."""
    recipe, usual = recipe_of(spec), _default_tree(spec)
    yield from (found := list(recipe.validate(spec, home)))
    explained, defaults = [issue.key for issue in found], flatten(usual)
    for key, value in spec.flat().items():
        if value != defaults.get(key) and not _applies(spec, key) and key not in explained:
            advice = "Set recipe=script." if is_under(key, ["script"]) else recipe.settings_advice
            yield ValidationIssue(key, value, f"this has no effect in such a run. {advice}".strip())


def settings_in_use(spec: Spec, trains: bool = True) -> Tree:
    """Return the spec as a run stores and shows it: without the settings that do not apply.

    Only default values are left out, so the result reads back as the same spec. A run that only
    uses a registered model sets `trains` to false.
    """

    def applies(key: str) -> bool:
        return _applies(spec, key) and (trains or not is_under(key, TRAINING_SECTIONS))

    usual, kept = _default_tree(spec), Tree()
    for section, values in spec.model_dump(mode="json").items():
        if applies(section) or (section == "data" and values is None):
            kept[section] = values
        elif isinstance(values, dict):
            defaults = usual[section] or {}
            if in_use := {
                name: value
                for name, value in values.items()
                if applies(f"{section}.{name}") or value != defaults.get(name)
            }:
                kept[section] = in_use
    return kept


def _applies(spec: Spec, key: str) -> bool:
    recipe = recipe_of(spec)
    return recipe.uses(key) and not is_under(key, recipe.idle_settings(spec))


def _default_tree(spec: Spec) -> Tree:
    return Spec(name=spec.name, data=Data(source="any")).model_dump(mode="json")
