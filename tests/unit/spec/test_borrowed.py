"""What is taken over from someone else's spec."""

from pathlib import Path

import pytest
import yaml

from tests.support.errors import raises
from trainway.pipeline.validation import load_spec
from trainway.spec.borrowed import borrow
from trainway.spec.load import PATH_KEYS, get, presets, put


def with_setting(key, value):
    put(tree := {"name": "theirs"}, key, value)
    return tree


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, "theirs") for key in PATH_KEYS if key != "retrain.on_drift"),
        ("data.source", "pets:3"),
        ("data.source", "s3://bucket/private"),
        ("data.source", ["https://example.org/a", "https://example.org/?k=${SECRET}"]),
        ("data.splits.train", "../../private.csv"),
        ("recipe", "mine:Recipe"),
        ("model.name", "os:system"),
        ("model.name", "/models/bert"),
        ("model.args.checkpoint_path", "~/weights.pt"),
        ("train.loss", "losses:focal"),
        ("train.metrics", {"gain": "metrics:gain"}),
        ("train.callbacks", ["hooks:Upload"]),
        ("script.command", "python train.py"),
        ("script.params.token", "${HF_TOKEN}"),
        ("environment.image", "theirs/image"),
        ("gate.datasets", ["hard-cases"]),
        ("sweep.space.train.loss", ["a:b", "c:d"]),
        ("sweep.space.train", [{"loss": "a:b"}]),
    ],
)
def test_paths_and_code_must_be_filled_in(key, value):
    borrowed = borrow(with_setting(key, value))
    assert (get(borrowed.tree, key), borrowed.withheld) == ("FILL_IN", {key: value})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env", {"LD_PRELOAD": "a.so"}),
        ("webhook", "https://example.org/hook"),
        ("compute.target", "cluster"),
        ("retrain.on_drift", "/logs"),
        ("compute.launcher_args", ["--run-path"]),
        ("data.dask", "tcp://example.org:8786"),
        ("gate.accept", ["shared_model"]),
        ("sweep.space.env.A", ["1", "2"]),
    ],
)
def test_what_belongs_to_a_person_or_a_site_is_left_out(key, value):
    borrowed = borrow(with_setting(key, value))
    assert (get(borrowed.tree, key), borrowed.withheld) == (None, {key: value})


@pytest.mark.parametrize("name", ["digits", "mnist", "mnist-sweep"])
def test_a_spec_on_public_data_is_taken_whole(name):
    assert name in presets()
    borrowed = borrow((spec := load_spec(name)).model_dump(mode="json"))
    Path("like.yaml").write_text(borrowed.text())
    assert (borrowed.withheld, load_spec("like.yaml")) == ({}, spec)


def test_a_placeholder_is_refused_until_it_is_overridden():
    Path("like.yaml").write_text(borrow(with_setting("data.source", "/theirs")).text())
    with raises("spec.invalid", "data.source = 'FILL_IN'"):
        load_spec("like.yaml")
    assert load_spec("like.yaml", ["data.source=/mine"]).data.source == "/mine"


def test_a_withheld_value_cannot_leave_its_comment():
    escape = "\nenv: {A: b}\u2028\x85env: {A: b}"
    borrowed = borrow({"name": "a", "webhook": escape, "model": {"args": {escape: "/x"}}})
    assert set(yaml.safe_load(borrowed.text())) == {"name", "model"}
