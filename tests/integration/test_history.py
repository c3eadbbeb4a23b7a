import argparse
import csv
import json
import sys
import threading

import pytest
import torch

import trainway
from tests.support.processes import start_cli, wait_for
from tests.support.runs import run_stages
from tests.support.specs import project
from tests.support.team_server import TOKEN
from tests.support.training import ALONE
from trainway.core.errors import BadInput
from trainway.distributed.history import trackers
from trainway.tracking import mlflow_store

TWO_RANKS = """
import trainway
world = trainway.setup()
history = trainway.History(project="<b>two</b>", hyperparameters={"opt": {"lr": 0.1}}, folder="out")
for step in (1, 2, 3):
    history.log({"loss": step + 10 * world.rank} | ({"only/rank1": 5} if world.rank and step > 1 else {}), step)
"""


@pytest.mark.release
def test_two_ranks_with_every_tracker_chosen_by_variable(home, tmp_path):
    env = {
        "TRAINWAY_TRACKERS": "mlflow, wandb,csv",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
    }
    env |= {f"WANDB_{name}_DIR": str(tmp_path / "w") for name in ("CACHE", "CONFIG", "DATA")}
    process = start_cli(
        "launch", "-n", 2, "--", sys.executable, "-c", TWO_RANKS.replace("</b>", ""), env=env
    )
    err = process.communicate(timeout=240)[1]
    assert (process.returncode, "Warning: the tracker" in err) == (0, False), err

    rows = [json.loads(line) for line in (tmp_path / "out/history.jsonl").read_text().splitlines()]
    assert [
        (r["step"], r["loss"], r["loss/min"], r["loss/max"], r.get("only/rank1")) for r in rows
    ] == [
        (1, 6, 1, 11, None),
        (2, 7, 2, 12, 5),
        (3, 8, 3, 13, 5),
    ]
    with (tmp_path / "out/history.csv").open() as file:
        assert [(r["loss"], r["only/rank1"]) for r in csv.DictReader(file)] == [
            ("6.0", ""),
            ("7.0", "5.0"),
            ("8.0", "5.0"),
        ]
    page = (tmp_path / "out/report.html").read_text()
    assert (page.count("<img"), "&lt;b&gt;two" in page, "<b>" in page) == (2, True, False)

    client = mlflow_store.connect(home, mlflow_store.home_store_uri(home))
    (run,) = client.search_runs([client.get_experiment_by_name("<b>two").experiment_id])
    assert (run.info.status, run.data.params, run.data.metrics["loss/max"]) == (
        "FINISHED",
        {"opt.lr": "0.1"},
        13,
    )

    (stored,) = (tmp_path / "out/wandb").glob("offline-run-*/*.wandb")
    records = list(wandb_records(stored))
    logged = [
        {item.nested_key[0]: item.value_json for item in r.history.item}
        for r in records
        if r.history.item
    ]
    assert [(row["_step"], float(row["loss"])) for row in logged] == [("1", 6), ("2", 7), ("3", 8)]
    assert {r.run.project for r in records} >= {"<b>two"}


def wandb_records(path):
    """W&B's log is LevelDB's: a header, then each record after its checksum, length and type."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at = path.read_bytes(), 7
    while at < len(content):
        length = int.from_bytes(content[at + 4 : at + 6], "little")
        yield Record.FromString(content[at + 7 : at + 7 + length])
        at += 7 + length


@pytest.mark.parametrize("credential", ["MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_API_KEY"])
def test_mlflow_behind_a_gateway_that_is_down_at_first(home, team, credential, monkeypatch, capsys):
    monkeypatch.delenv("MLFLOW_TRACKING_TOKEN")
    monkeypatch.setenv(credential, TOKEN)
    team.down = True
    settings = argparse.Namespace(lr=0.5, api_key="hunter2")
    history = trainway.History("mlflow", credential, settings, world=ALONE, report=False)
    for _ in range(3):
        history.log({"acc@1": torch.tensor(0.5, requires_grad=True)})
    wait_for(lambda: "mlflow is failing" in capsys.readouterr().err)
    team.down = False
    history.finish()
    client = mlflow_store.connect(home, team.env["MLFLOW_TRACKING_URI"])
    (run,) = client.search_runs([client.get_experiment_by_name(credential).experiment_id])
    assert [point.step for point in client.get_metric_history(run.info.run_id, "acc_1")] == [
        1,
        2,
        3,
    ]
    assert run.data.params == {"lr": "0.5", "api_key": "***"}


def test_a_tracker_that_hangs_holds_nothing_up(monkeypatch, capsys):
    release = threading.Event()
    monkeypatch.setitem(
        trackers.TRACKERS, "csv", lambda about: release.wait() and trackers.Csv(about)
    )
    monkeypatch.setenv("TRAINWAY_TRACKER_SECONDS", "0")
    history = trainway.History("csv", world=ALONE)
    for _ in range(2000):
        history.log({"loss": float("nan")})
    assert history.finish().exists()
    assert "csv did not get everything" in capsys.readouterr().err
    release.set()
    lines = (history.folder / "history.jsonl").read_text().splitlines()
    assert (len(lines), json.loads(lines[-1])["loss"]) == (2000, None)


def test_the_csv_header_grows(tmp_path):
    for step, values in enumerate([{"a": -1e-07}, {"a": 2.0}, {"=b": 3.0}, {"time": 4.0}]):
        tracker = trackers.Csv(trackers.RunInfo("p", {}, tmp_path))
        tracker.send([trackers.Entry(step, 0, values)])
    lines = (tmp_path / "history.csv").read_text().splitlines()
    assert lines == [
        "step,time,a,'=b,metric/time",
        "0,0,-1e-07,,",
        "1,0,2.0,,",
        "2,0,,3.0,",
        "3,0,,,4.0",
    ]


def test_mistakes_are_named():
    with pytest.raises(BadInput, match="Did you mean wandb"):
        trainway.History("wand", world=ALONE)
    with pytest.raises(BadInput, match="loss is not a single number"):
        trainway.History(world=ALONE, report=False).log({"loss": torch.ones(2)})


RESTARTED = """
import os, trainway
for number in range(2):
    history = trainway.History("wandb", "team/a:b" + "c" * 200, folder=f"{OUT}/{number}", report=False)
    history.log({"loss": 1})
    history.finish()
if not os.path.exists(f"{OUT}/killed"):
    open(f"{OUT}/killed", "w").close()
    os.kill(os.getpid(), 9)
"""


@pytest.mark.release
def test_wandb_takes_any_project_and_a_restart_continues_its_run(home, tmp_path):
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    env |= {f"WANDB_{name}_DIR": str(tmp_path / "w") for name in ("CACHE", "CONFIG", "DATA")}
    spec = project(tmp_path / "project", f"OUT = {str(tmp_path)!r}\n{RESTARTED}", env=env)
    run_stages(home, spec, ["compute.processes_per_node=1", "compute.max_restarts=1"])
    logs = [list(tmp_path.glob(f"{number}/wandb/offline-run-*/*.wandb")) for number in range(2)]
    assert [len(paths) for paths in logs] == [2, 2]
    runs = [
        {
            (r.run.project, r.run.run_id)
            for path in paths
            for r in wandb_records(path)
            if r.run.run_id
        }
        for paths in logs
    ]
    (first,), (second,) = runs
    assert first != second and first[0] == "team-a-b" + "c" * 120
