import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from tests.support import faults
from tests.support.processes import wait_for
from tests.support.runs import begin_tracking, drive, driven_beside, predicted, run_stages
from tests.support.specs import small
from tests.support.team_server import TOKEN
from trainway.core.errors import TrainwayError
from trainway.models.registry import Registry
from trainway.pipeline.start import open_run
from trainway.runs.mirror import Mirror
from trainway.runs.tracking import Tracking
from trainway.servers.addresses import free_port
from trainway.tracking.mlflow_store import MlflowDown, safe_name


def test_a_teams_server_with_a_token_and_a_private_authority(home, team, colours):
    run = run_stages(home, "digits", small(colours, "model_name=team-colours"))
    record = run.read()
    assert (record.model.name, record.model.promoted) == ("team-colours", True)
    assert record.mlflow.url.startswith(team.env["MLFLOW_TRACKING_URI"] + "/#/experiments/")
    assert record.mlflow.url in run.log.path.read_text()
    team.down = "weights.safetensors"
    with pytest.raises(MlflowDown, match="503"):  # which a run waits out
        Registry(home).download(Registry(home).find("team-colours@champion"))
    team.down = False
    (row,) = predicted(home, "team-colours@champion", [str(colours / "val/red/0.png")])
    assert row["label"] == "red"
    assert not [p for p in home.root.rglob("*") if p.is_file() and TOKEN.encode() in p.read_bytes()]


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("MLFLOW_TRACKING_TOKEN", "wrong", "Set MLFLOW_TRACKING_TOKEN"),
        ("MLFLOW_TRACKING_TOKEN", "expired", "Set MLFLOW_TRACKING_TOKEN"),
        ("MLFLOW_TRACKING_SERVER_CERT_PATH", None, "Set MLFLOW_TRACKING_SERVER_CERT_PATH"),
        (
            "MLFLOW_TRACKING_URI",
            "http://me:hunter2@127.0.0.1:{port}",
            "correct MLFLOW_TRACKING_URI",
        ),
    ],
)
def test_a_server_that_cannot_be_used_fails_first_and_says_why(
    home, team, monkeypatch, name, value, advice
):
    monkeypatch.setenv(name, value.format(port=free_port())) if value else monkeypatch.delenv(name)
    with pytest.raises(TrainwayError, match=advice) as caught:
        run_stages(home, "digits")
    assert "hunter2" not in str(caught.value)
    assert not (home / "datasets").exists()


@pytest.mark.release
def test_training_ends_during_a_minutes_outage_and_every_metric_arrives(home, team):
    run = open_run(home, "digits", None, ["compute.processes_per_node=1", "train.epochs=4"])
    ending = driven_beside(run)
    wait_for(lambda: run.read().attempts)
    team.down = True
    time.sleep(60)
    wait_for(lambda: run.read().attempts[0].state == "succeeded")
    team.down = False
    assert (ending.result(300).step, [step for step, _ in faults.curve(run)]) == (
        92,
        [*range(1, 93)],
    )


def test_mlflow_may_join_a_local_run_while_its_ranks_start(home, colours, monkeypatch):
    monkeypatch.setattr("trainway.pipeline.lifecycle._can_track_late", lambda run: True)
    early = open_run(home, "digits", None, small(colours, "train.class_weights={absent: 2}"))
    with pytest.raises(TrainwayError, match="not a class"):
        drive(early)
    tracking = Tracking(early)
    assert tracking.client.get_run(tracking.run_id).info.status == "FAILED"
    assert [one.path for one in tracking.client.list_artifacts(tracking.run_id)] == ["data"]

    tracking.client.delete_experiment(early.read().mlflow.experiment_id)
    refused = open_run(home, "digits", None, small(colours, "train.epochs=10000"))
    with pytest.raises(TrainwayError, match="has been deleted"):
        drive(refused)
    job = refused.read().jobs["train"]
    assert refused.target.scheduler.status(job.folder, job.id).state == "cancelled"


def metrics(attempt, *steps):
    return [
        {
            "kind": "metrics",
            "attempt": attempt,
            "step": step,
            "time": 1e9 + attempt,
            "values": {"acc@1": step},
        }
        for step in steps
    ]


def test_the_mirror_outlasts_an_outage_and_a_restart_without_doubling(home, team):
    run = open_run(home, "digits")
    tracking = begin_tracking(run)
    mirror = Mirror(tracking)
    team.down = True
    mirror.add([{"kind": "params", "values": {f"p{n}": "x" * 7000 * (n == 0) for n in range(250)}}])
    mirror.add(metrics(1, 1, 2, 3))
    mirror.close(seconds=30)
    team.down = False
    for events in (metrics(1, 1, 2, 3), metrics(1, 1, 2, 3) + metrics(2, 2, 3, 4)):
        mirror = Mirror(tracking)
        mirror.add(
            [
                {"kind": "params", "values": {f"p{n}": "x" * 7000 * (n == 0) for n in range(250)}},
                *events,
            ]
        )
        mirror.drain()
        mirror.close()
    assert [m.step for m in tracking.client.get_metric_history(tracking.run_id, "acc_1")] == [
        1,
        2,
        3,
        4,
    ]
    assert "p249" in tracking.client.get_run(tracking.run_id).data.params


@given(st.text(max_size=300) | st.text(alphabet="a./ ", max_size=8))
def test_mlflow_takes_every_safe_name(name):
    assert _validate_metric_name(safe_name(name)) is None
    assert safe_name("train/top-5 acc.") == "train/top-5 acc."
