"""The recipe `tabular`."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

from tests.support.data import orders
from tests.support.paths import ROOT
from tests.support.processes import command, venv_beside
from tests.support.runs import evaluated, predicted, run_stages
from tests.support.specs import table_spec
from tests.support.tables import packed
from training.tabular import estimators
from trainway.core.errors import BadInput
from trainway.pipeline.start import open_run
from trainway.recipes.tabular.inference import outputs_of
from trainway.runs.tracking import Tracking


def test_azure_is_refused_with_the_reason(home):
    orders().to_csv("t.csv", index=False)
    site = str(ROOT / "deployments/targets/azure.yaml")
    with pytest.raises(BadInput, match="tabular does not run on azureml, whose nodes share"):
        open_run(home, table_spec("t.csv", "late"), site)


@pytest.mark.parametrize(
    "name",
    ["linear", "forest", "lightgbm", "xgboost", "LinearSVC", "sklearn.tree:DecisionTreeClassifier"],
)
def test_any_estimator_learns_from_gaps_categories_and_texts(home, tmp_path, name):
    orders(400).to_csv("t.csv", index=False)
    rows = packed(home, tmp_path / "t.csv")
    tidied, late, train = (
        rows.tidied(np.arange(400)),
        rows.column("label") == "yes",
        rows.column("split") == "train",
    )
    estimator = estimators.build(name, {}, True, 0, 1, None)
    encoder = estimators.encoder_for(estimator, rows.features, tidied[train], 0, False)
    estimator.fit(encoder.transform(tidied[train]), late[train].astype(int))
    assert (
        outputs_of(encoder, estimator, tidied[~train], 2).argmax(1) == late[~train]
    ).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("RandomForestClasifier", {}, "Did you mean RandomForestClassifier"),
        ("boosting", {"depth": 3}, "depth"),
        ("boosting", {"max_iter": -1}, "max_iter"),
        ("sklearn.linear_model:Ridge", {}, "is a regressor"),
    ],
)
def test_a_wrong_estimator_is_refused(name, args, words):
    with pytest.raises(BadInput, match=words):
        estimators.try_out(name, args, True, None)


def test_unknown_categories_fail_the_command_unless_the_held_out_data_had_them(home, capsys):
    rows = pandas.DataFrame({"country": ["DE", "FR"] * 40, "late": ["yes", "no"] * 40})
    rows = rows.assign(month=["jan"] * 30 + ["feb"] * 30 + ["mar"] * 20, x=np.arange(80) / 7)
    rows.assign(split=["train"] * 60 + ["test"] * 20).to_csv("t.csv", index=False)
    run_stages(home, table_spec("t.csv", "late", model={"name": "linear"}))
    rows.tail(8).assign(country=["DE"] + ["France"] * 7).to_csv("new.csv", index=False)
    capsys.readouterr()
    first, *rest = command(capsys, "predict", "spec/1", "new.csv", "--output", "out.csv", status=2)
    assert (first["label"], first["unknown"]) == ("yes", ["month"])
    assert {row["error"].split()[0] for row in rest} == {"country"}
    assert len(pandas.read_csv("out.csv")) == 8


@pytest.mark.release
def test_adult_from_table_to_predictions(home, shared_data, tmp_path):
    source = shared_data / "tabular/adult.csv"
    run = run_stages(home, table_spec(source, "Salary", train={"folds": 2}, gate={"min": 0.86}))
    record = run.read()
    assert (record.model.promoted, record.gate.metric, record.metrics["samples"]) == (
        True,
        "accuracy",
        6512,
    )
    assert 0.85 < record.metrics["cv_accuracy"] < 0.89
    assert len(Tracking(run).client.get_metric_history(record.mlflow.run_id, "val/accuracy")) == 2
    importance = json.loads((run.folder / "report/explanation.json").read_text())
    assert importance["capital-gain"] > 10 * abs(importance["fnlwgt"])
    assert Image.open(run.folder / "report/feature-importance.png").width > 400

    header, *lines = source.read_text().splitlines()
    Path("new.csv").write_text(
        "\n".join([header, *lines[:300], lines[0].replace("39", "old", 1), lines[0] + ",1"])
    )
    *rows, unread, long = predicted(home, "spec", ["new.csv"], tmp_path / "out.parquet")
    assert ("age is 'old'" in unread["error"], "16 cells" in long["error"]) == (True, True)
    assert list(pandas.read_parquet("out.parquet").input) == [f"new.csv#{n}" for n in range(2, 304)]
    with (run.folder / "report/predictions.csv").open() as file:
        scored = {
            int(row["id"].partition("#")[2]) - 2: float(row["probability"])
            for row in csv.DictReader(file)
        }
    shared = [number for number in scored if number < 300]
    assert [rows[n]["probability"] for n in shared] == pytest.approx([scored[n] for n in shared])
    program = (
        "import sys, mlflow, pandas; mlflow.set_tracking_uri(sys.argv[1]);"
        "frame = pandas.read_csv(sys.argv[2], nrows=300).rename(columns=str.strip);"
        "print(list(mlflow.pyfunc.load_model('models:/spec@champion').predict(frame).probability))"
    )
    out = subprocess.check_output(
        [venv_beside(tmp_path / "v"), "-c", program, record.mlflow.tracking_uri, source]
    )
    assert json.loads(out) == pytest.approx([row["probability"] for row in rows])


@pytest.mark.release
def test_california_housing_is_regression_and_can_be_scored_again(home, shared_data):
    source = shared_data / "tabular/california_housing.csv"
    with pytest.raises(BadInput, match="regression, which has no accuracy"):
        run_stages(home, table_spec(source, "median_house_value", gate={"metric": "accuracy"}))
    record = run_stages(home, table_spec(source, "median_house_value", gate={"min": 0.8})).read()
    assert (record.model.promoted, record.gate.metric, record.metrics["samples"]) == (
        True,
        "r2",
        4128,
    )
    pandas.read_csv(source, nrows=500).assign(unused=1).to_csv("other.csv", sep=";", decimal=",")
    other = evaluated(home, "spec", "other.csv", "gate.min=0.99")
    assert (
        other.metrics["samples"] + other.metrics["left_out"],
        other.exit_status,
        other.metrics["r2"] > 0.5,
    ) == (
        500,
        3,
        True,
    )
    assert other.metrics["left_out"] > other.metrics["samples"] > 0
