"""The table of recipes."""

from pathlib import Path

from trainway.recipes.base import Recipe
from trainway.recipes.custom.driver import OwnRecipe
from trainway.recipes.image.driver import ImageRecipe
from trainway.recipes.language.driver import LanguageRecipe
from trainway.recipes.script.driver import ScriptRecipe
from trainway.recipes.tabular.driver import TabularRecipe
from trainway.spec.load import Tree
from trainway.spec.model import Spec

RECIPES: dict[str, Recipe] = {
    "image": ImageRecipe(),
    "language": LanguageRecipe(),
    "tabular": TabularRecipe(),
    "script": ScriptRecipe(),
}


OWN = OwnRecipe()


def recipe_named(name: str) -> Recipe:
    """A built-in one, or the one that runs a user's `module:Class`."""
    return RECIPES.get(name, OWN)


def recipe_of(spec: Spec) -> Recipe:
    return recipe_named(spec.recipe)


def recipe_defaults(tree: Tree, folder: Path) -> Tree:
    """The defaults of the recipe that a spec names, before that spec has been validated."""
    return recipe_named(str(tree.get("recipe") or "image")).defaults(tree, folder)
