import json
import os
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.errors import raises
from trainway.core.errors import BadInput
from trainway.pipeline.validation import load_spec
from trainway.spec import yaml_text
from trainway.spec.fields import seconds_in
from trainway.spec.issues import InvalidSpec, settings_of
from trainway.spec.load import anchor_overrides, presets
from trainway.spec.model import Spec

KEYS = [key for key, _ in settings_of(Spec)]


def load(text, *overrides, name="spec.yaml"):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(text.encode() if isinstance(text, str) else text)
    return load_spec(name, overrides)


def test_defaults_then_file_then_overrides():
    spec = load("train: {epochs: 3, lr: 0.5}", "train.lr=0.25", "train.lr=0.125")
    assert (spec.name, spec.train.batch_size, spec.train.epochs) == ("spec", 64, 3)
    assert spec.train.lr == 0.125
    with pytest.raises(ValidationError, match="frozen"):
        spec.train.lr = 1


def test_the_preset_without_a_download_asks_for_its_data():
    with pytest.raises(InvalidSpec, match=r"data\.source"):
        load_spec("camvid")
    assert load_spec("camvid", ["data.source=camvid:1"]).recipe == "segmentation"


@pytest.mark.parametrize("name", sorted(set(presets()) - {"camvid"}))
def test_each_preset_loads_and_its_downloads_have_checksums_or_name_a_commit(name):
    spec = load_spec(name)
    sources = spec.data.source if isinstance(spec.data.source, list) else [spec.data.source]
    assert spec.name == name.removesuffix("-sweep")
    assert all(re.search(r"#md5=|#sha256=|^builtin://|/[0-9a-f]{40}\.", url) for url in sources)


def test_unquoted_values_mean_what_was_written():
    spec = load(
        "name: 2024\ntrain: {lr: 1e-3, seed: 010}\ncompute: {time_limit: 2:30:00}\n"
        "tags: {version: 1.10, country: no, day: 2026-01-02}\nenv: {DEBUG: true}\n"
        "model: {args: {drop: 1e-1, depth: 3, wide: false, kind: '3', act: no}}"
    )
    assert (spec.name, spec.train.lr, spec.train.seed) == ("2024", 0.001, 10)
    assert spec.compute.time_limit == "02:30:00"
    assert spec.tags == {"version": "1.10", "country": "no", "day": "2026-01-02"}
    assert spec.env == {"DEBUG": "true"}
    assert spec.model.args == {"drop": 0.1, "depth": 3, "wide": False, "kind": "3", "act": "no"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows(encoding):
    spec = load("tags:\r\n  by: Zoë\r\n".encode(encoding))
    assert spec.tags == {"by": "Zoë"}


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    text = "data: {source: ../photos}\nenvironment: {requirements: needs\\all.txt}"
    spec = load(text, "model.weights=w.pt", name="specs/one.yaml")
    assert spec.data.source == str(tmp_path / "photos")
    assert spec.environment.requirements == str(tmp_path / "specs/needs/all.txt")
    assert spec.model.weights == str(tmp_path / "w.pt")
    assert load("data: {source: 'pets:3'}").data.source == "pets:3"
    given = ["data.source=a b", "train.lr=1"]
    assert anchor_overrides(given) == [f"data.source={tmp_path}/a b", "train.lr=1"]


def test_a_batch_is_global_or_per_process_but_not_both():
    assert load_spec("digits", ["train.batch_size_per_process=8"]).train.batch_size_per_process == 8
    with raises("spec.invalid", "not both"):
        load("train: {batch_size: 4, batch_size_per_process: 2}")


def test_sections_switch_on_and_off():
    spec = load_spec("digits", ["train.augment.erase=true", "train.early_stopping=true"])
    assert spec.train.augment.model_dump(include={"crop", "flip", "erase"}) == {
        "crop": False,
        "flip": False,
        "erase": 0.25,
    }
    assert spec.train.early_stopping.patience == 5
    assert load_spec("imagenette", ["train.early_stopping=off"]).train.early_stopping is None


@pytest.mark.parametrize(
    "override",
    [
        "env.HF_TOKEN=hunter2",
        "data.source=https://me:hunter2@host/a.zip",
        "data.source=https://host/a.zip?sv=1&sig=hunter2",
    ],
)
def test_secrets_are_refused_and_not_repeated(override):
    with raises("spec.invalid", "holds no") as caught:
        load_spec("digits", [override])
    assert "hunter2" not in str(caught.value) + json.dumps(caught.value.details())


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("", "spec.not_a_mapping", "is empty"),
        ("- 1", "spec.not_a_mapping", "key: value"),
        ("train:\n\tlr: 1", "spec.invalid_yaml", "not tabs"),
        ("name: a\nname: b", "spec.duplicate_key", "line 2: name is set twice"),
        ("a: " + "[" * 100_000, "spec.too_large", "20 levels"),
        ("a: &a [*a]", "spec.too_large", "20 levels"),
        (BOMB, "spec.too_large", "50,000 values"),
        ("#" * 300_000, "spec.too_large", "256 KiB"),
        ("a: \0", "spec.invalid_yaml", "not YAML text"),
        ("compute: {time_limit: 1:30}", "spec.invalid", "HH:MM:SS"),
        ("train:\n  lr: 0,01", "spec.invalid", "decimal point"),
        ("train: {lr: nan}", "spec.invalid", "finite"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_say_why(text, code, words):
    with raises(code, words):
        load(text)


@given(st.integers(1, 10**7))
def test_durations_round_trip(seconds):
    spec = load_spec("digits", [f"compute.time_limit={seconds // 60}m{seconds % 60}s"])
    assert seconds_in(spec.compute.time_limit) == seconds


VALUES = st.one_of(
    st.text(max_size=12), st.sampled_from(["1", "0.5", "null", "[1]", "{a: b}", "on"])
)


@given(st.lists(st.tuples(st.sampled_from(KEYS) | st.text(max_size=8), VALUES), max_size=4))
def test_overrides_give_a_spec_that_reads_back_or_a_list_of_mistakes(pairs):
    try:
        spec = load_spec("imagenette", [f"{key}={value}" for key, value in pairs])
    except InvalidSpec as error:
        assert error.issues
    else:
        assert load(yaml.safe_dump(spec.model_dump(mode="json"))) == spec


@given(st.text(alphabet="ab:-[]{}&*!|>'\"%#?,<\n \t1", max_size=30))
def test_any_text_parses_or_is_bad_input(text):
    try:
        tree = yaml_text.parse(text, "it")
    except BadInput as error:
        assert error.cause.startswith("it")
    else:
        assert json.loads(json.dumps(tree)) == tree


def test_a_resolved_spec_with_a_batch_per_process_reads_back():
    spec = load_spec("digits", ["train.batch_size_per_process=8"])
    assert load(yaml.safe_dump(spec.model_dump(mode="json"))) == spec


def test_every_key_of_the_published_interface_is_accepted():
    spec = load(
        "name: a\nrecipe: image\ndata: {source: a.tgz, label: null}\nscript: null\n"
        "model: {name: resnetrs50, pretrained: false}\nenvironment: {}\n"
        "train: {epochs: 30, max_steps: null, batch_size: 64, lr: 1e-3, image_size: 224, seed: 0,\n"
        "  strategy: ddp, early_stopping: null, checkpoint_steps: null}\n"
        "compute: {target: local, nodes: 1, processes_per_node: auto, launcher: torchrun,\n"
        "  time_limit: '02:00:00'}\ngate: {metric: accuracy, min: null}"
    )
    assert spec.train.epochs == 30


@pytest.mark.parametrize(
    ("name", "advice"), [("pet.yaml", "mean pets.yaml"), ("photos", "source: photos")]
)
def test_what_is_nearly_a_spec_gets_a_hint(tmp_path, name, advice):
    (tmp_path / "pets.yaml").touch()
    (tmp_path / "photos").mkdir()
    with raises("spec.not_found", advice):
        load_spec(name)
