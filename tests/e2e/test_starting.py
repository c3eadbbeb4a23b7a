"""The ways to start a run, each for real."""

import json
import os
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.accounts import listening
from tests.support.paths import BIN
from tests.support.processes import cli, finish, processes_of, servers_up, start_cli, wait_for
from trainway.core.home import Home
from trainway.runs.run_index import all_runs
from trainway.runs.tracking import Tracking

TASKS = [
    "register-dataset",
    "build-environment",
    "provision-compute",
    "train-model",
    "evaluate-model",
    "register-model",
]


ENDLESS = ["--set", "train.epochs=100000", "--set", "compute.processes_per_node=2"]


@pytest.fixture(scope="module")
def two_at_once(tmp_path_factory):
    """On a new home and with no server: the command, and the flow called from Python."""
    folder = tmp_path_factory.mktemp("start")
    home = folder / "new home"
    program = "import json; from flows.train import train; print(json.dumps(train('digits')))"
    options = {"home": home, "cwd": folder, "env": {"PREFECT_HOME": str(folder / ".prefect")}}
    command = start_cli("train", "digits", "--json", **options)
    python = start_cli("-c", program, program=sys.executable, **options)
    runs = finish(python), finish(command)
    assert processes_of(home) == []
    assert {path.name for path in folder.iterdir()} <= {"new home", ".prefect"}
    return Home.open(home), runs


@pytest.fixture(scope="module")
def up(two_at_once, colours):
    home = two_at_once[0]
    with servers_up(home.root, cwd=colours.parent) as urls:
        yield home, urls
    assert processes_of(home.root) == []


def prefect(urls, path, **query):
    return httpx.post(f"{urls['prefect']}/{path}/filter", json=query).raise_for_status().json()


def flow_state(urls, record):
    return httpx.get(f"{urls['prefect']}/flow_runs/{record.prefect.flow_run_id}").json()[
        "state_type"
    ]


def training_run(home, known=()):
    def found():
        return next((r for r in all_runs(home) if r.id not in known and r.read().step), None)

    return wait_for(found)


def test_two_runs_at_once_both_succeed(two_at_once):
    runs = two_at_once[1]
    assert [run["status"] for run in runs] == ["succeeded"] * 2
    assert all(run["metrics"]["accuracy"] >= 0.97 for run in runs)
    models = sorted((run["model"]["version"], run["model"]["promoted"]) for run in runs)
    assert models == [(1, True), (2, False)]
    assert runs[0]["model"]["weights_sha256"] == runs[1]["model"]["weights_sha256"]
    assert runs[0]["dataset"] == runs[1]["dataset"]


def test_ctrl_c_stops_the_ranks_and_cancels_the_run(two_at_once):
    home, earlier = two_at_once
    process = start_cli("train", "digits", *ENDLESS, "--json", home=home.root)
    run = training_run(home, [run["run_id"] for run in earlier])
    os.killpg(process.pid, signal.SIGINT)
    result = finish(process, status=1)
    assert (result["status"], result["attempts"][0]["state"]) == ("cancelled", "cancelled")
    assert Tracking(run).client.get_run(result["mlflow"]["run_id"]).info.status == "KILLED"
    assert processes_of(home.root) == []


def test_ctrl_c_while_starting(tmp_path):
    process = start_cli("train", "digits", "--json", home=tmp_path / "h")
    wait_for(lambda: (tmp_path / "h/logs/prefect.log").exists())
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=120)
    assert (json.loads(out)["status"], "Traceback" in err) == ("cancelled", False)
    assert processes_of(tmp_path / "h") == []


def test_earlier_runs_appear_in_both_servers(up, two_at_once):
    home, urls = up
    for record in (run.read() for run in all_runs(home)):
        assert (
            flow_state(urls, record)
            == {"succeeded": "COMPLETED", "cancelled": "CANCELLED"}[record.status]
        )
    for run in two_at_once[1]:
        own = {"flow_run_id": {"any_": [run["prefect"]["flow_run_id"]]}}
        tasks = prefect(urls, "task_runs", task_runs=own, sort="EXPECTED_START_TIME_ASC")
        assert [(t["name"][:-4], t["state_type"]) for t in tasks] == [
            (name, "COMPLETED") for name in TASKS
        ]
        logs = {log["message"]: log["task_run_id"] for log in prefect(urls, "logs", logs=own)}
        assert logs["Dataset digits:1 has 1,438 train, 359 val."] == tasks[0]["id"]
        artifacts = {a["description"]: a["data"] for a in prefect(urls, "artifacts", artifacts=own)}
        assert f"digits/{run['model']['version']}" in artifacts[f"Run {run['run_id']}"]
        assert "1,438 train" in artifacts["Data report"]
        query = {"run_id": run["mlflow"]["run_id"], "path": "evaluation/confusion-matrix.png"}
        assert httpx.get(f"{urls['mlflow']}/get-artifact", params=query).content.startswith(
            b"\x89PNG"
        )
    for page in (urls["prefect"].removesuffix("api"), urls["mlflow"]):
        assert "<html" in httpx.get(page, follow_redirects=True).text


def test_servers_are_private_and_start_once(up):
    home, urls = up
    assert {one.ip for one in listening(processes_of(home.root))} == {"127.0.0.1"}
    answer = httpx.get(f"{urls['prefect']}/health", headers={"Origin": "http://page.test"})
    assert "access-control-allow-origin" not in answer.headers
    assert "already serving" in cli("up", home=home.root, status=2)["error"]["cause"]


@pytest.mark.release
def test_prefects_own_command_starts_the_imagenette_deployment(up, colours, tmp_path):
    home, urls = up
    known = [run.id for run in all_runs(home)]
    overrides = f'["data.source={colours.name}", "train.max_steps=2", "train.image_size=32"]'
    command = [
        BIN / "prefect",
        "deployment",
        "run",
        "train/train-imagenette",
        "--watch",
        "--watch-interval",
        "1",
    ]
    env = os.environ | {"PREFECT_API_URL": urls["prefect"], "PREFECT_HOME": str(tmp_path)}
    subprocess.run(
        [*command, "--param", f"overrides={overrides}"], env=env, check=True, timeout=400
    )
    record = training_run(home, known).read()
    assert (record.status, record.step, record.spec["model"]["name"]) == (
        "succeeded",
        2,
        "resnetrs50",
    )
    assert record.mlflow.url.startswith(urls["mlflow"])


def test_trainway_run_starts_a_deployment_and_cancel_stops_it(up):
    home, urls = up
    assert (
        "Did you mean train-digits?"
        in cli("run", "train-digit", home=home.root, status=2)["error"]["advice"]
    )
    known = [run.id for run in all_runs(home)]
    watcher = start_cli("run", "train-digits", *ENDLESS, "--json", home=home.root)
    run = training_run(home, known)
    assert cli("status", run.id, home=home.root)["status"] == "running"
    assert cli("cancel", run.id, home=home.root)["status"] == "cancelled"
    assert processes_of(run.folder) == []
    assert finish(watcher, status=1)["status"] == "cancelled"
    assert flow_state(urls, run.read()) == "CANCELLED"


def test_light_commands_import_nothing_heavy(two_at_once):
    home, runs = two_at_once
    for words in (["--help"], ["status", runs[0]["run_id"]]):
        process = start_cli(*words, home=home.root, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {
            line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()
        }
        assert (process.returncode, "cyclopts" in imported) == (0, True)
        assert not imported & {"torch", "prefect", "mlflow", "numpy"}
