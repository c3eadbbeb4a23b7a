"""The table of recipes."""

from trainway.recipes.base import Recipe
from trainway.recipes.image import ImageRecipe

RECIPES: dict[str, Recipe] = {"image": ImageRecipe()}
