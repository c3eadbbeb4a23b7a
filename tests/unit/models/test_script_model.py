"""Turning the outputs of a script's model into labels."""

import json
import sys

import numpy as np
import onnx
import pandas
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.errors import raises
from tests.support.sources import write
from trainway.recipes.script.driver import DRIVER
from trainway.recipes.script.flavours import _about_graph
from trainway.recipes.script.inference import ScriptModel, WrongInput


def model_in(folder, classes, **config):
    config = {"inputs": "table", "path": "model", "classes": classes, "class_folders": []} | config
    write(folder / "model.json", json.dumps(config))
    return ScriptModel(folder)


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """What a model of these classes answers if its function returns this output."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    write(tmp_path / "code/echo.py", "def load(path): return lambda batch: batch")
    return lambda classes, output: model_in(
        tmp_path, list(classes), runtime="function", load="echo:load"
    ).answers([output])[0]


@pytest.mark.parametrize(
    ("classes", "output", "expected"),
    [
        ("ab", [0.25], {"label": "a", "probability": 0.75}),
        ("ab", 0.0, {"label": "a", "probability": 1}),
        ("ab", True, {"label": "b"}),
        ("abc", 2.0, {"label": "c"}),
        ("", 2.5, {"label": 2.5}),
    ],
)
def test_a_single_output(answer, classes, output, expected):
    assert answer(classes, output) == expected


@pytest.mark.parametrize(
    ("classes", "output", "words"),
    [("ab", -3.0, "sigmoid"), ("abc", 3, "0 to 2"), ("ab", [np.nan, 1], "NaN")],
)
def test_an_output_that_names_no_class_is_refused(answer, classes, output, words):
    with pytest.raises(WrongInput, match=words):
        answer(classes, output)


@pytest.mark.parametrize("scores", [[-4.0, 2.0], [0.018, 0.8808]])
def test_several_labels_get_a_sigmoid_each(answer, tmp_path, scores):
    model = model_in(tmp_path, ["a", "b"], runtime="function", load="echo:load", task="multi-label")
    probabilities = pytest.approx({"a": 0.018, "b": 0.8808}, abs=1e-4)
    assert model.answers([scores]) == [{"labels": ["b"], "probabilities": probabilities}]


def test_an_onnx_model_of_unknown_normalization_does_not_predict(tmp_path):
    write(tmp_path / "data/model.json", json.dumps({"lacks_normalize": True}))
    write(tmp_path / "data/inference.py", "")
    write(tmp_path / "data/model/net.onnx", "")
    with raises("script.unknown_normalization", "script.normalize"):
        DRIVER.predictor_in(tmp_path)


def graph_in(folder, operator):
    """It applies the operator to the sum of two columns."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["sum"]),
        helper.make_node(operator, ["sum"], ["out"]),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 2])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, ["batch", 1])],
        [numpy_helper.from_array(np.ones((2, 1), "float32"), "w")],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), folder / "model")
    return model_in(folder, ["no", "yes"], runtime="onnx", **_about_graph(folder / "model"))


@pytest.mark.parametrize("operator", ["Identity", "Sigmoid"])
def test_a_graph_answers_alike_with_and_without_its_sigmoid(tmp_path, operator):
    frame = pandas.DataFrame({"id": [7, 8], "a": [-1, 0.25], "y": [0, 0]})
    assert graph_in(tmp_path, operator).answers(frame) == [
        {"label": "no", "probability": pytest.approx(0.7311, abs=1e-4)},
        {"label": "yes", "probability": pytest.approx(0.5622, abs=1e-4)},
    ]


def test_an_id_does_not_stand_in_for_a_missing_feature(tmp_path):
    with pytest.raises(WrongInput, match="only its features"):
        graph_in(tmp_path, "Identity").answers(pandas.DataFrame({"id": [7], "a": [1]}))
