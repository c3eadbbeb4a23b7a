"""The recipe `script`."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.paths import ROOT
from tests.support.runs import drive, edit_record, evaluated, model_files, predicted, run_stages
from tests.support.specs import AWKWARD, project
from trainway.core.errors import BadInput, TrainwayError
from trainway.models.registry import Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.runs.run_index import find_run
from trainway.runs.tracking import Tracking
from trainway.runtime import checkpoint_files

QUICK = ["compute.launcher=mpiexec"]  # it starts without importing torch


SEES_EVERYTHING = """
import json, os, pathlib, sys, tasks, training.mine
data, out, note, score = sys.argv[1:]
if os.environ["RANK"] == "0":
    files = sorted(str(p.relative_to(data)) for p in pathlib.Path(data).rglob("*.*"))
    seen = [files, note, sorted(os.listdir()), tasks.OWNER, os.environ["WORLD_SIZE"], os.environ["MINE"]]
    pathlib.Path(out, "model.json").write_text(json.dumps(seen))
    pathlib.Path("metrics.json").write_text('{"val": {"error": %s}, "note": "text"}' % score)
"""


def test_a_script_gets_its_data_and_arguments_and_is_judged_by_its_metrics_file(home, tmp_path):
    line = "python train.py {data} {output} {note} {score}"
    spec = project(
        tmp_path / "my code",
        SEES_EVERYTHING,
        script={"command": line, "params": {"note": AWKWARD, "score": 0.3}},
        data={"source": "raw"},
        env={"MINE": "yes"},
        gate={"metric": "val/error", "min": 0.4, "confidence": None},
        compute={"processes_per_node": 2},
    )
    files = {
        "tasks.py": "OWNER = 'user'",
        "training/mine.py": "",
        ".gitignore": "*.log",
        "a.log": "",
    }
    for name, text in (files | {"raw/x/1.bin": "1", "raw/notes.txt": "2"}).items():
        (spec.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (spec.parent / name).write_text(text)
    first = run_stages(home, spec, QUICK).read()
    assert (first.metrics["val/error"], first.model.promoted, first.exit_status) == (
        0.3,
        True,
        0,
    )
    data, note, code, *rest = json.loads(model_files(home, "spec/1")["model.json"].read_text())
    assert (data, note, rest) == (["notes.txt", "x/1.bin"], AWKWARD, ["user", "2", "yes"])
    assert set(code) - {"__pycache__"} == {
        ".gitignore",
        "spec.yaml",
        "tasks.py",
        "train.py",
        "training",
    }
    assert not (spec.parent / "metrics.json").exists()

    def again(score):
        record = run_stages(home, spec, [*QUICK, f"script.params.score={score}"]).read()
        return record.model.promoted, record.exit_status

    assert [again(0.5), again(0.35), again(0.2)] == [(False, 3), (False, 0), (True, 0)]
    (spec.parent / "raw/notes.txt").write_text("other data, so the scores do not compare")
    assert again(0.1) == (False, 3)
    with pytest.raises(BadInput, match="its own code"):
        predicted(home, "spec", ["x"])


@pytest.mark.parametrize(
    ("writes", "setting", "expected"),
    [
        ([], None, None),
        (["best.onnx", "log.txt"], None, {"best.onnx"}),
        (["runs/net/a.onnx", "runs/net/config.json", "log.txt"], None, {"a.onnx", "config.json"}),
        (["a.onnx", "b.weights"], "*.weights", {"b.weights"}),
        (["../output/args.json", "model.pkl"], None, {"model.pkl"}),
        (["../output/args.json"], None, None),
        (["a.onnx"], "absent", "left no absent"),
    ],
)
def test_what_counts_as_the_model(home, tmp_path, writes, setting, expected):
    script = f"import os\nfor n in {writes}: os.makedirs(os.path.dirname(n) or '.', exist_ok=True); open(n, 'w').write('new')"
    spec = project(tmp_path / "code", script, script={"command": "train.py", "model": setting})
    (spec.parent / "old.onnx").write_text("old")
    (spec.parent / "best.onnx").write_text("old")
    if isinstance(expected, str):
        with pytest.raises(BadInput, match=expected):
            run_stages(home, spec, QUICK)
    elif expected:
        run_stages(home, spec, QUICK)
        assert set(model_files(home, "spec/1")) == expected
    else:
        record = run_stages(home, spec, QUICK).read()
        assert (record.status, record.model, record.dataset) == ("succeeded", None, None)


def test_a_script_cannot_spoil_its_data_and_a_diverged_one_is_not_promoted(home, tmp_path):
    script = """
import os, pathlib, sys
(file,) = pathlib.Path(sys.argv[1]).iterdir()
assert file.read_text() == "first"
file.chmod(0o644), file.write_text("spoilt"), file.with_name("cache").touch()
open("model.pkl", "w"), open("metrics.json", "w").write('{"loss": NaN}')
"""
    spec = project(
        tmp_path / "code", script, script={"command": "train.py {data}"}, data={"source": "raw"}
    )
    (spec.parent / "raw").mkdir()
    (spec.parent / "raw/a.bin").write_text("first")
    for _ in range(2):
        record = run_stages(home, spec, [*QUICK, "gate.metric=loss"]).read()
        assert (record.exit_status, record.model.reason.partition(". ")[0]) == (
            3,
            "Waiting for approval: its loss is not finite",
        )


def test_a_run_shows_its_cost_and_goes_on_under_a_higher_cap(home, tmp_path):
    spec = project(
        tmp_path / "code",
        "import os, time; time.sleep(600 * ('SLOW' in os.environ))",
        env={"SLOW": "1"},
    )
    site = f"compute.target={clusters.profile(kind='local', price=3600)}"
    with pytest.raises(TrainwayError, match=r"reached compute\.max_cost"):
        run_stages(home, spec, [*QUICK, site, "compute.max_cost=2"])
    run = find_run(home, "latest")
    assert (spent := run.read().cost.so_far) >= 1.9
    prepare_to_resume(run, ["compute.max_cost=1000", "env={}"])
    assert drive(run).cost.so_far > spent


@pytest.mark.release
def test_a_plain_script_passes_the_gate_and_its_mlflow_calls_join_the_run(home):
    spec = ROOT / "examples/plain_script/spec.yaml"
    run = run_stages(home, spec)
    record, tracking = run.read(), Tracking(run)
    assert (record.metrics["samples"], record.gate.passed, record.model.promoted) == (
        360,
        True,
        True,
    )
    assert set(model_files(home, "plain-digits@champion")) == {"model.pt"}
    assert len(tracking.client.get_metric_history(tracking.run_id, "loss")) == 100
    experiments = [experiment.experiment_id for experiment in tracking.client.search_experiments()]
    assert [r.info.status for r in tracking.client.search_runs(experiments)] == ["FINISHED"]
    assert (run.folder / "report/confusion-matrix.png").exists()


def test_the_evaluation_command_scores_the_champion_too(home, tmp_path):
    evaluate = (
        "import os, sys\nright = int(open(sys.argv[1]).read())\nids = [*range(40), *[0] * ('TWICE' in os.environ)]\n"
        "open('predictions.csv', 'w').write('id,label,prediction\\n' + ''.join(f'{n},{n % 2},{float(n % 2 == (n < right))}\\n' for n in ids))"
    )
    lines = {
        "command": "python train.py {output}/m.net {right}",
        "evaluate": "python score.py {model}",
    }
    spec = project(
        tmp_path / "code", "import sys; open(sys.argv[1], 'w').write(sys.argv[2])", script=lines
    )
    (spec.parent / "score.py").write_text(evaluate)
    run_stages(home, spec, [*QUICK, "script.params.right=20", "gate.accept=[baseline]"])
    second = run_stages(home, spec, [*QUICK, "script.params.right=30"]).read()
    assert (second.gate.score, second.champion.score, second.model.promoted) == (
        0.75,
        0.5,
        True,
    )
    priced = clusters.profile(kind="local", price=3600)
    scored = evaluated(home, "spec/1", spec.parent, target=priced)
    assert (scored.metrics["accuracy"], scored.cost.so_far > 0) == (0.5, True)
    with pytest.raises(TrainwayError, match="left no scores"):
        run_stages(home, spec, [*QUICK, "script.params.right=10", "script.evaluate=true"])
    prepare_to_resume(run := find_run(home, "latest"), [f"script.evaluate={lines['evaluate']}"])
    assert drive(run).metrics["accuracy"] == 0.25
    with pytest.raises(BadInput, match="sample 0 more than once"):
        run_stages(home, spec, [*QUICK, "script.params.right=4", "env.TWICE=1"])


@pytest.mark.release
def test_a_model_logged_to_mlflow_is_registered_and_loads(home, tmp_path):
    import mlflow

    script = """
import mlflow, os, sklearn.dummy
rank = int(os.environ["RANK"])
model = sklearn.dummy.DummyRegressor().fit([[0], [1]], [2, 4])
mlflow.sklearn.log_model(model, name="m", pip_requirements=["scikit-learn"])
mlflow.log_params({"name": "mine", "seed": rank})
mlflow.log_param("seed", 7)
mlflow.log_metric("accuracy", 0.5 + rank, step=rank)
"""
    spec = project(tmp_path / "code", script, compute={"processes_per_node": 2})
    assert run_stages(home, spec, QUICK).read().gate.score == 0.5
    registry = Registry(home)
    assert mlflow.pyfunc.load_model(registry.download(registry.find("spec"))).predict([[0]]) == [3]


@pytest.mark.release
def test_history_feeds_the_gate(home, shared_data):
    run = run_stages(home, ROOT / "examples/mnist.yaml", [f"data.source={shared_data / 'mnist'}"])
    record, tracking = run.read(), Tracking(run)
    assert (record.step, record.gate.score > 0.95, record.model.promoted) == (400, True, True)
    assert len(tracking.client.get_metric_history(tracking.run_id, "train/loss/max")) == 40
    assert tracking.client.get_run(tracking.run_id).data.params["steps"] == "400"
    assert (run.folder / "report/history-report.html").exists()


@pytest.mark.release
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_the_baseline_runs_unmodified_on_two_ranks(home, shared_data, launcher, tmp_path):
    """On 8 photographs of each class and split."""
    with tarfile.open(shared_data / "imagenette2-160.tgz") as archive:
        for member in archive:
            folder = tmp_path / "few" / Path(*Path(member.name).parts[1:-1])
            if member.name.endswith(".JPEG") and len(list(folder.glob("*"))) < 8:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    line = "python imagenette_baseline.py --data_dir {data} --model resnet18 --image_size 32 --epochs 1 --batch_size 8 --workers 0"
    spec = project(tmp_path / "code", "", script={"command": line}, data={"source": "../few"})
    shutil.copy(ROOT / "benchmarks/baselines/imagenette_baseline.py", spec.parent)
    (tmp_path / "own.yaml").write_text(
        "distributed_type: MULTI_CPU\nmixed_precision: no\nnum_processes: 9\n"
    )
    config = ["compute.accelerate_config=own.yaml"] * (launcher == "accelerate")
    run = run_stages(
        home, spec, ["compute.processes_per_node=2", f"compute.launcher={launcher}", *config]
    )
    logs = [(run.folder / f"train/attempts/0001/rank-{rank}.log").read_text() for rank in (0, 1)]
    # Ranks that trained alone would each print.
    assert [log.count('"samples": 80') for log in logs] == [1, 0]
    assert (run.read().status, run.read().model) == ("succeeded", None)


COUNTS_EPOCHS = """
import trainway
trainway.setup()
checkpoint, history = trainway.Checkpoint("checkpoints"), trainway.History(report=False)
for step in range(checkpoint.restore(), 6):
    checkpoint.step()
checkpoint.save()
history.log({"accuracy": 1}, step=2)
trainway.cleanup()
"""


@pytest.mark.release
def test_a_new_run_ignores_the_checkpoints_of_a_trial_by_hand_and_counts_steps(home, tmp_path):
    spec = project(tmp_path / "own", COUNTS_EPOCHS)
    subprocess.run([sys.executable, "train.py"], cwd=spec.parent, check=True)
    assert checkpoint_files.step_reached(spec.parent) == 6
    record = run_stages(home, spec).read()
    assert (record.attempts[0].resumed_from_step, record.step) == (0, 6)


def test_resuming_says_that_edited_code_is_not_taken(home, tmp_path):
    spec = project(tmp_path / "own", "undefined")
    with pytest.raises(TrainwayError, match=r"not defined\. Fix .* start a new one"):
        run_stages(home, spec)
    run = find_run(home, "latest")
    for source, warned in (("undefined", False), ("pass", True)):
        (spec.parent / "train.py").write_text(source)
        edit_record(run, owner=None)
        prepare_to_resume(run, [])
        assert ("the code has changed" in run.log.path.read_text()) == warned


@pytest.mark.parametrize(("own", "spins"), [({}, "10000"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None")])
def test_threads_spin_briefly_unless_the_user_says(home, tmp_path, monkeypatch, own, spins):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    source = f"import os; print(os.environ.get('GOMP_SPINCOUNT'), file=open({str(tmp_path / 'seen')!r}, 'w'))"
    run_stages(home, project(tmp_path / "own", source, env=own))
    assert (tmp_path / "seen").read_text().strip() == spins


REFUSED = """
import mlflow
mlflow.log_param("lr", 1)
mlflow.log_params({"lr": 2, "depth": 3, "size (px)": 4, "width": 5})
mlflow.log_params({"lr": 3, "late": 6}, synchronous=False)
mlflow.log_metrics({"accuracy": 0.5, "f1@0.5": 0.25, "loss": 2.0})
mlflow.set_tags({"team": "a", "odd?": "b"})
"""


def test_a_value_that_mlflow_refuses_takes_no_other_with_it(home, tmp_path):
    run = run_stages(home, project(tmp_path / "own", REFUSED))
    logged = Tracking(run).logged().data
    assert {"lr": "1", "depth": "3", "width": "5", "late": "6"}.items() <= logged.params.items()
    assert (logged.metrics["accuracy"], logged.metrics["loss"], logged.tags["team"]) == (
        0.5,
        2,
        "a",
    )
    refused = [w.split("script's ")[1].split(":")[0] for w in run.read().warnings if "refused" in w]
    assert sorted(refused) == ["f1@0.5", "lr", "odd?", "size (px)"]
