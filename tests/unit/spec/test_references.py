"""Telling registered models and datasets from paths, and keeping them out of borrowed specs."""

import json
from pathlib import Path

import pytest

from trainway.pipeline.validation import load_spec
from trainway.spec.borrowed import borrow
from trainway.spec.migrations import in_first_spelling
from trainway.spec.references import parents_in


def test_a_reference_stays_and_a_path_starts_from_the_spec(tmp_path):
    (tmp_path / "project/pets/3").mkdir(parents=True)
    named = {"a": "pets@champion", "b": "pets/3", "c": "photos:4", "d": "photos:latest"}
    script = {"command": "x", "uses": named | {"e": "./pets/3", "f": "sizes.csv"}}
    Path("project/spec.yaml").write_text(json.dumps({"recipe": "script", "script": script}))
    paths = {"e": str(tmp_path / "project/pets/3"), "f": str(tmp_path / "project/sizes.csv")}
    assert load_spec("project/spec.yaml").script.uses == named | paths


def test_a_file_of_weights_wins_over_a_model_of_its_name(tmp_path):
    assert load_spec("digits", ["model.weights=saved/3"]).model.weights == "saved/3"
    Path("saved").mkdir()
    Path("saved/3").touch()
    assert load_spec("digits", ["model.weights=saved/3"]).model.weights == str(tmp_path / "saved/3")


def test_the_new_settings_change_no_released_digest():
    script = {"command": "x", "uses": {}, "dataset": None}
    assert in_first_spelling({"script": script}) == {"script": {"command": "x"}}


def test_a_borrowed_spec_names_nothing_to_read_or_to_overwrite():
    script = {"uses": {"key": "/home/me/.ssh", "teacher": "pets/3"}, "dataset": "photos"}
    sweep = {"space": {"script.uses.key": ["secrets:1"]}}
    borrowed = borrow({"script": script, "model": {"weights": "pets/3"}, "sweep": sweep})
    assert borrowed.tree == {
        "script": {"uses": "FILL_IN", "dataset": "FILL_IN"},
        "model": {"weights": "FILL_IN"},
        "sweep": {"space": {"script.uses.key": "FILL_IN"}},
    }
    assert borrow({"script": {"uses": {}, "dataset": None}}).withheld == {}


@pytest.mark.parametrize(
    "spec", [{}, {"script": 3}, {"script": {"uses": [1]}, "model": {"weights": 2}}]
)
def test_a_colleagues_spec_of_any_shape_has_no_parents(spec):
    assert parents_in(spec) == []
