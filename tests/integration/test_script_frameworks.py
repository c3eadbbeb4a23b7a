"""Unchanged scripts of the real Lightning, Hugging Face Trainer and Keras."""

import json
import signal
import subprocess
from pathlib import Path

import mlflow
import pandas
import pytest
from sklearn.datasets import load_digits

from tests.support import clusters, faults
from tests.support.frameworks import held_example
from tests.support.processes import processes_of, wait_for
from tests.support.runs import drive, driven_beside, evaluated, model_files, predicted, run_stages
from tests.support.specs import project
from trainway.models.registry import Registry
from trainway.pipeline.start import open_run
from trainway.runs.logs import Logs
from trainway.runtime.rank_files import signal_ranks

CURVES = {"lightning": ("train_loss", "val_acc"), "trainer": ("train/loss", "eval_accuracy")}


def steps(run, name):
    return [step for step, _ in faults.curve(run, name)] if run.read().mlflow else []


def killed_once(home, framework, step):
    """A run that shows its curves while it is held at `step`, and whose script is killed there."""
    spec, holding = held_example(framework)
    Path("hold").write_text(str(step))
    ending = driven_beside(run := open_run(home, spec, None, [holding]))
    wait_for(lambda: ending.done() or all(steps(run, name) for name in CURVES[framework]), 300)
    wait_for(lambda: ending.done() or run.read().step >= step - 5)
    assert not ending.done(), ending.result()
    signal_ranks(run.folder / "train/attempts/0001", signal.SIGKILL)
    wait_for(lambda: ending.done() or len(run.read().attempts) == 2)
    Path("hold").unlink()
    return run, ending.result(300)


def test_lightning_has_curves_a_gate_a_resume_and_predictions(home):
    run, record = killed_once(home, "lightning", 60)
    assert [attempt.resumed_from_step for attempt in record.attempts] == [0, 46]
    assert steps(run, "train_loss") == list(range(4, 230, 5))
    assert steps(run, "val_acc") == list(range(22, 230, 23))
    assert record.gate.score == faults.curve(run, "val_acc")[-1][1] and record.model.promoted
    assert "val_acc 0.9" in run.log.path.read_text()
    digits = load_digits(as_frame=True).frame[::5].rename(columns={"target": "label"})
    digits.to_csv("val.csv", index=False)
    rows = predicted(home, "lightning-digits", ["val.csv"])
    hits = [row["label"] == str(label) for row, label in zip(rows, digits["label"], strict=True)]
    assert sum(hits) / 360 == pytest.approx(record.gate.score)
    scores = evaluated(home, "lightning-digits", "val.csv", "data.label=label").metrics
    assert (scores["accuracy"], scores["samples"]) == (pytest.approx(record.gate.score), 360)


def test_the_trainer_has_curves_a_gate_a_resume_and_a_model_in_its_flavour(home):
    run, record = killed_once(home, "trainer", 50)
    assert [attempt.resumed_from_step for attempt in record.attempts] == [0, 40]
    assert steps(run, "train/loss") == steps(run, "loss") == list(range(10, 121, 10))
    assert record.gate.score > 0.9 and record.model.promoted
    assert not any("checkpoint" in name for name in model_files(home, "reviews/1"))
    texts = {"the cast was superb": "praise", "a very dull ending": "blame"}
    assert [row["label"] for row in predicted(home, "reviews", list(texts))] == [*texts.values()]
    folder = str(Registry(home).download(Registry(home).find("reviews/1")))
    assert mlflow.transformers.load_model(folder)("a weak plot")[0]["label"] == "blame"
    assert list(mlflow.pyfunc.load_model(folder).predict(list(texts))["label"]) == [*texts.values()]
    wrong = texts | {"good story": "blame", "a fine film": "Praise"}
    pandas.DataFrame(wrong.items(), columns=["text", "label"]).to_csv("test.csv", index=False)
    assert evaluated(home, "reviews", "test.csv", "data.label=label").metrics["accuracy"] == 0.75


KERAS = """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy
x = numpy.random.default_rng(0).normal(size=(200, 4))
model = keras.Sequential([keras.layers.Dense(1, activation="sigmoid")])
model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(x, x[:, 0] > 0, epochs=4, validation_split=0.2, callbacks=[keras.callbacks.CSVLogger("training.log")])
model.save("model.keras")
open("val_accuracy", "w").write(str(history.history["val_accuracy"][-1]))
"""


@pytest.mark.release
def test_keras_log_and_progress_bar(home, tmp_path):
    script = {"command": "train.py", "metrics": {"shown": "val_accuracy: ([0-9.]+)"}}
    run = run_stages(home, project(tmp_path / "code", KERAS, script=script))
    record, last = run.read(), float((run.folder / "train/work/val_accuracy").read_text())
    assert (steps(run, "val_loss"), steps(run, "shown")) == ([0, 1, 2, 3], [1, 2, 3, 4])
    assert record.metrics["val_accuracy"] == last == pytest.approx(record.metrics["shown"], 1e-3)
    assert record.gate.metric == "val_accuracy"


@pytest.mark.release
@pytest.mark.parametrize(
    "settings",
    [
        ["script.command=train.py --devices 2 --out {output}", "script.params.epochs=2"],
        ["script.params.epochs=2", "compute.processes_per_node=2"],
        ["script.params.epochs=2", "compute.processes_per_node=2", "compute.launcher=mpiexec"],
    ],
)
def test_lightning_gets_two_processes(home, settings):
    spec, holding = held_example("lightning")
    run = run_stages(home, spec, [holding, *settings])
    assert "Starting with 2 processes" in str([*map(str, Logs(run).new_lines(True))])
    assert steps(run, "val_acc") == [11, 23] and not processes_of(run.folder)


@pytest.mark.release
def test_a_sweep_prunes_a_lightning_script(home):
    spec, holding = held_example("lightning")
    space = "sweep.space={script.params.lr: [0.01, 0.011, 0.012, 0.013, 0.0000001, 0.0000002]}"
    settings = [
        holding,
        "env.PAUSE=0.04",
        "sweep={search: grid, prune: median, parallel: 1}",
        space,
    ]
    record = drive(open_run(home, spec, None, settings, flow="sweep"))
    last_weak = [trial for trial in record.trials if trial.score < 0.5][-1]
    assert last_weak.state == "pruned" and 0 < len(last_weak.curve) < 10
    assert record.sweep.best.score > 0.9 and record.model.awaits_approval


def on_slurm(tmp_path, settings):
    site = clusters.profile(kind="slurm", storage=tmp_path / "storage")
    return f"compute={{target: {site}, threads: 1, {settings}}}"


@pytest.mark.release
@pytest.mark.usefixtures("on_slurm")
@pytest.mark.parametrize(("framework", "pause"), [("lightning", 0.5), ("trainer", 1)])
def test_own_checkpoints_outlive_slurms_time_limit(home, tmp_path, framework, pause):
    spec, holding = held_example(framework)
    compute = on_slurm(tmp_path, "nodes: 1, processes_per_node: 1, time_limit: 2m")
    run = run_stages(home, spec, [holding, f"env.PAUSE={pause}", compute])
    record, curve = run.read(), steps(run, CURVES[framework][0])
    assert [record.attempts[0].state, record.attempts[-1].state] == ["timeout", "succeeded"]
    assert len({attempt.job_id for attempt in record.attempts}) == 1
    assert record.attempts[1].resumed_from_step > 0 and record.model.promoted
    assert curve == list(range(4, 230, 5) if framework == "lightning" else range(10, 121, 10))


@pytest.mark.release
@pytest.mark.usefixtures("on_slurm")
def test_lightning_may_requeue_its_job_itself(home, tmp_path):
    spec, holding = held_example("lightning")
    compute = on_slurm(tmp_path, "nodes: 1, processes_per_node: 1")
    ending = driven_beside(run := open_run(home, spec, None, [holding, "env.PAUSE=0.2", compute]))
    wait_for(lambda: ending.done() or run.read().step > 25, 300)
    subprocess.run(["scancel", "--signal=USR1", run.read().jobs["train"].id], check=True)
    record = ending.result(600)
    second = Path(run.job_folder("train"), "attempts/0002/start.json")
    assert "hpc_ckpt_" in json.loads(second.read_text())["checkpoint"]
    assert len(record.attempts) == 2 and len({one.job_id for one in record.attempts}) == 1
    assert record.model.promoted and len(set(curve := steps(run, "train_loss"))) == len(curve)
