"""In Chromium: what the pages say stays true when things change behind them."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browsers import button, fill, settle
from tests.support.data import orders
from tests.support.processes import wait_for
from tests.support.recipes import write_spec
from tests.support.runs import drive, edit_record, run_stages
from tests.support.site import confirm, downloaded, link, open_expander, upload
from tests.support.specs import project
from tests.support.sweeps import toy
from trainway.pipeline.start import open_run
from trainway.runs.run import Run

pytestmark = pytest.mark.release
SCORES = """
import json, sys
open(sys.argv[1] + "/model.pkl", "w").write(sys.argv[2])
json.dump({"accuracy": float(sys.argv[2])}, open(sys.argv[1] + "/metrics.json", "w"))
"""


def held_run(site, name, score):
    script = {"command": f"python train.py {{output}} {score}"}
    gate = {"approval": True, "confidence": None}
    return run_stages(
        site.home, project(site.folder / name, SCORES, name=name, script=script, gate=gate)
    )


@pytest.mark.system
def test_a_version_is_approved_from_the_first_page_and_every_page_follows(site):
    first, second = (held_run(site, "held", score) for score in (0.7, 0.8))
    page = site.visit()
    card = page.locator(".st-key-held-held-1")
    expect(page.get_by_text("2 versions held for approval")).to_be_visible()
    expect(card).to_contain_text("accuracy 0.7000")
    button(card, "Approve").click()
    button(page, "Make it the champion").dblclick()
    expect(page.get_by_text("Needs your attention")).to_have_count(0)
    assert site.client.models.get("held")["champion"] == 1
    expect(site.visit(f"?run={first.id}").get_by_text("Approved: its accuracy")).to_be_visible()
    for page in (site.visit(f"?run={second.id}"), site.visit("models?model=held&version=2")):
        expect(
            page.get_by_text("Cannot be approved, since the champion has changed")
        ).to_be_visible()
        expect(page.get_by_text("Waiting for approval")).to_have_count(0)

    confirm(page, "Promote", "Make it the champion")
    expect(page.get_by_text("The champion is version 2")).to_be_visible()
    button(page, "Roll back").click()  # which lies where Promote was
    expect(page.get_by_role("dialog")).to_contain_text("Version 1 becomes the champion again")
    assert site.client.models.get("held")["champion"] == 2
    button(page, "Restore version 1").click()
    expect(page.get_by_text("The champion is version 1")).to_be_visible()
    page.get_by_role("tab", name="Versions").click()
    row = page.get_by_role("row").filter(has=link(page, "held/2"))
    expect(row).to_contain_text("Was the champion, and has been rolled back.")

    site.client.delete("model", "held/2")
    expect(site.visit(f"?run={second.id}").get_by_text("Model held/2, deleted")).to_be_visible()


def test_a_failure_is_on_the_first_page_until_its_run_is_tried_again(site):
    spec = project(site.folder / "broken", "raise SystemExit('no such column')", name="broken")
    with pytest.raises(Exception, match="exit"):
        run_stages(site.home, spec)
    page = site.visit()
    expect(page.locator(".stuck")).to_contain_text("failedbroken")
    fill(page, "Search", "failed")
    expect(page.locator("tbody tr")).to_contain_text(["broken"])
    run_stages(site.home, project(site.folder / "broken", "", name="broken"))
    expect(page.locator(".stuck")).to_have_count(0)


@pytest.mark.system
def test_a_link_to_what_has_been_deleted_shows_nothing_else(site):
    other = site.run("cost")
    gone = other[:-1]  # which `trainway status` would take for the other
    for path in (
        f"?run={gone}",
        f"launch?run={gone}",
        f"compare?run={gone}&run={other}",
        "models?model=gone",
        "models?model=cost&version=9",
        "datasets?dataset=gone:1",
        "datasets?dataset=cost:9",
    ):
        page = site.visit(path)
        expect(page.get_by_role("alert").first).to_contain_text(re.compile("There is no|No run is"))
        settle(page)
        expect(page.get_by_role("tab")).to_have_count(0)
        expect(button(page, "Launch").or_(button(page, "Delete"))).to_have_count(0)
        page.close()


def test_a_scripts_page_has_its_commit_settings_and_images_and_says_that_it_left_no_model(site):
    page = site.visit(f"?run={site.run('drawn')}&tab=Spec")
    expect(page.locator(".card", has_text="Registration")).to_contain_text("no model")
    expect(page.get_by_text(re.compile(r"· commit \w{12} on work"))).to_be_visible()
    expect(page.get_by_role("row", name="width")).to_contain_text("384")
    page.get_by_role("tab", name="Images").click()
    expect(page.get_by_role("img", name="fit.png")).to_have_js_property("naturalWidth", 640)


def test_a_profile_and_a_lineage_are_shown(site):
    page = site.visit(f"?run={site.run('colours')}&tab=Profile")
    expect(page.locator("pre")).to_contain_text("aten::convolution_backward")
    assert downloaded(page, "Download the trace").startswith(b"\x1f\x8b")
    spec = site.client.specs.from_run(site.run("colours")).path
    run_stages(site.home, spec, ["name=child", "model.weights=colours/1", "train.epochs=1"])
    page = site.model("colours", "Lineage")
    graph = page.get_by_test_id("stGraphVizChart")
    expect(graph.locator(".edge title")).to_have_count(2)
    graph.locator("text", has_text="child/1").click()
    expect(page.get_by_role("combobox", name=re.compile("Model"))).to_have_value("child")
    expect(graph.locator(".edge title")).to_have_count(3)


def test_an_evaluation_has_its_slices_and_a_chart_that_is_legible_in_the_dark(site):
    (folder := site.folder / "sliced").mkdir()
    orders(600).drop(columns="id").to_csv(folder / "orders.csv", index=False)
    data = {"source": "orders.csv", "label": "late"}
    tree = {"name": "sliced", "data": data, "model": {"name": "linear"}}
    run = run_stages(site.home, write_spec(folder, "tabular", tree, ranks=1))
    page = site.visit(f"?run={run.id}&tab=Evaluation", color_scheme="dark")
    slices = run.read().slices
    assert slices
    for one in slices[:3]:
        row = page.get_by_role("row").filter(has_text=one.column).filter(has_text=one.value)
        expect(row.first).to_contain_text(f"{one.score:.4f}")
    assert "top5_accuracy" in run.read().metrics
    expect(page.get_by_text("top5 accuracy")).to_have_count(0)  # of two classes

    def title():
        picture = Image.open(io.BytesIO(page.locator("canvas").last.screenshot()))
        return np.asarray(picture.convert("L"))[:24, :150]

    wait_for(lambda: title().max() > 160)
    assert np.median(title()) < 60


def test_a_check_follows_the_profile_and_ends_with_it(site):
    (site.home / "targets").mkdir(exist_ok=True)
    (profile := site.home / "targets/mine.yaml").write_text(
        f"kind: local\npython: {site.folder}/no/python\nstorage: {site.folder}/no/disk"
    )
    page = site.visit("targets")
    card = page.locator(".st-key-target-mine")
    button(card, "Check").click()
    expect(card).to_contain_text("A check failed")
    expect(card).to_contain_text("no/python, does not exist")
    expect(card).to_contain_text("no/disk does not exist")
    expect(card).to_contain_text("No job is running or waiting.")
    profile.write_text("kind: local")
    page.reload()
    expect(card).to_contain_text("has not been checked as it is now")


def test_changed_labels_are_listed_and_an_unchanged_upload_claims_none(site):
    table = orders().assign(cost=lambda own: own.id * 1.5).drop(columns=["id", "late"])
    changed = table.copy()
    changed.loc[[3, 7], "cost"] = 999.25
    for name, rows in (("a.csv", table), ("b.csv", changed), ("b.csv", changed)):
        page = site.visit("datasets")
        open_expander(page, "Register a dataset")
        upload(page, name, rows.to_csv(index=False))
        fill(page, "Name", "costs")
        fill(page, "Label column", "cost")
        button(page, "Register").click()
        page.wait_for_url(re.compile("dataset=costs"))
    expect(page.get_by_text("the same data as costs:2, so no version was made")).to_be_visible()
    expect(page.get_by_role("heading", name="Relabelled")).to_have_count(0)
    expect(site.pages[-2].locator("tbody tr")).to_contain_text(
        ["b.csv#54.5999.25", "b.csv#910.5999.25"]
    )


def test_a_comparison_knows_the_same_data_and_every_trials_score(site):
    spec = site.client.specs.from_run(site.run("cost")).path
    twin = run_stages(site.home, spec, ["name=twin"])
    page = site.visit(f"compare?run={site.run('cost')}&run={twin.id}")
    expect(page.get_by_role("heading", name="Scores")).to_be_visible()
    settle(page)
    expect(page.get_by_text("different versions of the data")).to_have_count(0)
    sweep = open_run(site.home, toy(0.25, 0.5)[0], flow="sweep")
    scores = sorted((f"{trial.score:.4f}" for trial in drive(sweep).trials), reverse=True)
    page = site.visit(f"?run={sweep.id}")
    link(page, "Compare the best 2").click()
    row = page.get_by_role("row", name="score in the sweep")
    expect(row.get_by_role("cell")).to_contain_text(scores)


def test_a_schedules_card_has_its_far_off_run_its_target_and_its_settings(site):
    site.client.schedules.add(
        "leap", "digits", "0 3 29 2 *", target="local", overrides={"train.epochs": 3}
    )
    card = site.visit("schedules").locator(".st-key-schedule-leap")
    for words in (re.compile(r"20\d\d-02-29 03:00"), "target local", "train.epochs=3"):
        expect(card).to_contain_text(words)


@pytest.mark.parametrize(
    "name", ["", "launch", "compare", "datasets", "models", "schedules", "targets"]
)
def test_no_page_scrolls_sideways_in_a_narrow_window(site, name):
    long = Run(site.home, site.run("late"))
    edit_record(long, title="a-rather-long-name-of-a-run", tags={"team": "computer vision"})
    site.run("cost")
    page = site.visit(name)
    page.set_viewport_size({"width": 800, "height": 900})
    expect(page.get_by_role("heading").first).to_be_visible()
    settle(page)
    overflow = "all => all.map(one => one.scrollWidth - one.clientWidth)"
    assert not any(page.locator(".stMain, .scrolls").evaluate_all(overflow))
