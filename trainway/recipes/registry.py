"""Finding a recipe's driver, which is `DRIVER` in its module `driver`. Each is imported on first use."""

from importlib import import_module
from pathlib import Path

from trainway.recipes.base import RecipeDriver
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.spec.recipes import BUILT_IN_RECIPES, CUSTOM, package_of


def _driver_in(package: str) -> RecipeDriver:
    return import_module(f"trainway.recipes.{package}.driver").DRIVER


def recipe_named(name: str) -> RecipeDriver:
    """Return the driver of a built-in recipe, or the one that runs a user's `module:Class`.

    Raises:
        BadInput: If there is no such recipe.
    """
    return _driver_in(package_of(name))


def recipe_of(spec: Spec) -> RecipeDriver:
    """Return the driver of a spec's recipe."""
    return recipe_named(spec.recipe)


def built_in_recipes() -> dict[str, RecipeDriver]:
    """Return the driver of each built-in recipe, by name."""
    return {name: recipe_named(name) for name in BUILT_IN_RECIPES}


def recipe_defaults(tree: Tree, folder: Path) -> Tree:
    """Return the defaults of the recipe that a spec names, before that spec has been validated."""
    name = str(tree.get("recipe") or Spec.model_fields["recipe"].default)
    # Any other name is a plugin's, or a mistake that validation reports.
    return _driver_in(name if name in BUILT_IN_RECIPES else CUSTOM).defaults(tree, folder)
