"""The table of recipes."""

from trainway.recipes.base import Recipe
from trainway.recipes.image import ImageRecipe
from trainway.recipes.language import LanguageRecipe
from trainway.recipes.script import ScriptRecipe

RECIPES: dict[str, Recipe] = {
    "image": ImageRecipe(),
    "language": LanguageRecipe(),
    "script": ScriptRecipe(),
}
