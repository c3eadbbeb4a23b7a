"""The six stages below the flow, with real ranks and a real MLflow store."""

import base64
import csv
import json
import os
import signal
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import pandas
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.support import processes
from tests.support.data import write_images
from tests.support.paths import BIN
from tests.support.processes import processes_of, start_cli, venv_beside, wait_for
from tests.support.runs import drive, evaluated, predicted_on, run_stages, run_up_to
from tests.support.specs import small
from trainway.core.errors import BadInput
from trainway.models.packages import weights_sha256
from trainway.models.registry import Registry
from trainway.pipeline.start import open_run
from trainway.runs.jobs import JobFailed
from trainway.runs.run import Run
from trainway.runs.run_index import all_runs, find_run
from trainway.runs.tracking import Tracking
from trainway.servers.addresses import free_port

OWN_MODEL = """
import os
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes, width):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, width, 8), nn.Linear(width, num_classes)

    def forward(self, x):
        if self.training and os.environ.get("BREAK_RANK") == os.environ.get("RANK", "none"):
            raise ValueError("told to break")
        return self.head(self.conv(x).view(len(x), -1))
"""


@pytest.fixture(scope="module")
def own_code(tmp_path_factory):
    """A user's package that has the name of one of ours."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "training").mkdir()
    (folder / "training/__init__.py").touch()
    (folder / "private.txt").touch()
    (folder / "training/nets.py").write_text(OWN_MODEL)
    return ["model.name=training.nets:Net", f"model.code={folder}", "model.args.width=6"]


@pytest.fixture(scope="module")
def story(new_home, colours, own_code):
    """A model that misses its gate, a poor first champion, and a better one of the user's own.

    The last two finish together: both are evaluated before either is registered.
    """
    home = new_home()
    poor = ["train.max_steps=1", "train.lr=1e-9", "compute.processes_per_node=1"]
    missed = run_stages(home, "digits", small(colours, *poor, "gate.min=0.9"))
    extras = ["experiment=Zoë's 100% 'tests'", "tags.team=a b", "train.early_stopping.patience=9"]
    first = open_run(home, "digits", None, small(colours, *poor))
    better = open_run(home, "digits", None, small(colours, *own_code, *extras))
    for run in (first, better):
        run_up_to(run, "registration")
    for run in (first, better):
        drive(run)
    return home, missed, first, better


@pytest.fixture
def command(story, monkeypatch, capsys):
    monkeypatch.setenv("TRAINWAY_HOME", str(story[0].root))

    return partial(processes.command, capsys)


def test_the_gate_and_the_champion(story):
    _, missed, first, better = (item.read() if isinstance(item, Run) else item for item in story)
    assert [
        (r.model.version, r.model.promoted, r.exit_status) for r in (missed, first, better)
    ] == [
        (1, False, 3),
        (2, True, 0),
        (3, True, 0),
    ]
    assert (better.champion.version, better.champion.score) == (2, first.metrics["accuracy"])
    evidence = Registry(story[0]).describe("colours")["versions"][2]["evidence"]
    assert 0 < evidence["champion"]["test"]["low"] < 1 - first.metrics["accuracy"]
    assert missed.model.weights_sha256 == first.model.weights_sha256


def test_21_samples_on_two_ranks_are_21(story):
    run = story[3]
    record = run.read()
    assert (record.compute.processes_per_node, record.metrics["samples"]) == (2, 21)
    assert (record.metrics["split"], record.metrics["accuracy"]) == ("val", 1)
    with (run.folder / "report/predictions.csv").open() as file:
        assert len({row["id"] for row in csv.DictReader(file)}) == 21
    for name in ("confusion-matrix.png", "worst-mistakes.png"):
        assert Image.open(story[2].folder / "report" / name).width > 400


def test_one_mlflow_run_holds_curves_settings_and_lineage(story):
    home, _, _, run = story
    record, client = run.read(), Tracking(run).client
    experiment = client.get_experiment_by_name("Zoë's 100% 'tests'")
    (tracked,) = client.search_runs([experiment.experiment_id])
    assert (tracked.info.run_id, tracked.info.status) == (record.mlflow.run_id, "FINISHED")
    assert (tracked.data.tags["team"], tracked.data.params["train.epochs"]) == ("a b", "6")
    curve = client.get_metric_history(tracked.info.run_id, "train/loss")
    assert sorted(point.step for point in curve) == list(range(1, record.step + 1))
    assert "tune/accuracy" in tracked.data.metrics
    assert "val/accuracy" not in tracked.data.metrics  # early stopping never sees it
    tags = Registry(home).find("colours@champion").tags
    assert tags["trainway.dataset_digest"] == record.dataset.digest
    assert tags["trainway.environment_digest"] == record.environment.digest
    code = home / "code" / tags["trainway.code_digest"]
    assert {path.name for path in code.rglob("*.*")} == {"__init__.py", "nets.py"}
    kept = {artifact.path for artifact in client.list_artifacts(tracked.info.run_id)}
    reference = f"drift-reference-{record.model.weights_sha256[:12]}.json"
    samples = f"training-samples-{record.dataset.digest[:12]}.bin"
    folders = {"model", "data", "evaluation", "model-cards"}
    assert kept == folders | {"spec.yaml", "packages.txt", reference, samples}


def test_models_load_without_trainway(story, colours, tmp_path):
    program = """
import importlib.util, json, sys, mlflow, pandas
assert not importlib.util.find_spec("trainway")
mlflow.set_tracking_uri(sys.argv[1])
frame = pandas.DataFrame({"image": [open(name, "rb").read() for name in sys.argv[2:]]})
assert len(mlflow.pyfunc.load_model("models:/colours/1").predict(frame)) == 2
model = mlflow.pyfunc.load_model("models:/colours@champion")
print(json.dumps([list(model.predict(frame)["label"]), model.metadata.metadata["classes"]]))
"""
    images = colours / "val/red/0.png", colours / "val/blue/0.png"
    uri = story[3].read().mlflow.tracking_uri
    out = subprocess.check_output([venv_beside(tmp_path / "v"), "-c", program, uri, *images])
    assert json.loads(out) == [["red", "blue"], ["blue", "green", "red"]]


def test_predict_agrees_with_evaluation(story, command, colours, tmp_path):
    (tmp_path / "broken.png").write_text("no")
    *rows, broken = command(
        "predict", "colours/2", colours / "val", "broken.png", "--output", "out.csv"
    )
    with (story[2].folder / "report/predictions.csv").open() as file:
        scored = list(csv.DictReader(file))
    assert [row["input"] for row in rows] == [str(colours / row["id"]) for row in scored]
    assert [row["label"] for row in rows] == [row["prediction"] for row in scored]
    assert [r["probability"] for r in rows] == pytest.approx(
        [float(r["probability"]) for r in scored]
    )
    assert (broken["label"], broken["error"]) == (None, "not an image in a known format")
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 23


@pytest.mark.release
def test_mlflow_serves_the_model_over_http(story, colours):
    port, files = free_port(), [colours / "val/red/0.png", colours / "val/blue/0.png"]
    words = (
        "models",
        "serve",
        "-m",
        "models:/colours/3",
        "--env-manager=local",
        "-h",
        "127.0.0.1",
        "-p",
        port,
    )
    env = {
        "MLFLOW_TRACKING_URI": story[3].read().mlflow.tracking_uri,
        "PATH": f"{BIN}:/usr/bin:/bin",
    }
    server = start_cli(*words, program=BIN / "mlflow", env=env, stdout=None, stderr=None)
    records = [{"image": base64.b64encode(file.read_bytes()).decode()} for file in files]

    def answer():
        assert server.poll() is None
        with suppress(httpx.ConnectError):
            return httpx.post(
                f"http://127.0.0.1:{port}/invocations",
                json={"dataframe_records": records},
                timeout=120,
            )

    try:
        assert [row["label"] for row in wait_for(answer).json()["predictions"]] == [
            "red",
            "blue",
        ]
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_promote_and_roll_back(command):
    assert command("models", "promote", "colours", 1)["champion"] == 1
    assert [command("models", "rollback", "colours")["champion"] for _ in range(2)] == [3, 2]
    assert (
        "no earlier champion"
        in command("models", "rollback", "colours", status=2)["error"]["cause"]
    )
    command("models", "promote", "colours", 3)
    (model,) = command("models", "list")
    assert [version["champion"] for version in model["versions"]] == [False, False, True]
    assert "misses gate.min" in command("status", model["versions"][0]["run_id"], as_json=False)


def test_runs_status_logs_and_data(story, command):
    _, missed, first, better = story
    assert [run["run_id"] for run in command("runs")] == [better.id, first.id, missed.id]
    assert command("status", "latest")["attempts"][0]["state"] == "succeeded"
    assert "[train rank 0] step 1/" in command("logs", better.id[-6:], "-f", as_json=False)
    assert command("cancel", better.id)["status"] == "succeeded"
    assert command("data", "show", "colours")["splits"] == {"train": 36, "val": 21}
    for words in (["runs"], ["data", "list"], ["data", "show", "colours:1"], ["models", "list"]):
        assert "colours" in command(*words, as_json=False)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["status", "nope"], "No run is called nope"),
        (["trian"], 'Did you mean "train"?'),
        (["train", "digit"], "Did you mean digits?"),
        (["train", "digits", "--set", "compute.nodes=2", "--dry-run"], "one machine"),
        (["predict", "colors", "x.png"], "Did you mean colours?"),
        (["predict", "colours/9", "x.png"], "no version 9"),
        (["predict", "colours", "x.png"], "no such file"),
        (["models", "promote", "a' or name like '%", "1"], "does not name a model"),
        (["data", "show", "../x"], "No dataset"),
        (["data", "register", ".", "--name", "a b"], "Did you mean a-b?"),
        (
            ["train", "digits", "--set", "train.lr=0", "--set", "compute.processes_per_node=999"],
            "2 mistakes",
        ),
        (["train", "digits", "--set", "model.name=nope:Net"], "no module nope"),
        (["data", "register", "http://[", "--name", "a"], "not a valid URL"),
        (["run", "train-digits"], "trainway up"),
    ],
)
def test_bad_input_has_status_2_and_one_json_value(command, words, expected):
    error = command(*words, status=2)["error"]
    assert expected in f"{error['cause']} {error['advice']}"


def test_a_dry_run_shows_the_job_and_stores_nothing(story, command):
    text = "it's $(touch x) `y`\n%"
    settings = f"--set=env.NOTE={text}", "--set=compute.processes_per_node=2"
    plan = command("train", "mnist", "--dry-run", *settings)
    exports = plan["files"]["job.sh"].partition("\ncd ")[0]
    assert subprocess.check_output(["sh", "-c", exports + 'printf %s "$NOTE"'], text=True) == text
    assert {"torch.distributed.run", "trainway.runtime.launch.fork_ranks"} & {*plan["launcher"]}
    assert len(all_runs(story[0])) == 3
    assert not Path("x").exists()


def test_embeddings_of_a_version_and_a_score_on_one_class(story, colours, tmp_path):
    home = story[0]
    (tmp_path / "empty.png").touch()
    record = predicted_on(
        "local",
        home,
        "colours/3",
        ["empty.png", "colours:1"],
        "out.parquet",
        "compute.processes_per_node=1",
        embeddings=True,
    )
    assert (record.predictions.rows, record.predictions.unreadable) == (58, 1)
    table = pandas.read_parquet("out.parquet")
    assert (table.error[0], table.input[1], len(table.embedding[57])) == (
        "empty file",
        "train/blue/0.png",
        6,
    )
    folder = write_images(tmp_path / "new/test", 5, 7, ["green"]).parent
    (folder / "test/green").rename(folder / "test/Green")
    scored = evaluated(home, "colours/3", folder, "compute.processes_per_node=1")
    assert [scored.metrics[key] for key in ("split", "samples", "accuracy")] == ["test", 5, 1]
    assert len(Registry(home).versions("colours")) == 3


def test_a_failure_names_the_rank_that_raised(home, colours, own_code):
    with pytest.raises(JobFailed):
        run_stages(home, "digits", small(colours, *own_code, "env.BREAK_RANK=1"))
    run = find_run(home, "latest")
    record = run.read()
    assert (record.status, record.exit_status, record.model) == ("failed", 1, None)
    assert (record.error.rank, record.error.cause) == (1, "ValueError: told to break")
    assert Tracking(run).client.get_run(record.mlflow.run_id).info.status == "FAILED"
    assert processes_of(home.root) == []


def test_an_unknown_class_weight_fails_before_any_job(home, colours):
    with pytest.raises(BadInput, match="Did you mean red"):
        run_stages(home, "digits", small(colours, "train.class_weights={read: 2}"))
    assert find_run(home, "latest").read().jobs == {}


def test_the_weights_digest_is_of_tensors_and_not_of_files(tmp_path):
    a, b = torch.arange(6.0), torch.ones(2)
    files = {
        "one": {"a": a, "b": b},
        "a": {"a": a},
        "b": {"b": b},
        "shaped": {"a": a.view(2, 3), "b": b},
    }
    for name, tensors in files.items():
        save_file(tensors, tmp_path / name, {"note": name})
    digest = weights_sha256(tmp_path / "one")
    assert (
        weights_sha256(tmp_path / "b", tmp_path / "a")
        == digest
        != weights_sha256(tmp_path / "shaped")
    )
