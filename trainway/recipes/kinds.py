"""The table of recipes."""

from trainway.recipes.base import Recipe
from trainway.recipes.image import ImageRecipe
from trainway.recipes.language import LanguageRecipe
from trainway.recipes.script import ScriptRecipe
from trainway.recipes.tabular import TabularRecipe

RECIPES: dict[str, Recipe] = {
    "image": ImageRecipe(),
    "language": LanguageRecipe(),
    "tabular": TabularRecipe(),
    "script": ScriptRecipe(),
}
