"""What the web app's pages call, and the pages themselves without their servers."""

import math
import time

import pytest
from streamlit.testing.v1 import AppTest

from app.web.run.page import _refresh_seconds
from tests.support.runs import begin_tracking, edit_record
from tests.support.specs import small
from trainway.client.api import Client
from trainway.models.registry import Registry
from trainway.pipeline.start import open_run
from trainway.runs import driver
from trainway.runs.record import Stage
from trainway.servers.addresses import free_port


def page(name):
    script = f"from app.web import main, errors\nwith errors.show_errors():\n    main.{name}.show()"
    return AppTest.from_string(script, default_timeout=120).run()


def test_a_server_that_is_down_gives_a_sentence_with_the_remedy(home, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(home / "prefect"))
    for variable, name, remedy in (
        ("PREFECT_API_URL", "schedules", "trainway up"),
        ("MLFLOW_TRACKING_URI", "models", "Start it"),
    ):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{free_port()}")
        shown = page(name)
        assert (len(shown.exception), remedy in shown.error[0].value) == (0, True)


def test_a_run_that_is_cancelled_in_the_queue_stays_so(home, colours):
    run = open_run(home, "digits", None, small(colours))
    edit_record(run, queued=True)
    driver.cancel(run)
    with pytest.raises(driver.RunCancelled), driver.drive_run(run):
        pytest.fail("it ran")
    assert run.read().status == "cancelled"


def test_a_runs_page_refreshes_less_often_only_once_it_has_trained_for_a_while(home, colours):
    record = open_run(home, "digits", None, small(colours)).read()
    long_ago = time.time() - 3600
    record.status, record.created = "running", long_ago
    assert _refresh_seconds(record) == 2
    record.stages["training"] = Stage(state="running", started=long_ago)
    assert _refresh_seconds(record) == 30
    record.stages["training"] = Stage(state="succeeded", started=long_ago, seconds=3600)
    assert _refresh_seconds(record) == 2
    record.status = "succeeded"
    assert _refresh_seconds(record) is None


@pytest.mark.parametrize("store", ["home", "team"])
def test_curves_have_every_point_as_they_grow_and_name_those_that_are_not_finite(
    store, home, colours, request
):
    request.getfixturevalue(store)
    run = open_run(home, "digits", None, small(colours))
    tracking, handle = begin_tracking(run), Client().runs.get(run.id)
    tracking.send_metrics([("train/loss", 1 / n, n, 100 + n) for n in range(1, 31)])
    assert len(handle.curves()["train/loss"]) == 30
    later = [
        ("train/loss", value, 31 + n, 200) for n, value in enumerate([math.nan, math.inf, 0.5])
    ]
    tracking.send_metrics(
        [*later, ("epoch", 0, 1, 101), ("epoch", 1, 11, 111), ("evaluation/loss", 1, 33, 201)]
    )
    (curve,) = handle.curves().values()
    assert (len(curve), curve.non_finite_steps.tolist()) == (33, [31, 32])
    assert (curve.values[-1], curve.epochs[-1], curve.seconds[-1]) == (0.5, 3.3, 99)


def test_choices_hold_and_a_stale_approval_promotes_nothing(home):
    registry = Registry(home)
    for version in (1, 2, 3):
        registry.add("m", "none", str(version), {})
        waiting = {"champion": {"version": 1}, "awaits_approval": True, "reason": "Waiting: yes."}
        registry.record_verdict("m", version, waiting["reason"], waiting)
    registry.promote("m", 1)
    shown = page("models")
    assert [shown.selectbox[1].select(n).run().selectbox[1].value for n in "2123"] == [*"2123"]
    next(button for button in shown.button if button.label == "Approve").click().run()
    (approve,) = (button for button in shown.button if button.label == "Make it the champion")
    registry.approve("m", 2)
    assert (len(approve.click().run().exception), registry.champion("m")) == (0, 2)


def test_the_chosen_earlier_run_stays_when_another_appears(home, colours):
    ids = [open_run(home, "digits", None, small(colours, f"name=run{n}")).id for n in range(2)]
    script = "from app.web.spec_form import *\nst.text(choose_spec(Client()))"
    shown = AppTest.from_string(script, default_timeout=120)
    shown.query_params["start"] = "Earlier run"
    shown.run().selectbox[0].select(ids[0]).run()
    (open_run(home, "digits", None, small(colours)).folder.with_name("torn")).mkdir()
    (home / "runs/torn/run.json").touch()
    assert shown.run().text[0].value.endswith("run0.yaml")


def test_a_runs_spec_comes_with_its_commit_and_its_scripts_settings(home, colours):
    run = open_run(home, "digits", None, small(colours))
    git = {"commit": "a" * 40, "branch": "work", "remote": None, "dirty": True}
    edit_record(run, git=git, script_settings={"data.batch_size": 128})
    script = (
        "import trainway\nfrom app.web.run.page import _spec\n"
        f"run = trainway.Client().runs.get({run.id!r})\n_spec(run, run.record)"
    )
    shown = AppTest.from_string(script, default_timeout=120).run()
    assert not shown.exception and "on work" in shown.caption[0].value
    assert "data.batch_size" in "".join(one.proto.body for one in shown.get("html"))
