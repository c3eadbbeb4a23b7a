"""Uploads and downloads that a gateway in front of a real MLflow refuses, or that are slow."""

import pytest

from tests.support.errors import raises
from tests.support.runs import begin_tracking, drive
from tests.support.specs import project
from tests.support.team_server import Transfers
from trainway.models.registry import Registry
from trainway.pipeline.start import open_run
from trainway.runs.run import Run
from trainway.tracking.tag_names import RUN_ID_TAG


@pytest.fixture
def transfers(team, monkeypatch):
    monkeypatch.setattr("trainway.runs.tracking.PATIENCE_SECONDS", 15)
    monkeypatch.setattr(team, "transfers", Transfers())
    return team.transfers


@pytest.fixture
def upload(home, transfers, tmp_path):
    """Uploads a model of some size, and returns a function that downloads its weights."""
    tracking = begin_tracking(open_run(home, "digits"))
    (folder := tmp_path / "model").mkdir()

    def send(size=10):
        (folder / "weights").write_bytes(bytes(size))
        transfers.count = 0
        tracking.artifacts(folder, "model")
        registry, name = Registry(home), tracking.run_id
        registry.client.create_registered_model(name)
        version = registry.client.create_model_version(
            name, f"runs:/{name}/model", name, {RUN_ID_TAG: tracking.run.id}
        )
        return lambda: (registry.download(version) / "weights").read_bytes()

    return send


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (403, "mlflow.not_authorised"),
        (405, "mlflow.request_failed"),
        (404, "mlflow.request_failed"),
    ],
)
def test_a_refused_transfer_is_final(upload, transfers, status, code):
    download = upload()
    for transfer in (download, upload):
        transfers.statuses, transfers.count = [status] * 100, 0
        with raises(code):
            transfer()
        assert transfers.count == 1


@pytest.mark.parametrize("status", [408, 429])
def test_a_transfer_that_may_succeed_later_is_repeated(upload, transfers, status):
    transfers.statuses = [status] * 3
    download = upload()
    transfers.statuses = [status] * 100
    with raises("mlflow.no_answer"):
        download()
    transfers.statuses = []
    assert download() == bytes(10)


def test_a_slow_transfer_outlasts_the_timeout_of_other_requests(upload, transfers, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
    transfers.seconds = 2.5
    assert (upload()(), transfers.count) == (bytes(10), 2)


def test_uploads_that_break_off_while_mlflow_answers_are_no_outage(upload, transfers, monkeypatch):
    monkeypatch.setattr("trainway.runs.tracking.UPLOAD_SECONDS", 0, raising=False)
    transfers.statuses = [504] * 100
    with raises("mlflow.upload_failed", "proxy", "trainway resume"):
        upload()
    transfers.statuses, transfers.most_bytes, transfers.lingers = [], 2**20, False
    with pytest.raises(Exception) as caught:  # The client may or may not get to read the 413.
        upload(2**25)
    assert caught.value.code in ("mlflow.upload_failed", "mlflow.upload_too_large")


def test_a_model_that_is_too_large_is_registered_once_the_limit_is_raised(
    home, transfers, tmp_path
):
    source = "import sys\nopen(sys.argv[1] + '/model.pt', 'wb').write(bytes(2**23))"
    spec = project(tmp_path / "large", source, script={"command": "python train.py {output}"})
    run = open_run(home, str(spec), None, ["compute.processes_per_node=1"])
    transfers.most_bytes = 2**20
    with raises("mlflow.upload_too_large", "client_max_body_size", "trainway resume"):
        drive(run)
    transfers.most_bytes = 2**24
    record = drive(Run(home, run.id))
    assert (record.model.version, len(record.attempts)) == (1, 1)
