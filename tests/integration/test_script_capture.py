"""Hand-written scripts that log, start ranks, save and leave models in their own ways."""

import json
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import onnx
import pandas
import pytest
import yaml
from onnx import TensorProto, helper, numpy_helper

from tests.support import clusters, faults
from tests.support.data import write_images
from tests.support.processes import start_cli
from tests.support.runs import evaluated, predicted, predicted_on, run_stages
from tests.support.specs import project
from trainway.core.errors import BadInput
from trainway.models.registry import Registry
from trainway.runs.jobs import JobFailed
from trainway.servers.addresses import free_port

PRINTS = """
import pathlib
for epoch, score in enumerate([0.5, 0.75]):
    print(f"Epoch {epoch}: val accuracy: {score}")
pathlib.Path("model.pkl").write_text("weights")
"""


def test_a_run_without_a_score_says_so_and_suggests_a_pattern_that_works(home, tmp_path):
    spec = project(tmp_path / "code", PRINTS)
    first = run_stages(home, spec).read()
    assert first.model.awaits_approval and "never scored" in first.model.reason
    suggested = first.warnings[0].partition("set script.metrics to ")[2]
    assert list(yaml.safe_load(suggested)) == ["val_accuracy"]
    settings = [f"script.metrics={suggested}", "gate.min=0.7", "model_name=scored"]
    missed = run_stages(home, spec, [*settings, "gate.metric=accuracy"]).read()
    assert missed.exit_status == 3 and "It reported val_accuracy;" in missed.model.reason
    run = run_stages(home, spec, settings)
    assert faults.curve(run, "val_accuracy") == [(1, 0.5), (2, 0.75)]
    assert (run.read().gate.score, run.read().model.promoted) == (0.75, True)


CLOSING_VALUES = """
import mlflow
from tensorboard.summary import Writer
writer = Writer("logs")
for step, value in ((1, 0.7), (2, 0.99), (0, 0.6)):
    mlflow.log_metric("accuracy", value, step=step)
    writer.add_scalar("accuracy", 1.0, step)
    writer.add_scalar("f1", value, step)
writer.close()
"""


def test_the_gate_reads_the_value_that_was_logged_last(home, tmp_path):
    run = run_stages(home, project(tmp_path / "code", CLOSING_VALUES), ["gate.min=0.9"])
    record = run.read()
    assert (record.gate.score, record.metrics["f1"], record.gate.passed) == (0.6, 0.6, False)


SPAWNS = """
import os, pathlib, sys, torch, torch.distributed as dist, torch.multiprocessing as mp

def work(rank):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=os.environ["PORT"])
    dist.init_process_group("gloo", rank=rank, world_size=2)
    dist.all_reduce(total := torch.ones(1))
    pathlib.Path(f"process-{os.getpid()}").write_text(str(total.item()))
    dist.destroy_process_group()

if __name__ == "__main__":
    mp.start_processes(work, nprocs=2, start_method="fork")
"""


def totals(folder):
    return [path.read_text() for path in folder.glob("process-*")]


def test_a_script_that_spawns_gets_its_own_ranks_and_no_more(home, tmp_path):
    spec = project(tmp_path / "code", SPAWNS, env={"PORT": free_port()})
    run = run_stages(home, spec, ["compute.processes_per_node=2"])
    assert totals(run.folder / "train/work") == ["2.0", "2.0"]
    with pytest.raises(JobFailed, match=r"starts ranks of its own\. Set script\.starts_ranks=true"):
        run_stages(
            home,
            spec,
            ["script.starts_ranks=false", "compute={processes_per_node: 2, launcher: mpiexec}"],
        )


def test_launching_one_rank_leaves_a_script_its_own_port(tmp_path, monkeypatch):
    Path("train.py").write_text(SPAWNS)
    monkeypatch.setenv("PORT", str(free_port()))
    launch = start_cli("launch", "-n", "1", "--", sys.executable, "train.py")
    assert launch.communicate(timeout=200) and totals(tmp_path) == ["2.0", "2.0"]


EVERY_RANK_WRITES = """
import os, pathlib
from tensorboard.summary import Writer
rank = int(os.environ["RANK"])
(writer := Writer("logs")).add_scalar("loss", float(rank), 1)
writer.close()
pathlib.Path(f"process-{rank}").write_text(os.environ["WORLD_SIZE"])
"""


@pytest.mark.parametrize(
    "line",
    [
        "torchrun --standalone --nproc_per_node=2 train.py",
        pytest.param("accelerate launch --num_processes 2 train.py", marks=pytest.mark.release),
    ],
)
def test_a_command_with_a_launcher_gets_its_count_and_rank_0s_curve(home, tmp_path, line):
    run = run_stages(home, project(tmp_path / "code", EVERY_RANK_WRITES, script={"command": line}))
    assert totals(run.folder / "train/work") == ["2", "2"]
    assert faults.curve(run, "loss") == [(1, 0)]


RESUMES = """
import argparse, os, pathlib, pickle, time
from tensorboard.summary import Writer
parser = argparse.ArgumentParser()
parser.add_argument("out", type=pathlib.Path), parser.add_argument("--resume", type=pathlib.Path)
args = parser.parse_args()
first = pickle.loads(args.resume.read_bytes()) if args.resume else 0
writer = Writer("logs")
for epoch in range(first, 6):
    print(f"epoch {epoch} loss {epoch}")
    writer.add_scalar("accuracy", epoch / 5, epoch), writer.flush()
    if epoch == 3 and (not first or "STUCK" in os.environ):
        time.sleep(600)
    if epoch % 2:
        (args.out / "last.pkl").write_bytes(pickle.dumps(epoch + 1))
"""


def resuming(folder):
    script = {"command": "train.py {output}", "metrics": {"loss": "loss ([0-9]+)"}}
    script |= {"checkpoints": "{output}/last.pkl", "resume": "--resume {checkpoint}"}
    return project(folder, RESUMES, script=script, gate={"min": 1})


def has_each_epoch_once(run):
    assert faults.curve(run, "loss") == [(epoch + 1, epoch) for epoch in range(6)]
    assert faults.curve(run, "accuracy") == [(epoch, epoch / 5) for epoch in range(6)]
    assert [attempt.state for attempt in run.read().attempts] == ["timeout", "succeeded"]
    return run.read().model.promoted


def test_only_a_newer_checkpoint_earns_another_attempt(home, tmp_path):
    spec = resuming(tmp_path / "code")
    assert has_each_epoch_once(run_stages(home, spec, ["compute.time_limit=8s"]))
    with pytest.raises(JobFailed, match="time limit"):
        run_stages(home, spec, ["compute.time_limit=4s", "env.STUCK=1"])


@pytest.mark.release
def test_metrics_and_checkpoints_on_azure(home, azure, tmp_path):
    spec, site = resuming(tmp_path / "code"), clusters.profile(**azure.profile)
    assert has_each_epoch_once(run_stages(home, spec, ["compute.time_limit=20s"], site))
    with pytest.raises(BadInput, match="the working folder goes with its job"):
        run_stages(home, spec, ["script.checkpoints=last.pkl"], site)


def onnx_script(folder, nodes, shape, width, weights=(), **script):
    """A script that leaves this graph, from `x` to `y`."""
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    made = helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], width])
    graph = helper.make_graph(nodes, "net", [given], [made], weights)
    spec = project(
        folder,
        "import shutil; shutil.copy('graph', 'net.onnx')",
        script={"command": "train.py"} | script,
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "graph")
    return spec


def test_an_onnx_model_of_images_predicts_by_the_datas_class_folders(home, tmp_path):
    """Its classes are blue, green and red, so turning the channels round gives their scores."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["means"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["means", "w"], ["y"]),
    ]
    weights = [numpy_helper.from_array(np.eye(3, dtype=np.float32)[::-1], "w")]
    normalize = {"mean": [0.5], "std": [0.01]}
    spec = onnx_script(tmp_path / "code", nodes, [1, 3, 8, 8], 3, weights, normalize=normalize)
    images = write_images(tmp_path / "images", 3)
    run_stages(home, spec, [f"data.source={images}"])
    Path("bad.png").write_text("not an image")
    red, bad = predicted(home, "spec/1", [images / "red/0.png", "bad.png"])
    assert (red["label"], red["probability"], "error" in bad) == ("red", pytest.approx(1), True)
    assert evaluated(home, "spec/1", images).metrics["accuracy"] == 1
    folder = str(Registry(home).download(Registry(home).find("spec/1")))
    assert mlflow.onnx.load_model(folder).graph.name == "net"
    assert (
        mlflow.pyfunc.load_model(folder).predict(np.ones((1, 3, 8, 8), "float32"))["y"].sum() == 3
    )


def test_an_onnx_model_of_a_table_takes_its_features_in_order(home, tmp_path):
    weights = [numpy_helper.from_array(np.float32([[1], [10]]), "w")]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    run_stages(home, onnx_script(tmp_path / "code", nodes, ["batch", 2], 1, weights))
    rows = [f"{n};{n},5;2;{n + 20},5" for n in range(30)]
    Path("rows.csv").write_text("\n".join(["id;a;b;label", *rows]))
    assert predicted(home, "spec/1", ["rows.csv"])[3]["label"] == 23.5
    assert evaluated(home, "spec/1", "rows.csv", "data.label=label").metrics["rmse"] == 0
    Path("wide.csv").write_text("a,b,c\n1,2,3\n")
    with pytest.raises(BadInput, match="the table has 3 columns: a, b, c"):
        predicted(home, "spec/1", ["wide.csv"])


def test_mlflow_feeds_an_onnx_model_the_datasets_columns_by_name(home, tmp_path):
    weights = [numpy_helper.from_array(np.float32([[1], [10]]), "w")]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    spec = onnx_script(tmp_path / "code", nodes, ["batch", 2], 1, weights)
    (tmp_path / "t.csv").write_text("id,a,b,label\n1,0.5,2,20.5\n")
    run_stages(home, spec, [f"data.source={tmp_path / 't.csv'}"])
    model = mlflow.pyfunc.load_model(str(Registry(home).download(Registry(home).find("spec/1"))))
    assert list(model.predict(pandas.DataFrame({"b": [2], "a": [3]}))["label"]) == [23]


LOADER = """
import pathlib
def load(path):
    word = pathlib.Path(path).read_text()
    return lambda texts: [{"label": str(word in text), "count": text.count(word)} for text in texts]
"""


def test_a_loading_function_serves_trainway_and_mlflow(home, tmp_path):
    script = {"command": "train.py", "load": "tasks:load", "inputs": "text"}
    spec = project(tmp_path / "code", "open('model.pkl', 'w').write('good')", script=script)
    (spec.parent / "tasks.py").write_text(LOADER)
    run_stages(home, spec)
    (spec.parent / "tasks.py").unlink()
    predicted_on(None, home, "spec/1", ["good, good", "so so"], "out.parquet")
    assert list(pandas.read_parquet("out.parquet")["count"]) == [2, 0]
    folder = Registry(home).download(Registry(home).find("spec/1"))
    program = "import mlflow, pandas, sys; frame = pandas.DataFrame({'text': ['good']}); "
    program += (
        "print(mlflow.pyfunc.load_model(sys.argv[1]).predict(frame).to_json(orient='records'))"
    )
    answer = subprocess.check_output([sys.executable, "-c", program, folder])
    assert json.loads(answer) == [{"label": "True", "count": 1}]
