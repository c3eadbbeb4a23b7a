"""What the pipeline takes from a recipe: its settings, its kind of data and its problem."""

import json
from pathlib import Path

import pytest

from tests.support.errors import raises
from trainway.evaluation import paired
from trainway.evaluation.problems import Problem
from trainway.pipeline.validation import load_spec
from trainway.recipes.base import SHARED_SETTINGS
from trainway.recipes.data_kinds import all_kinds, kind_named
from trainway.recipes.registry import built_in_recipes, recipe_named
from trainway.recipes.settings import recipe_issues, settings_in_use
from trainway.spec.issues import settings_of
from trainway.spec.model import Spec, flatten

SPECS = {
    "image": {"data": {"source": "."}, "model": {"name": "small-cnn"}},
    "language": {"data": {"source": "."}},
    "tabular": {"data": {"source": ".", "label": "y"}},
    "script": {"script": {"command": "python train.py"}},
    "tasks:Sums": {"data": {"source": "."}},
}


def spec_of(recipe, *overrides):
    Path("spec.yaml").write_text(json.dumps({"recipe": recipe} | SPECS[recipe]))
    return load_spec("spec.yaml", overrides)


def test_each_setting_applies_to_some_recipe_and_each_listed_one_exists():
    keys, recipes = [key for key, _ in settings_of(Spec)], built_in_recipes().values()
    unused = [key for key in keys if "." in key and not any(one.uses(key) for one in recipes)]
    listed = {key for one in (*recipes, recipe_named("a:B")) for key in one.settings}
    assert unused == []
    assert {*listed, *SHARED_SETTINGS} - set(keys) == set()


@pytest.mark.parametrize("recipe", SPECS)
def test_a_run_stores_only_what_applies_and_reads_back_the_same_spec(recipe):
    spec = spec_of(recipe)
    stored = settings_in_use(spec)
    assert Spec.model_validate(stored) == spec
    assert {key for key in flatten(stored) if not recipe_named(recipe).uses(key)} <= {"data"}


def test_a_script_has_no_model_and_no_epochs():
    assert settings_in_use(spec_of("script")).keys() & {"model", "train"} == set()


@pytest.mark.parametrize(
    ("recipe", "setting"),
    [
        ("image", "train.folds=3"),
        ("image", "script.command=x"),
        ("language", "train.mixup=0.1"),
        ("language", "train.label_smoothing=0.1"),
        ("tabular", "train.epochs=3"),
        ("script", "model.name=resnet50"),
        ("tasks:Sums", "data.label=y"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(home, recipe, setting):
    before = {issue.key for issue in recipe_issues(spec_of(recipe), home)}
    after = {issue.key for issue in recipe_issues(spec_of(recipe, setting), home)}
    assert setting.partition("=")[0] in after - before


def test_an_unknown_recipe_or_kind_of_data_is_an_error():
    with raises("spec.unknown_recipe", "holograms"):
        recipe_named("holograms")
    with raises("data.unknown_kind", "holograms"):
        kind_named("holograms")


def test_no_two_kinds_share_a_name_or_a_cache():
    kinds = list(all_kinds())
    assert (
        len({one.name for one in kinds}) == len({one.cache_prefix for one in kinds}) == len(kinds)
    )


def test_rows_are_not_taken_for_another_problem_by_their_keys():
    rows = [{"id": n, "labels": ["cat"], "tokens": 3, "loss": n / 1} for n in range(3)]
    assert Problem().scores(rows) == {"loss": 1}
    assert Problem().baseline(rows) is None
    assert paired.compare(Problem(), rows, rows, "micro_f1", False, 0.95) is None
