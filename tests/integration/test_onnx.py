"""`trainway export`, and using what it writes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.processes import cli
from tests.support.recipes import RECIPES, VARIANTS, write_spec
from tests.support.runs import predicted, run_stages
from tests.support.serving import assert_same_answers, serving
from tests.support.sources import write_table
from trainway import Client
from trainway.core.errors import BadInput

# Runs a program in which neither torch nor Trainway can be imported.
WITHOUT = """
import os, runpy, sys
sys.modules.update(dict.fromkeys(["torch", "trainway", "transformers", "training"]))
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0])
"""
NETWORKS = """
import torch
from torch import nn

class Net(nn.Linear):
    def __init__(self, num_classes, odd):
        super().__init__(3, num_classes)
        self.odd = odd

    def forward(self, x):
        colours = x.mean((2, 3))
        if self.odd == "operator":
            colours = torch.cummax(colours, 1).values * 0.001 + torch.special.i0e(colours) * 0.001 + colours
        if self.odd == "branch" and colours.sum() > 1000:
            colours = -colours
        if self.odd == "range":  # In 8 bits, nothing is left beside so large a number.
            colours = torch.relu(colours + 10 + 1e4 * torch.eye(3)[0]) - 10 - 1e4 * torch.eye(3)[0]
        return super().forward(colours)
"""


def trained(home, folder, case, request):
    example = case.example(folder, request)
    return run_stages(home, write_spec(folder, "image", example.spec, 1)).read(), example.inputs


def example_output(folder, inputs):
    assert len((folder / "example.py").read_text().splitlines()) <= 10
    argv = [sys.executable, "-c", WITHOUT, folder / "example.py", *inputs]
    return subprocess.check_output(argv, text=True)


def test_an_int8_export_is_scored_stored_and_used(home, tmp_path, request):
    record, inputs = trained(home, tmp_path, RECIPES["image"], request)
    with pytest.raises(BadInput, match="trainway export spec/1 --format onnx-int8"):
        Client().predict("spec", inputs, format="onnx-int8")
    result = cli("export", "spec", "--format", "onnx-int8", "--output", "out")
    file = Path(result["path"])
    assert (file, result["bytes"]) == (tmp_path / "out/model.onnx", file.stat().st_size)
    assert result["original"]["metrics"]["loss"] == pytest.approx(record.metrics["loss"], abs=1e-5)
    assert (result["metrics"]["accuracy"], result["agreement"], result["samples"]) == (1, 1, 21)
    assert result["metrics"]["loss"] != record.metrics["loss"]
    graph = onnx.load(file)
    weights = max(graph.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert weights.data_type == onnx.TensorProto.INT8
    assert json.loads({one.key: one.value for one in graph.metadata_props}["classes"]) == [
        "blue",
        "green",
        "red",
    ]
    assert sys.prefix.encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    assert session.run(None, {"pixels": np.zeros((5, 3, 8, 8), np.float32)})[0].shape == (5, 3)
    assert re.findall(r"'label': '(\w+)'", example_output(file.parent, inputs)) == ["red", "blue"]
    with pytest.raises(BadInput, match="not an empty folder"):
        Client().export("spec", "onnx", "out")

    shutil.move("out/docker", "image")
    shutil.rmtree("out")
    expected = Client().predict("spec", inputs, format="onnx-int8").to_dict("records")
    assert [row["label"] for row in expected] == ["red", "blue"]
    for words in (["spec", "--format", "onnx-int8"], ["./image"]):
        with serving(home, *words) as server:
            answer = server.post("/predict", files=[("files", one.open("rb")) for one in inputs])
            assert_same_answers(answer.json()["predictions"], expected)
            assert server.get("/health").json()["format"] == "onnx-int8"


@pytest.mark.release
def test_a_multi_label_export_keeps_its_thresholds(home, tmp_path, request):
    record, inputs = trained(home, tmp_path, VARIANTS["multi-label"], request)
    result = Client().export("spec")
    assert result.metrics["micro_f1"] == record.metrics["micro_f1"] and result.agreement == 1
    exported = Client().predict("spec", inputs, format="onnx").to_dict("records")
    assert_same_answers(exported, predicted(home, "spec", inputs))


@pytest.mark.release
@pytest.mark.parametrize("network", ["bert", "llama", "gpt2"])
def test_a_text_classifier_is_exported_for_any_length(home, tmp_path, tiny_models, network):
    moods = ("good", "+"), ("awful", "-")
    rows = [{"text": f"{word}, {n}", "label": mood} for n in range(40) for word, mood in moods]
    settings = {"data": {"source": write_table(tmp_path / "reviews.csv", rows), "label": "label"}}
    settings["model"] = {"name": tiny_models / network, "pretrained": False}
    run_stages(
        home, write_spec(tmp_path, "language", settings | {"train": {"epochs": 8, "lr": 5e-3}}, 1)
    )
    assert Client().export("spec", "onnx", "out").agreement == 1
    texts = ["awful, 3", "good " * 50, "a"]
    for some in (texts, texts[2:]):
        frame = Client().predict("spec", some, format="onnx")
        exported = [row.dropna().to_dict() for _, row in frame.iterrows()]  # Only one is truncated.
        assert_same_answers(exported, predicted(home, "spec", some))
    assert "'label': '-'" in example_output(tmp_path / "out", texts[:1])
    assert Client().export("spec", "onnx-int8").passed


def train_odd(home, folder, colours, odd):
    (folder / "networks.py").write_text(NETWORKS)
    settings = {
        "data": {"source": colours},
        "model": {"name": "networks:Net", "args": {"odd": odd}},
    }
    train = {"epochs": 10, "batch_size": 12, "image_size": 8, "lr": 0.1}
    run_stages(home, write_spec(folder, "image", settings | {"train": train}, 1))


@pytest.mark.release
@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ("operator", r"no operator for aten\.cummax"),
        ("branch", r"colours.sum\(\).* networks.py, line 14"),
    ],
)
def test_a_model_that_cannot_be_exported_names_the_operation(home, tmp_path, colours, odd, cause):
    train_odd(home, tmp_path, colours, odd)
    with pytest.raises(BadInput, match=cause):
        Client().export("spec", "onnx", "out")
    assert not Path("out").exists()
    assert Client().export("spec", "docker", "out").path == str(tmp_path / "out/Dockerfile")
    # Root could read files that the server's own account cannot.
    assert "COPY --chown=trainway . .\nUSER trainway\n" in Path("out/Dockerfile").read_text()


@pytest.mark.release
def test_an_export_that_loses_too_much_fails_and_is_not_stored(home, tmp_path, colours):
    train_odd(home, tmp_path, colours, "range")
    result = cli("export", "spec", "--format", "onnx-int8", "--output", "out", status=3)
    assert result["original"]["metrics"]["accuracy"] == 1 and result["metrics"]["accuracy"] < 0.9
    assert result["agreement"] == result["metrics"]["accuracy"]
    assert Client().models.get("spec")["versions"][0]["exports"] == {}
    assert not Path("out/docker").exists()


@pytest.mark.system
def test_the_dockerfiles_steps_serve_in_an_environment_of_their_own(home, tmp_path, request):
    """Its steps are followed with a new venv, so that the server has only what it lists."""
    _, inputs = trained(home, tmp_path, RECIPES["image"], request)
    folder = Path(Client().export("spec", "onnx").path).with_name("docker")
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "venv/bin/python"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, "venv"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--python", python, "-r", folder / "requirements.txt"],
        check=True,
    )
    command = json.loads((folder / "Dockerfile").read_text().rpartition("CMD ")[2])
    assert command[:5] == ["python", "-m", "app.cli.main", "serve", "/srv"]
    (start := tmp_path / "start").write_text(f'#!/bin/sh\nexec "{python}" -m app.cli.main "$@"\n')
    start.chmod(0o755)
    shutil.rmtree(home.root)
    with serving(home, folder, program=start, env={"PYTHONPATH": str(folder / "src")}) as server:
        answer = server.post("/predict", content=inputs[0].read_bytes()).json()
        assert (answer["version"], answer["predictions"][0]["label"]) == (1, "red")
