"""Columns that restate the label, and columns that only identify a row."""

import numpy as np
import pandas
import pytest
from sklearn import datasets

from tests.support.sources import add

COUNT = 300


def registered(home, tmp_path, label, columns, **settings):
    noise = {"noise": np.random.default_rng(1).normal(size=len(label))}
    pandas.DataFrame(noise | columns | {"y": label}).to_csv(tmp_path / "t.csv", index=False)
    return add(home, tmp_path / "t.csv", kind="table", label="y", **settings)


def leaking(version):
    return [leak["column"] for leak in version.report["leaking_columns"]]


def words(random):
    return " ".join(
        random.choice(["calm", "loud", "green", "slow", "bright", "heavy", "small", "late"], 5)
    )


RESTATEMENTS = {
    "a copy": lambda y, r: ["stayed", "left"][y],
    "a copy with mistakes": lambda y, r: y if r.random() > 0.03 else 1 - y,
    "present only for one class": lambda y, r: f"2024-03-{r.integers(1, 29):02}" if y else "",
    "zero for one class": lambda y, r: y * round(r.normal(), 4),
    "a score": lambda y, r: y + r.normal(0, 0.1),
    "a prefix": lambda y, r: f"{['OK', 'RF'][y]}-{r.integers(400)}",
    "a suffix": lambda y, r: f"{r.integers(400)}{'ab'[y]}",
    "a length": lambda y, r: "x" + str(r.integers(100, 500) * 10**y),
    "a word": lambda y, r: f"{words(r)} {'refunded ' * y}{words(r)}",
    "a date": lambda y, r: f"{2020 + y}-{r.integers(1, 13):02}-{r.integers(1, 29):02}",
}


@pytest.mark.parametrize("share", [0.5, 0.06])
@pytest.mark.parametrize("how", RESTATEMENTS)
def test_a_column_that_restates_the_label_is_named(home, tmp_path, how, share):
    random = np.random.default_rng(0)
    label = (random.random(COUNT) < share).astype(int)
    version = registered(
        home, tmp_path, label, {"x": [RESTATEMENTS[how](y, random) for y in label]}
    )
    assert leaking(version) == ["x"]
    assert "data.columns.x=ignore" in " ".join(version.warnings)


@pytest.mark.parametrize(
    "restate",
    [
        np.log,
        lambda y: -y * 1.19,
        lambda y: [f"about {v:.0f} euros in all" for v in y],
        lambda y: y // 50,
    ],
)
def test_a_column_that_restates_a_quantity_is_named(home, tmp_path, restate):
    label = np.random.default_rng(0).uniform(10, 1000, COUNT)
    assert leaking(registered(home, tmp_path, label, {"x": restate(label)})) == ["x"]


def test_the_advice_keeps_or_drops_the_column(home, tmp_path):
    label = np.arange(COUNT) % 2
    for kind in ("number", "ignore"):
        pandas.DataFrame({"x": label, "z": np.arange(COUNT) / 7, "y": label}).to_csv(
            "t.csv", index=False
        )
        version = add(home, tmp_path / "t.csv", label="y", columns={"X": kind})
        assert (version.warnings, version.report["columns"][0]["kind"]) == ([], kind)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_ordinary_tables_draw_no_alarm(home, tmp_path, name):
    getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv("t.csv", index=False)
    version = add(home, tmp_path / "t.csv", label="target")
    assert [warning for warning in version.warnings if "column" in warning] == []


def kind_of(home, tmp_path, name, values):
    version = registered(home, tmp_path, np.arange(len(values)) % 2, {name: values})
    return next(c["kind"] for c in version.report["columns"] if c["name"] == name)


SPARSE = np.random.default_rng(0).choice(10**6, COUNT, replace=False)


@pytest.mark.parametrize(
    "name",
    [
        "PassengerId",
        "customerID",
        "CUSTOMERID",
        "user-id",
        "id_client",
        "Order No.",
        "ticket#",
        "Ref",
        "uuid",
    ],
)
def test_an_identifier_is_left_out_however_it_is_spelt(home, tmp_path, name):
    assert kind_of(home, tmp_path, name, [*SPARSE, SPARSE[0]]) == "ignore"


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("Kunde", np.arange(COUNT) + 1001, "ignore"),
        ("x1", np.arange(COUNT), "number"),
        ("year", np.arange(COUNT) + 1700, "number"),
        ("amount paid", SPARSE, "number"),
        ("highest bid", SPARSE, "number"),
        ("shop_id", SPARSE % 9, "number"),
        ("number of visits", SPARSE, "number"),
    ],
)
def test_a_counter_is_left_out_and_a_quantity_is_not(home, tmp_path, name, values, kind):
    assert kind_of(home, tmp_path, name, values) == kind
