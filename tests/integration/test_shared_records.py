"""What a run tells other homes, and what they make of whatever MLflow holds."""

import json
import time

import pytest
from mlflow.entities import Metric, Param, Run, RunData, RunInfo, RunTag

from tests.support.runs import edit_record, stored_record
from tests.support.specs import small
from trainway.core.files import write_json
from trainway.pipeline.start import open_run
from trainway.runs.run_index import shared_entry
from trainway.runs.shared.published import shared_part, state_of
from trainway.runs.shared.records import record_of, with_published
from trainway.tracking.users import account_name, current_user

DAY = 86_400


def seen(tags=(), params=(), metrics=(), age=0):
    """The record of a run that MLflow has as running."""
    start = int((time.time() - age) * 1000)
    info = RunInfo("a" * 32, "1", "", "RUNNING", start, None, "active")
    tags = [RunTag(*pair) for pair in ({"trainway.run_id": "theirs"} | dict(tags)).items()]
    data = RunData(list(metrics), [Param(*pair) for pair in dict(params).items()], tags)
    return record_of(Run(info, data), "http://me:secret@127.0.0.1:1", "experiment")


@pytest.fixture
def run(home, colours):
    return open_run(home, "digits", None, small(colours, "webhook=https://example.org/private"))


@pytest.mark.parametrize(
    ("silence", "status"), [(60, "running"), (600, "interrupted"), (-DAY, "interrupted")]
)
def test_a_run_is_alive_while_its_heartbeat_is_recent(silence, status):
    state = json.dumps({"sent": time.time() - silence, "status": "running"})
    assert seen({"trainway.state": state}, age=9 * DAY).status == status


@pytest.mark.parametrize(("silence", "status"), [(3600, "running"), (2 * DAY, "interrupted")])
def test_a_run_without_heartbeats_is_alive_while_it_logs(silence, status):
    point = Metric("loss", 1.0, int((time.time() - silence) * 1000), 7)
    assert seen(metrics=[point], age=9 * DAY).status == status


def test_a_run_keeps_its_webhook_profile_and_logs_to_itself(run):
    error = {"cause": "It broke.", "log": ["a private row"], "host": "private-node"}
    edit_record(run, error=error, profile={"kind": "slurm", "setup": "private"}, status="failed")
    told = json.dumps(shared_part(run.read())) + state_of(run.read())
    assert ("It broke." in told, "private" in told) == (True, False)


def test_the_state_fits_a_tag_however_long_the_verdict(run):
    model = {"name": "m", "version": 1, "promoted": False, "weights_sha256": "0"}
    long = "ü" * 9000
    edit_record(run, model=model | {"reason": long, "doubts": [long]}, doubts=[long] * 9)
    record = seen({"trainway.state": state_of(run.read())})
    assert (str(record.model), shared_entry(record)["is_doubted"]) == ("m/1", True)
    assert "secret" not in record.model_dump_json()


@pytest.mark.parametrize(
    "published",
    [
        None,
        [],
        {"format": 99, "warnings": ["new"]},
        {"format": 1, "spec": {}},
        {"format": 1, "stages": 3},
        {
            "format": 1,
            "trials": [{"number": n, "run_id": "t", "params": {f"k{n}": 1}} for n in (1, 2)],
        },
    ],
)
def test_a_malformed_record_is_ignored(published):
    record = seen()
    assert with_published(record, published) == record


def test_a_published_record_cannot_change_who_or_where_it_is():
    error = {"cause": "Which?", "setting": "env.A", "choices": {"1": "one"}}
    forged = {"user": "other", "run_id": "x", "job_page": "http://x", "mlflow": {"url": "http://x"}}
    metrics = {"samples": "many", "per_class": {"a": {"x": 1}, "b": {}}, "loss": 0.5}
    before = seen({"mlflow.user": "a\x1b\nb"})
    after = with_published(before, {"format": 1, "error": error, "metrics": metrics} | forged)
    assert (after.user, after.run_id, after.job_page, after.mlflow) == (
        "a b",
        "theirs",
        None,
        before.mlflow,
    )
    assert ("choices" in after.error.model_dump(), after.metrics) == (False, {"loss": 0.5})


def test_a_released_scripts_spec_is_told_from_its_own_parameters():
    params = {
        "spec.recipe": "script",
        "spec.name": "7",
        "spec.script.params.v": "1.10",
        "name": "x",
    }
    spec = seen({"changed.spec.gate.min": "0.5"}, params | {"spec.gate.min": "null"}).spec
    assert spec == {
        "recipe": "script",
        "name": "7",
        "tags": {},
        "script": {"params": {"v": "1.10"}},
        "gate": {"min": 0.5},
    }


def test_a_run_has_its_user_also_from_a_release_that_stored_none(run):
    stored = stored_record(run)
    assert stored.pop("user") == account_name()
    write_json(run.folder / "run.json", stored)
    assert run.read().summary()["user"] == account_name()


def test_a_login_names_the_user_unless_it_is_a_token(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LOGNAME", "account")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert current_user() == "account"
    (tmp_path / ".mlflow").mkdir()
    (tmp_path / ".mlflow/credentials").write_text("[mlflow]\nmlflow_tracking_username = in-file")
    assert current_user() == "in-file"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://in-address:secret@127.0.0.1:1")
    assert current_user() == "in-address"
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "exported")
    assert current_user() == "exported"
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "0123456789abcdef" * 2)
    assert current_user() == "account"
