"""Approval in the registry, and what `retrain` decides."""

import http.server
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.data import write_images
from tests.support.processes import command
from tests.support.runs import drive
from tests.support.specs import small
from trainway.core.errors import BadInput
from trainway.models import claims
from trainway.models.registry import Overtaken, Registry
from trainway.pipeline.resume import prepare_to_resume
from trainway.pipeline.start import open_run
from trainway.runs import webhooks


def test_approval_holds_only_against_the_champion_that_was_beaten(home, capsys):
    registry = Registry(home)
    for version in (1, 2, 3):
        registry.add("m", "none", str(version), {})
        waiting = {
            "champion": {"version": 1},
            "awaits_approval": True,
            "reason": "Waiting: it is better.",
        }
        registry.record_verdict("m", version, waiting["reason"], waiting)
    registry.promote("m", 1)
    assert command(capsys, "models", "approve", "m", 2)["champion"] == 2
    with pytest.raises(BadInput, match="champion has changed"):
        registry.approve("m", 3)
    assert registry.describe("m")["versions"][1]["promotions"][0][1] == "Approved: it is better."
    assert registry.rollback("m", 2) == 1
    with pytest.raises(BadInput, match="no longer the champion"):
        registry.rollback("m", 2)


def test_another_home_may_create_the_model_first(home, monkeypatch):
    registry = Registry(home)
    registry.add("m", "none", "first", {})
    monkeypatch.setattr(registry, "model", lambda name: None)  # as it was a moment ago
    assert registry.add("m", "none", "second", {}) == 2


@pytest.fixture
def hook(monkeypatch):
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/hidden")
        yield heard
        server.shutdown()


@pytest.mark.release
def test_retraining_skips_starts_from_the_champion_and_reports(home, tmp_path, hook):
    folder = write_images(tmp_path / "set", 12)
    settings = small(
        folder, "compute.processes_per_node=1", "webhook=${HOOK}", "retrain.from_champion=true"
    )

    def new(*more):
        return open_run(home, "digits", None, [*settings, *more], flow="retrain")

    early, late = new(), new()
    assert f"{early.id} has not finished" in drive(late).skipped
    assert drive(early).model.promoted
    skipped = drive(new())
    assert (skipped.status, skipped.exit_status, skipped.jobs) == ("skipped", 0, {})
    assert [stage.state for stage in skipped.stages.values()] == ["succeeded"] * 2 + ["skipped"] * 4

    write_images(folder, 2, 1, prefix="new")
    warm = drive(run := new("train.lr=1e-9", "train.max_steps=1", "train.augment=false"))
    assert "Changed since the run" in run.log.path.read_text()
    assert (warm.started_from, warm.metrics["accuracy"], warm.model.promoted) == (
        "colours/1",
        1,
        False,
    )

    with pytest.raises(BadInput):
        drive(new("train.class_weights={<!channel>: 2}"))
    with (
        pytest.raises(BadInput),
        webhooks.report_refusal("digits", gone := [*settings, "train.epochs=many"]),
    ):
        open_run(home, "digits", None, gone)
    assert [message["event"] for message in hook] == ["promoted", "failed", "failed"]
    assert (hook[0]["run"]["run_id"], "<" in hook[1]["text"]) == (early.id, False)
    assert "hidden" not in (early.folder / "run.json").read_text()

    prepare_to_resume(early, ["train.epochs=7"])
    longer = drive(early)
    assert (longer.status, longer.started_from, longer.model.version) == ("succeeded", None, 3)


@pytest.fixture
def two_homes(home, new_home):
    """Each has its own locks, and they share one store."""
    first = Registry(home)
    for version in range(1, 14):
        first.add("m", "none", str(version), {})
    first.promote("m", 1)
    return first, Registry(new_home(), first.uri)


def test_two_homes_never_replace_a_champion_that_they_have_not_seen(two_homes):
    together, replaced = threading.Barrier(2), []

    def promote(registry, versions):
        for version in versions:
            together.wait(60)
            with registry.locked("m"):
                seen = registry.champion("m")
                time.sleep(0.05)  # in which the other would look too
                registry.set_champion("m", version, "")
                replaced.append((seen, version))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(promote, two_homes, [range(2, 8), range(8, 14)]))
    assert [seen for seen, _ in replaced] == [1, *(version for _, version in replaced[:-1])]
    assert [tag for tag in two_homes[0].model("m").tags if "claim" in tag] == []


def test_a_home_that_stalls_loses_the_lock_and_moves_nothing(two_homes, monkeypatch):
    monkeypatch.setattr(claims, "STALE_SECONDS", 0.1)
    slow, other = two_homes
    with slow.locked("m"):
        other.promote("m", 2)
        with pytest.raises(Overtaken):
            slow.set_champion("m", 3, "")
    assert other.champion("m") == 2
