"""A plugin that has the name of a built-in recipe."""

from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import yaml

from tests.support.errors import raises
from trainway.client import drafts
from trainway.pipeline.start import open_run
from trainway.pipeline.validation import load_spec
from trainway.recipes.common.suggestion import Draft
from trainway.recipes.registry import recipe_defaults
from trainway.spec import fields
from trainway.spec.load import revise, shortest_tree
from trainway.spec.model import Spec

PLUGIN = "my_package:Mine"


@pytest.fixture
def plugin(monkeypatch):
    """Install a plugin called `language`, and treat that recipe as one that came after plugins."""
    found = [EntryPoint("language", PLUGIN, "trainway.recipes")]
    monkeypatch.setattr(fields, "entry_points", lambda group: found)
    monkeypatch.setattr(fields, "RESERVED_RECIPES", ())
    return found


def spec_with(recipe, *overrides):
    Path("spec.yaml").write_text(f"recipe: {recipe}\ndata: {{source: texts}}")
    return load_spec("spec.yaml", overrides)


def test_a_plugin_wins_in_a_users_spec_and_gets_no_defaults_of_the_built_in(plugin):
    assert spec_with("language") == spec_with(PLUGIN) == spec_with("image", "recipe=language")
    assert spec_with("language").recipe == PLUGIN


def test_a_plugins_package_beside_the_spec_is_not_taken_for_its_code(plugin):
    Path("my_package").mkdir()
    assert spec_with("language").model.code is None


def test_the_built_in_can_be_asked_for(plugin):
    asked = spec_with("builtin://language")
    plugin.clear()
    assert asked == spec_with("language") and asked.recipe == "language"
    with raises("spec.invalid", "no such recipe is built in", "language"):
        spec_with("builtin://langauge")


def test_presets_and_stored_specs_keep_the_built_in(plugin):
    spec = load_spec("wikitext")
    stored = spec.model_dump(mode="json")
    assert spec.recipe == stored["recipe"] == "language"
    assert Spec.model_validate(stored) == revise(stored, [], "A run") == spec


def test_the_spec_files_that_trainway_writes_keep_the_built_in(plugin, home, colours):
    spec = load_spec("wikitext")
    Path("best.yaml").write_text(yaml.safe_dump(shortest_tree(spec, recipe_defaults)))
    assert load_spec("best.yaml") == spec
    Path("init.yaml").write_text(Draft("language").finished("a", Path("/schema"), None).text)
    assert load_spec("init.yaml").recipe == "language"
    plugin.append(EntryPoint("image", PLUGIN, "trainway.recipes"))
    record = open_run(home, "digits", None, [f"data.source={colours}"]).read()
    for is_read_only in (False, True):
        assert "recipe: builtin://image" in drafts.store_run_spec(home, record, is_read_only).text
    assert record.spec["recipe"] == "image"


@pytest.mark.parametrize("recipe", [*fields.RESERVED_RECIPES, PLUGIN])
def test_plugins_are_not_looked_up_for_a_name_that_none_can_have(monkeypatch, recipe):
    monkeypatch.delattr(fields, "entry_points")
    assert fields.resolve_recipe(recipe) == fields.recipe_to_write(recipe) == recipe
    assert Spec(name="a", recipe=recipe).recipe == recipe
