"""A model of tables sees in production what it saw in training."""

import json
import pickle
from functools import partial

import numpy as np
import pandas
import pytest

from training.engine.packages import describe_package, load_package
from training.tabular import estimators, importance, scoring
from trainway.models.inference import categories, values
from trainway.models.predictions import PredictOptions
from trainway.recipes.tabular import inference

FEATURES = {"paid": "category", "zip": "category", "day": "date", "x": "number"}
ROW = {"paid": "Yes", "zip": "01234", "day": "1970-01-11", "x": 0.5}


def fit(folder, frame, features, labels, name="linear", **config):
    tidied = inference.tidy(
        frame,
        features,
        partial(categories.category, missing=config.get("missing")),
        config.get("cased", ()),
    )
    estimator = estimators.build(name, {}, False, 0, 1, None)
    encoder = estimators.encoder_for(estimator, features, tidied, 0, False)
    estimator.fit(encoder.transform(tidied), labels)
    (folder / "estimator.pickle").write_bytes(pickle.dumps((encoder, estimator)))
    config |= {"recipe": "tabular", "classes": [], "features": features}
    describe_package(folder, inference, config, [], [categories, values])
    return load_package(folder, "cpu"), tidied


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    random = np.random.default_rng(0)
    frame = pandas.DataFrame({"paid": random.choice(["Yes", "No"], 99), "day": range(99), "x": 0.5})
    frame["zip"] = random.choice(["01234", "07", "007", "NA", "?"], 99)
    labels = 50 * (frame.paid == "Yes") + 20 * (frame.zip == "01234") + 9 * (frame.zip == "NA")
    folder = tmp_path_factory.mktemp("model")
    return fit(folder, frame, FEATURES, labels + frame.day, missing=["?", "-999"])[0]


def ask(model, *changes):
    frame = pandas.DataFrame([ROW | change for change in changes], index=[7] * len(changes))
    return json.loads(model.predict(frame).to_json(orient="records"))


@pytest.mark.parametrize(
    "change",
    [
        {"paid": True},
        {"paid": 1},
        {"paid": "y"},
        {"zip": 1234},
        {"zip": 1234.0},
        {"x": "0.5"},
        {"x": "50%"},
        {"day": pandas.Timestamp("1970-01-11")},
    ],
)
def test_another_spelling_means_the_same_value(model, change):
    assert ask(model, change) == ask(model, {})
    assert ask(model, change)[0]["label"] == pytest.approx(80, abs=3)


@pytest.mark.parametrize(
    "change",
    [
        {"day": 45301},
        {"day": "2024"},
        {"day": 1704844800000},
        {"zip": 7},
        {"x": "much"},
        {"x": True},
        {"x": "1e999"},
    ],
)
def test_a_cell_without_one_reading_is_its_rows_error(model, change):
    good, bad = ask(model, {}, change)
    assert (good["error"], bad["label"], bad["error"].split()[0]) == (None, None, *change)
    with pytest.raises(ValueError, match=next(iter(change))):
        ask(model, change)


def test_only_the_listed_cells_are_missing(model):
    namibia, marked, null = ask(model, {"zip": "NA"}, {"zip": "?"}, {"zip": None})
    assert (namibia["label"] - marked["label"], marked) == (pytest.approx(9, abs=2), null)
    assert ask(model, {"x": -999.0}) == ask(model, {"x": None})


def test_unknown_categories_are_marked_and_refused_where_they_are_most(model, monkeypatch):
    new = {"zip": "99999"}
    assert [row["unknown"] for row in ask(model, {}, new)] == [None, ["zip"]]
    item = {"values": ["yes", "99999", 10.0, 0.5]}
    batched = scoring.predict(model, [item] * 9, PredictOptions())[0]  # as of nine requests
    assert batched == {"label": pytest.approx(ask(model, new)[0]["label"]), "unknown": ["zip"]}
    assert [bool(row["error"]) for row in ask(model, {}, *[new] * 5)] == [False] + [True] * 5
    monkeypatch.setattr(model, "excused", ["zip"])
    assert "error" not in ask(model, *[new] * 5)[0]


@pytest.mark.parametrize("with_text", [False, True])
def test_importance_goes_to_the_column_that_matters(tmp_path, with_text):
    random = np.random.default_rng(0)
    frame = pandas.DataFrame({"gaps": random.choice([1, np.nan], 900), "noise": random.random(900)})
    frame = frame.assign(many=random.integers(400, size=900), few=random.choice(["a", "b"], 900))
    frame["words"] = random.choice(["good one", "bad one"], 900)
    features = {"many": "category", "noise": "number", "few": "category", "gaps": "number"}
    features["words"] = "text" if with_text else "category"
    labels = (
        frame.gaps.isna() + 2 * (frame.few == "a") + 3 * (frame.words == "bad one")
    ).to_numpy()
    found = importance.permutation_importance(*fit(tmp_path, frame, features, labels), labels)
    expected = {"many": 0, "noise": 0, "gaps": 0.5, "few": 2, "words": 4.5}
    assert found == pytest.approx(expected, rel=0.15, abs=0.01)


def test_a_wide_tables_important_columns_score_as_if_each_was_shuffled(tmp_path, monkeypatch):
    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(100, 500))).rename(columns=str)
    labels = (3 * frame["7"] + 2 * frame["499"]).to_numpy()
    fitted = fit(tmp_path, frame, dict.fromkeys(frame, "number"), labels)
    found = importance.permutation_importance(*fitted, labels)
    monkeypatch.setattr(importance, "MAX_GROUPS", 500)
    exact = importance.permutation_importance(*fitted, labels)
    top = sorted(exact, key=exact.get)[-10:]
    assert (len(found), top[-1]) == (200, "7")
    assert [found[name] for name in top] == pytest.approx([exact[name] for name in top])


def test_letter_case_and_decimal_commas_reach_mlflow_as_in_training(tmp_path):
    frame = pandas.DataFrame({"gene": ["AA", "Aa", "aa"] * 99, "x": range(297)})
    features, labels = {"gene": "category", "x": "number"}, 500 * (frame.gene == "aa") + frame.x
    model, _ = fit(tmp_path, frame, features, labels, cased=["gene"], styles={"x": ","})
    given = {"gene": ["AA", "aa", "AA", "aA"], "x": ["4.900", 0, 1.234, 0]}
    found = model.predict(pandas.DataFrame(given))
    assert list(found.label[:3]) == pytest.approx([4900, 500, 1], rel=0.02, abs=9)
    assert "may be" in found.error[3]
