"""The table of recipes. Each has the packages `trainway.recipes.NAME` and `training.NAME`."""

from trainway.core.errors import BadInput, suggest

BUILT_IN_RECIPES = ("image", "detection", "segmentation", "language", "tabular", "script")
CUSTOM = "custom"  # the packages that run a user's own `module:Class`


def package_of(recipe: str) -> str:
    """Name the packages that carry out a recipe.

    Raises:
        BadInput: If there is no such recipe, as for a model from a newer release.
    """
    if ":" in recipe:
        return CUSTOM
    if recipe not in BUILT_IN_RECIPES:
        advice = f"{suggest(recipe, BUILT_IN_RECIPES)} A newer Trainway may know it."
        raise BadInput(f"No recipe is called {recipe}.", advice, code="spec.unknown_recipe")
    return recipe
