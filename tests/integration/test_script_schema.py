"""A script's model gets its rows with the names, order and types that they had in training."""

import json
import pickle
import shutil
import sys

import pandas
import pytest
import transformers
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support.sources import write
from training.script import scoring
from trainway.data.formats.table import table_of
from trainway.models.inference import categories, values
from trainway.models.predictions import PredictOptions
from trainway.recipes.script import table_inference
from trainway.recipes.script.inference import ScriptModel
from trainway.recipes.script.inputs import ScriptRows
from trainway.recipes.script.schema import describe_tables
from trainway.spec.model import Data

LOADERS = """
import pickle
def pickled(path): return pickle.load(open(path, "rb"))
def echo(path): return lambda frame: [repr(row) for row in frame.to_dict("records")]
"""
ROWS = [
    {"zip": zip, "grade": grade, "n": n, "x": 0.5, "ok": n > 1, "day": "2024-01-31", "label": n % 2}
    for n, (zip, grade) in enumerate([("012", "2"), ("345", "4A")] * 5)
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    def load(rows, estimator=None):
        config = {"runtime": "function", "inputs": "table", "path": "model", "classes": []}
        config["load"] = "loaders:pickled" if estimator else "loaders:echo"
        write(tmp_path / "model.json", json.dumps(config | describe_tables([table_of("t", rows)])))
        write(tmp_path / "code/loaders.py", LOADERS)
        (tmp_path / "model").write_bytes(pickle.dumps(estimator))
        for module in (categories, values, table_inference):
            shutil.copy(module.__file__, tmp_path)
        return ScriptModel(tmp_path)

    return load


def ask(model, *rows):
    """Answer as `serve` does, and check that MLflow's `load_model` agrees."""
    items = list(ScriptRows(None, model.config, Data(source="."), None, None, None).read_json(rows))
    answers = list(scoring.predict(model, items, PredictOptions()))
    labels = model.predict(pandas.DataFrame(rows))["label"].fillna("")
    assert list(labels) == [answer.get("label", "") for answer in answers]
    return answers


def test_a_row_arrives_as_in_training_whatever_its_spelling_and_neighbours(load):
    row = {"day": "2024-01-31", "ok": "yes", "X": 1, "n": 3.0, "grade": 2, "zip": 12, "extra": 1}
    seen = "{'zip': '012', 'grade': '2', 'n': 3, 'x': 1.0, 'ok': True, 'day': '2024-01-31'}"
    changes = {}, {"n": None, "grade": "5"}, {"day": 45301}
    first, new, dated = ask(load(ROWS), *(row | change for change in changes))
    assert [first] == ask(load(ROWS), row) == [{"label": seen}]
    assert (new["unknown"], "not a date" in dated["error"]) == (["grade"], True)


@pytest.mark.parametrize("kind", [str, int])
def test_a_fitted_encoder_says_how_the_script_read_a_code(load, kind):
    frame = pandas.DataFrame(ROWS).astype({"zip": kind})
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["zip"]))
    model = load(
        ROWS, make_pipeline(encoder, LogisticRegression()).fit(frame[["zip"]], frame.label)
    )
    answers = ask(model, *({"zip": zip} for zip in ("012", 12, "345", 345)))
    assert answers == [{"label": label} for label in "0011"]


def test_an_estimator_without_names_gets_the_training_order(load):
    rows = [{"a": a, "b": 1 - a, "target": a} for a in (0, 1)]
    model = load(rows, LogisticRegression().fit([[0, 1], [1, 0]], ["low", "high"]))
    assert ask(model, {"b": 0, "a": 1}, {"a": 0, "b": 1}) == [{"label": "high"}, {"label": "low"}]
    with pytest.raises(ValueError, match="it has no b"):
        model.predict(pandas.DataFrame([{"a": 1, "target": 0}]))


def test_a_column_that_is_new_in_the_held_out_table_is_open():
    test = table_of("test.csv", [ROWS[0] | {"grade": "9"}])
    assert describe_tables([test, table_of("train.csv", ROWS)])["open_columns"] == ["grade"]


@pytest.mark.parametrize("generates", [False, True])
def test_a_text_that_a_hugging_face_model_cuts_is_marked(tmp_path, generates):
    core = Tokenizer(models.WordLevel({"?": 0, "a": 1}, "?"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(tmp_path / "model")
    kind = "GPT2LMHeadModel" if generates else "GPT2ForSequenceClassification"
    sizes = transformers.GPT2Config(vocab_size=2, n_positions=8, n_embd=4, n_layer=1, n_head=1)
    getattr(transformers, kind)(sizes).save_pretrained(tmp_path / "model")
    config = {"runtime": "transformers", "inputs": "text", "path": "model", "generates": generates}
    write(tmp_path / "model.json", json.dumps(config | {"classes": [], "class_folders": []}))
    room = 6 if generates else 8
    answers = ScriptModel(tmp_path).answers(["a " * room, "a " * (room + 1)], new_tokens=2)
    assert [answer.get("truncated") for answer in answers] == [None, True]


def test_dates_and_long_integers_arrive_in_the_form_of_training(load):
    model = load([{"day": f"{day}/03/2024", "n": 2**53 + day, "x": 0.5} for day in (15, 16)])
    row = {"day": "01/03/2024", "n": 2**53 + 1, "x": "50%"}
    same, iso, other = ask(
        model, *(row | {"day": d} for d in ("01/03/2024", "2024-03-01", "03/15/2024"))
    )
    assert same == iso == {"label": repr(row | {"x": 0.5})}
    assert "like 31/01/2024" in other["error"]
