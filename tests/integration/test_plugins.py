"""Users' own functions and recipes, thresholds, tables in time, and audits."""

import base64
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas
import pytest
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import cohen_kappa_score

from tests.support import clusters, faults
from tests.support.data import orders, write_images
from tests.support.paths import ROOT, SUPPORT
from tests.support.plugins import write_plugins
from tests.support.processes import cli, wait_for
from tests.support.ranks.train_cases import train_case
from tests.support.recipes import VARIANTS, write_spec
from tests.support.runs import drive, driven_beside, evaluated, predicted, run_stages
from tests.support.sources import write, write_table
from tests.support.specs import project, small, table_spec
from tests.support.training import ALONE
from training.custom import task as own_recipe
from training.engine.packages import write_package
from training.programs import try_plugins
from training.tabular.train import _forward_folds
from trainway import Client
from trainway.core.errors import BadInput
from trainway.distributed.world import seed_all
from trainway.models.registry import Registry
from trainway.pipeline.start import open_run
from trainway.pipeline.validation import load_spec
from trainway.recipes.custom import inference as own_inference
from trainway.runtime import checkpoint_files
from trainway.runtime.rank_files import signal_ranks

ALL = ["train.loss=tasks:focal", "train.transform=tasks:augment", "train.ema=0.9"]
ALL += ["train.metrics.kappa=scores:kappa", "train.callbacks=[tasks:Counting]"]
STEADY = ["train.epochs=3", "train.batch_size=12", "model.args={batch_norm: false, dropout: 0}"]


def difference(first, second):
    return max((first[name] - second[name]).abs().max().item() for name in first)


@pytest.fixture
def inputs(shards, tmp_path):
    return {"train": str(shards["both"]), "code": str(write_plugins(tmp_path))}


def seeded_case(settings, inputs, **options):
    seed_all(0)  # as the job's program does, for dropout
    return train_case(settings, inputs, ALONE, **options)


def test_a_run_with_every_plugin_resumes_to_the_same_weights_and_state(inputs, monkeypatch):
    settings = [*ALL, "train.epochs=3", "train.batch_size=12", "train.checkpoint_steps=2"]
    calm, expected = seeded_case(settings, inputs)
    assert difference(expected, calm.module.state_dict()) > 0  # The average is what is kept.
    monkeypatch.setenv("DIES_AT", "8")
    with pytest.raises(KeyboardInterrupt):
        seeded_case(settings, inputs, folder="kept")
    wait_for(lambda: checkpoint_files.list_complete(Path("kept"))[-1].step == 6)
    resumed, weights = seeded_case(settings, inputs, folder="kept")
    assert difference(weights, expected) == 0
    assert resumed.callbacks.state_dict() == [{"steps": 9}]
    for key in ("train.loss", "train.transform"):
        assert difference(seeded_case([*settings, f"{key}=null"], inputs)[1], expected) > 0


def test_plugins_give_the_same_weights_on_two_ranks(inputs):
    settings = [*ALL, *STEADY, "train.optimizer=sgd", "train.early_stopping.metric=kappa"]
    cases = [[[*settings, f"train.strategy={strategy}"], inputs] for strategy in ("ddp", "fsdp")]
    program = [sys.executable, SUPPORT / "ranks/train_cases.py", json.dumps(cases)]
    subprocess.run(
        [Path(sys.executable).with_name("trainway"), "launch", "-n", "2", "--", *program],
        check=True,
    )
    expected = train_case(settings, inputs, ALONE)[1]
    assert max(difference(expected, load_file(f"{n}.safetensors")) for n in (0, 1)) < 1e-5


@pytest.mark.parametrize(
    ("setting", "source", "words"),
    [
        ({"loss": "mine:f"}, "def f(x, y):\n    return x.mean()", 'reduction="none"'),
        (
            {"loss": "mine:f"},
            "def f(x, y):\n\n    return x + y",
            "at mine.py, line 3: RuntimeError",
        ),
        ({"loss": "mine:f"}, "def f(x, y):\n    return x.detach().sum(1)", "no gradient"),
        ({"loss": "mine:f"}, "def f(x, y)\n", "at mine.py, line 1: SyntaxError"),
        ({"loss": "mine:focl"}, "def focal(x, y): ...", "Did you mean focal"),
        (
            {"metrics": {"m": "mine:f"}},
            "def f(y, p):\n    return p.mean(0)",
            "A metric is one number",
        ),
        (
            {"transform": "mine:f"},
            "from torchvision.transforms import v2\nf = lambda size: v2.Normalize([0], [1])",
            "Leave out Normalize",
        ),
        ({"transform": "mine:f"}, "f = lambda size: lambda x: x / 127.5 - 1", "far below 0"),
        ({"transform": "mine:f"}, "def f(size): ...", "returns NoneType, and no transform"),
        ({"metrics": {"m": "sklearn.metrics:f1_score"}}, "", "take probabilities.argmax"),
        ({"loss": "torch.nn:CrossEntropyLoss"}, "", 'reduction="none"'),
        (
            {"callbacks": ["mine:C"]},
            "class C:\n    def on_epoch_ends(self): ...",
            "Did you mean on_epoch_end",
        ),
        (
            {"callbacks": ["mine:C"]},
            "class C:\n    def on_epoch_end(self, trainer): ...",
            "too many positional",
        ),
    ],
)
def test_a_mistake_in_a_function_is_found_before_the_queue(tmp_path, setting, source, words):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(BadInput, match=words):
        try_plugins.try_plugins(setting, 3, False, str(tmp_path))


def test_a_loss_may_be_a_class_and_a_transform_ready_made(tmp_path):
    (tmp_path / "ready.py").write_text(
        "import torch\nfrom torchvision.transforms import v2\n"
        "flip = v2.Compose([v2.RandomHorizontalFlip()])\n"
        "class Loss(torch.nn.Module):\n    def forward(self, x, y):\n        return x.sum(1)\n"
    )
    settings = {"loss": "ready:Loss", "transform": "ready:flip"}
    try_plugins.try_plugins(settings, 3, False, str(tmp_path))


def test_predict_gives_a_dictionary_of_inputs_as_keywords_as_training_does(tmp_path):
    write(
        tmp_path / "code/keywords.py",
        "import torch, trainway\n"
        "class Network(torch.nn.Module):\n    def forward(self, a, b):\n        return a - b\n"
        "class Task(trainway.Recipe):\n    def build_model(self):\n        return Network()\n"
        "    def predict(self, model, file):\n"
        "        return {'y': model({'b': torch.ones(1), 'a': torch.zeros(1)})}\n",
    )
    write_package(tmp_path, {}, own_inference, {"recipe": "keywords:Task", "args": {}}, [])
    assert own_inference.CustomModel(tmp_path).answer(b"") == {"y": [-1]}


def test_a_mistake_in_a_recipe_is_found_before_the_queue(tmp_path, request):
    spec = load_spec(write_spec(tmp_path, "own", VARIANTS["own"].long_spec(tmp_path, request), 1))
    source = (file := tmp_path / "tasks.py").read_text()
    file.write_text(source.replace("(outputs - targets) ** 2", "(outputs - targets).sqare()"))
    line = source[: source.index("(outputs - targets) ** 2")].count("\n") + 1
    with pytest.raises(
        BadInput, match=f"tasks:Sums fails at tasks.py, line {line}: AttributeError"
    ):
        own_recipe.try_out(spec.model_dump(mode="json"), str(tmp_path / "points"), str(tmp_path))


def test_a_users_metric_decides_a_promotion_by_a_paired_test_and_ranks_a_sweep(home, tmp_path):
    orders(600).to_csv(write_plugins(tmp_path) / "orders.csv", index=False)
    spec = table_spec(
        "orders.csv", "late", gate={"metric": "kappa"}, train={"metrics": {"kappa": "scores:kappa"}}
    )
    run_stages(home, spec, ["model.name=DummyClassifier", "gate.accept=[baseline]"])
    space = "sweep={space: {model.name: [DummyClassifier, boosting]}, search: grid}"
    record = drive(run := open_run(home, spec, None, [space, "train.folds=2"], flow="sweep"))
    assert (record.sweep.metric, record.sweep.best.params) == ("kappa", {"model.name": "boosting"})
    test = record.champion.test
    assert (
        record.model.promoted and test.shown and test.gain == pytest.approx(record.metrics["kappa"])
    )
    (report,) = (one.folder / "report" for one in run.trial_runs() if one.read().metrics)
    rows = pandas.read_csv(report / "predictions.csv")
    assert record.metrics["kappa"] == pytest.approx(
        cohen_kappa_score(rows["label"], rows["prediction"])
    )
    assert evaluated(home, "spec", "orders.csv").metrics["kappa"] > 0.9


def frauds(path, count, seed):
    random = np.random.default_rng(seed)
    is_fraud = random.random(count) < 0.15
    amounts = random.normal(size=count) + 1.5 * is_fraud
    return write_table(
        path,
        [
            {"amount": x, "kind": "fraud" if y else "ok"}
            for x, y in zip(amounts, is_fraud, strict=True)
        ],
    )


def test_a_threshold_comes_from_training_data_and_travels_with_the_model(home, tmp_path):
    frauds(tmp_path / "data/train.csv", 2000, 0)
    spec = table_spec(
        "data", "kind", model={"name": "linear"}, train={"threshold": {"recall": 0.9}}
    )
    thresholds = []
    for seed in (1, 2):
        frauds(tmp_path / "data/test.csv", 1000, seed)
        run = run_stages(home, spec)
        thresholds.append(
            json.loads((run.folder / "train/output/model/model.json").read_text())["thresholds"]
        )
    assert thresholds[0] == thresholds[1] and thresholds[0]["fraud"] < 0.2
    scores = run.read().metrics
    assert (scores["positive"], scores["recall"]) == ("fraud", pytest.approx(0.9, abs=0.06))
    assert {"roc-curve.png", "precision-recall-curve.png"} <= set(os.listdir(run.folder / "report"))
    frame = pandas.DataFrame({"amount": [-1.0, 1.0]})
    rows = Client(home.root).predict("spec/2", frame, probabilities=True, output="out.csv")
    assert list(rows["label"]) == ["ok", "fraud"] and rows["probabilities"][1]["fraud"] < 0.5
    assert list(pandas.read_csv("out.csv"))[-3:] == [
        "probabilities.fraud",
        "probabilities.ok",
        "error",
    ]
    model = mlflow.pyfunc.load_model(str(Registry(home).download(Registry(home).find("spec/2"))))
    assert list(model.predict(frame)["label"]) == ["ok", "fraud"]


def test_folds_run_forward_and_never_cut_a_moment():
    times = np.random.default_rng(0).integers(0, 20, 100)
    folds = _forward_folds(times, 3)
    assert all(times[fitted].max() < times[scored].min() for fitted, scored in folds)
    assert sorted(np.concatenate([folds[0][0], *(scored for _, scored in folds)])) == list(
        range(100)
    )
    with pytest.raises(BadInput, match="too few different values"):
        _forward_folds(times % 2, 3)


def test_a_table_in_time_is_not_scored_on_its_past(home, tmp_path):
    """A tree follows the trend between its rows, but not beyond them."""
    rows = [{"day": f"2024-{n // 25 + 1:02}-{n % 25 + 1:02}", "sales": n + 0.5} for n in range(300)]
    spec = table_spec(write_table(tmp_path / "sales.csv", rows), "sales", model={"name": "forest"})
    scores = run_stages(home, spec, ["data.time=day", "train.folds=3"]).read().metrics
    assert scores["samples"] == 60 and scores["r2"] < 0 and scores["cv_r2"] < 0


@pytest.mark.release
def test_multi_label_texts(home, tmp_path, tiny_models):
    texts = {"aaaa": ["a"], "bbbb": ["b"], "aabb": ["a", "b"], "cccc": []}
    rows = [
        {"text": f"{text} {n}", "a": int("a" in tags), "b": int("b" in tags)}
        for n in range(20)
        for text, tags in texts.items()
    ]
    spec = {"data": {"source": write_table(tmp_path / "t.csv", rows), "multi_label": True}}
    spec |= {
        "model": {"name": tiny_models / "bert", "pretrained": False},
        "train": {"epochs": 30, "lr": 5e-3},
    }
    record = run_stages(home, write_spec(tmp_path, "language", spec, 2)).read()
    assert (record.gate.metric, record.metrics["micro_f1"]) == ("mean_average_precision", 1)
    assert [
        row["labels"]
        for row in predicted(home, "spec", [f"{text} 3" for text in texts], Path("out.parquet"))
    ] == [*texts.values()]
    scores = evaluated(home, "spec", tmp_path / "t.csv").metrics
    assert (scores["samples"], scores["left_out"]) == (16, 64)  # It trained on those.
    assert Client(home.root).audit("spec").samples == 80


@pytest.mark.release
def test_camvids_tags(home, shared_data):
    settings = [
        f"data.source={shared_data / 'camvid.tgz'}",
        "data.multi_label=true",
        "train.image_size=48",
    ]
    settings += ["gate={metric: mean_average_precision}", "train.epochs=8", "train.threshold=f1"]
    record = run_stages(home, "digits", settings).read()
    assert record.metrics["samples"] == 233 and record.gate.baseline.beaten
    assert (
        "Thresholds, from 101 validation samples"
        in (home / "runs" / record.run_id / "pipeline.log").read_text()
    )


@pytest.mark.release
def test_the_segmentation_example_outlives_a_kill_is_promoted_and_predicts_a_mask(
    home, shared_data
):
    spec, source = (
        str(ROOT / "examples/segmentation/spec.yaml"),
        f"data.source={shared_data / 'camvid.tgz'}",
    )
    settings = [source, "train.epochs=3", "train.checkpoint_steps=10", "gate.min=0.15"]
    assert (
        run_stages(home, spec, [source, "train.max_steps=5", "gate.min=null"]).read().model.promoted
    )
    ending = driven_beside(run := open_run(home, spec, None, settings))
    wait_for(
        lambda: ending.done() or checkpoint_files.step_reached(run.folder / "train") >= 20, 300
    )
    signal_ranks(run.folder / "train/attempts/0001", signal.SIGKILL)
    record = ending.result(600)
    assert (len(record.attempts), record.metrics["samples"], record.compute.ranks) == (2, 233, 2)
    assert record.model.promoted and record.champion.test.shown
    calm = run_stages(home, spec, settings)
    assert calm.read().model.weights_sha256 == record.model.weights_sha256
    assert faults.curve(calm, "val/mean_iou") == faults.curve(run, "val/mean_iou") != []
    scene = next((home / record.inputs["train"]).glob("**/images/test/*.jpg"))
    mask = Image.open(io.BytesIO(base64.b64decode(predicted(home, "streets", [scene])[0]["mask"])))
    truth = Image.open(scene.parents[2] / f"masks/test/{scene.stem}.png")
    assert (np.array(mask) == np.array(truth)).mean() > 0.4


@pytest.mark.release
@pytest.mark.parametrize("name", ["own", "plugins"])
@pytest.mark.parametrize("target", ["on_slurm", "azure"])
def test_users_code_travels_to_a_target(home, tmp_path, request, name, target):
    site = request.getfixturevalue(target)
    profile = (
        site.profile if target == "azure" else {"kind": "slurm", "storage": tmp_path / "storage"}
    )
    example = VARIANTS[name].example(tmp_path, request)
    spec = write_spec(tmp_path, name, example.spec, 1)
    record = run_stages(home, spec, ["compute.nodes=2"], clusters.profile(**profile)).read()
    assert record.model.promoted and record.metrics["samples"] == 21


def test_an_installed_package_adds_a_target_and_a_recipe(home, tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin")
    with (package / "pyproject.toml").open("a") as file:
        file.write('[project.entry-points."trainway.recipes"]\nsums = "trainway_nice:Sums"\n')
    options = "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, package], check=True)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), str(ROOT)]))
    source = "import json, os; json.dump({'niceness': os.nice(0)}, open('metrics.json', 'w'))"
    site = clusters.profile(kind="nice", niceness=7)
    run = cli("train", project(tmp_path / "code", source), "--target", site)
    assert run["metrics"]["niceness"] == min(19, os.nice(0) + 7)
    Path("own.yaml").write_text("{recipe: sums, data: {source: code}}")
    assert cli("train", "own.yaml", "--dry-run")["spec"]["recipe"] == "trainway_nice:Sums"


@pytest.mark.release
def test_the_hog_example_tells_stripes_apart(home, tmp_path):
    random = np.random.default_rng(0)
    for number in range(60):
        stripes = np.repeat(random.integers(0, 256, (32, 1), np.uint8), 32, 1)
        folder = (
            tmp_path
            / "images"
            / ("val" if number < 20 else "train")
            / ("up" if number % 2 else "across")
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(stripes.T if number % 2 else stripes).save(folder / f"{number}.png")
    record = run_stages(
        home, ROOT / "examples/hog/spec.yaml", [f"data.source={tmp_path / 'images'}"]
    ).read()
    assert (record.metrics["accuracy"], record.metrics["samples"]) == (1, 20)
    assert predicted(home, "hog", [tmp_path / "images/val/up/1.png"])[0]["label"] == "up"


def test_an_audit_finds_the_images_in_the_wrong_folder(home, tmp_path):
    images = write_images(tmp_path / "images", 20)
    for name, wrong in (("red/1.png", "blue/was-red.png"), ("green/2.png", "red/was-green.png")):
        (images / name).rename(images / wrong)
    run_stages(home, "digits", small(images, "compute.processes_per_node=1"))
    suspects = cli("audit", "colours")
    assert {(one["input"], one["label"], one["suggested"]) for one in suspects[:2]} == {
        ("blue/was-red.png", "blue", "red"),
        ("red/was-green.png", "red", "green"),
    }
    assert Image.open(home / "audits/colours-1-colours-1/contact-sheet.png").width > 500
    new = write_images(tmp_path / "new", 3, seed=5)
    (new / "blue/0.png").rename(new / "green/was-blue.png")
    found = Client(home.root).audit("colours", new)
    assert found.suspects[0].input == "green/was-blue.png" and "trained on none" in found.method


def test_an_audit_finds_a_label_that_the_model_has_learnt_by_heart(home, tmp_path):
    rows = [
        {"x": n / 2, "side": "left" if (n < 50) != (n in (10, 80)) else "right"} for n in range(100)
    ]
    spec = table_spec(write_table(tmp_path / "t.csv", rows), "side", model={"name": "forest"})
    run_stages(home, spec, ["data.columns.x=number"])
    assert {one.input for one in Client(home.root).audit("spec").suspects[:2]} == {
        "t.csv#12",
        "t.csv#82",
    }
