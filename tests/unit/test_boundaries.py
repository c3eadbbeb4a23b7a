"""What crosses a process or is stored keeps its keys, and an error keeps its code."""

import json
import pickle
from contextlib import nullcontext
from datetime import datetime
from types import SimpleNamespace

import httpx
import pytest

from trainway.client.operations import Operation
from trainway.client.runs import RunHandle
from trainway.core.errors import BadInput, RunFailed, TrainwayError
from trainway.core.files import write_json
from trainway.data.store.versions import Version
from trainway.models.predictions import PredictOptions, row_for
from trainway.production.predict import parts
from trainway.runs import tracking, webhooks
from trainway.runs.jobs import JobFailed
from trainway.runs.record import Record, RunSummary
from trainway.runs.results import Failure
from trainway.tracking.mlflow_store import MlflowDown

HANG = {"rank": 1, "host": "a", "kind": "hang", "cause": "Stuck.", "advice": "", "log": []}


def record(**fields):
    spec = {"name": "pets", "tags": {}}
    return Record(run_id="r", created=0, spec=spec, profile={}, library="l", **fields)


@pytest.mark.parametrize("more", [{}, {"code": "bad_input"}])
def test_a_failed_jobs_code_reaches_the_record_and_whoever_waits(more):
    error = pickle.loads(pickle.dumps(JobFailed(HANG | more)))
    failed = record(status="failed", error=Failure.model_validate(error.details()))
    assert failed.summary()["error"]["code"] == "job.hang"
    with pytest.raises(RunFailed) as raised:
        RunHandle(SimpleNamespace(id="r", current=lambda: failed), quiet=True).wait()
    assert raised.value.code == "job.hang"


def test_an_operations_error_keeps_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(Operation, "status", "failed")
    write_json(tmp_path / "outcome.json", {"error": BadInput("No.", code="data.empty").details()})
    with pytest.raises(TrainwayError) as raised:
        Operation(tmp_path).result()
    assert raised.value.code == "data.empty"


def test_the_summarys_type_has_the_keys_of_the_summary():
    assert set(record().summary()) == set(RunSummary.__annotations__)


def test_a_jobs_options_are_those_that_older_snapshots_read():
    options = PredictOptions(probabilities=True)
    stored = parts.stored_options({"recipe": "tabular", "classes": ["a", "b"]}, options)
    assert json.dumps(stored) == (
        '{"embeddings": false, "new_tokens": null, "probabilities": true, "threshold": null, '
        '"blank": {"label": null, "probability": null, "probabilities": null}}'
    )
    assert PredictOptions.from_json(stored) == options
    assert PredictOptions.from_json({"embeddings": False, "new_tokens": None}) == PredictOptions()


def test_a_row_keeps_a_recipes_own_keys_after_the_usual_ones():
    row = row_for({"id": "7", "input": "a", "path": "p"}, {"label": None}, {"boxes": []})
    assert list(row) == ["input", "id", "label", "boxes"]


@pytest.mark.filterwarnings("error")
def test_a_versions_report_keeps_keys_and_values_that_its_type_lacks():
    report = {"boxes": {"count": 3}, "task": None}
    names = dict.fromkeys(("name", "digest", "kind", "source"), "a")
    empty = {"classes": [], "splits": {}, "counts": {}, "skipped": [], "warnings": []}
    version = Version(
        **names, **empty, version=1, files=0, bytes=0, created=datetime.now(), report=report
    )
    assert json.loads(version.model_dump_json())["report"] == report


@pytest.mark.parametrize(
    ("answers", "waits", "problem"),
    [
        ([503, httpx.ConnectError("no"), 200], [1, 2], None),
        ([404], [], "it answered 404"),
        ([302], [], "it answered 302"),
        ([500, 500, httpx.ReadTimeout("slow")], [1, 2], "ReadTimeout"),
    ],
)
def test_a_webhook_is_tried_again_only_after_a_servers_fault(monkeypatch, answers, waits, problem):
    left, waited = list(answers), []

    def post(url, **_):
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return httpx.Response(answer, request=httpx.Request("POST", url))

    monkeypatch.setattr(httpx, "post", post)
    monkeypatch.setattr("time.sleep", waited.append)
    assert webhooks.send("https://hook.invalid/", "failed", "text", None) == problem
    assert (left, waited) == ([], waits)


def test_an_outage_of_mlflow_is_waited_out_until_patience_ends(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(tracking, "explain_errors", nullcontext)
    shown = []
    tracked = SimpleNamespace(uri="", run=SimpleNamespace(progress=shown.append))

    def call():
        if len(shown) < 2:
            raise MlflowDown("It is down.")
        return "done"

    assert tracking.Tracking.with_retries(tracked, call) == "done"
    shown.clear()
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0)
    with pytest.raises(MlflowDown):
        tracking.Tracking.with_retries(tracked, call)
