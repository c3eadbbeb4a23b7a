"""In Chromium: no form loses what was typed, ticked or uploaded, and its errors name its fields."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browsers import button, fill, settle
from tests.support.data import orders
from tests.support.runs import edit_record
from tests.support.site import link, open_expander, query, upload
from trainway.pipeline.start import open_run
from trainway.runs import driver

pytestmark = pytest.mark.release


def field_with_errors(page, label):
    return page.get_by_test_id("stColumn").filter(has=page.get_by_label(label, exact=True)).last


@pytest.mark.system
def test_a_dialog_and_its_note_outlast_the_run_behind_it(site):
    run = open_run(site.home, "digits", None, ["name=live"])
    with driver.acquire_driver_lock(run):
        edit_record(run, status="running")
        page = site.visit(f"?run={run.id}")
        button(page, "Edit").click()
        page.get_by_label("Note", exact=True).press_sequentially("half a ")
        edit_record(run, status="cancelled")
    expect(page.locator(".badge").first).to_have_text("cancelled")
    settle(page)
    page.keyboard.type("thought")
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert run.read().note == "half a thought"
    expect(button(page, "Resume")).to_be_visible()
    page.get_by_test_id("stTopNavLink").filter(has_text="Runs", visible=True).first.click()
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()


@pytest.mark.system
def test_launch_takes_the_click_that_ends_a_correction_and_has_its_values_on_back(site):
    spec = "data: {source: 'builtin://digits'}\nmodel: {name: small-cnn}\ntrain: {epochs: many}"
    page = site.visit("launch?start=Upload+a+spec")
    upload(page, "mine.yaml", spec)
    expect(page.get_by_label("Epochs", exact=True)).to_have_value("many")
    expect(field_with_errors(page, "Epochs")).to_contain_text("valid integer")
    fill(page, "More settings", "train.batch_size=big")
    expect(page.get_by_role("alert").filter(has_text="big")).to_be_visible()
    expect(field_with_errors(page, "Batch size").get_by_role("alert")).to_have_count(0)
    fill(page, "More settings", "train.seed=7")
    expect(page.get_by_role("alert")).to_have_count(1)
    settle(page)

    page.get_by_label("Epochs", exact=True).fill("1")
    button(page, "Launch").hover()
    page.mouse.down()
    expect(page.get_by_role("alert").filter(has_text="valid integer")).to_have_count(0)
    page.mouse.up()  # The button has moved up by now.
    page.wait_for_url(re.compile(r"/\?run="))
    run = site.client.runs.get(query(page)["run"][0])
    assert (run.spec["train"]["epochs"], run.spec["train"]["seed"]) == (1, 7)
    expect(button(page, "Edit")).to_be_visible()
    run.cancel()
    page.go_back()
    expect(page.get_by_label("Epochs", exact=True)).to_have_value("1")
    expect(page.get_by_label("More settings", exact=True)).to_have_value("train.seed=7")


def test_quick_clicks_in_the_list_all_count(site):
    ids = [open_run(site.home, "digits", None, [f"name=tick{n}"]).id for n in range(3)]
    page = site.visit("?search=tick")
    expect(page.get_by_role("checkbox", name="Tick")).to_have_count(3)
    settle(page)
    page.evaluate(
        """() => [...document.querySelectorAll('a.tick, thead a[href*="sort=-name"]')]
        .reverse().forEach(one => one.click())"""
    )
    expect(link(page, "Compare the 3 ticked runs")).to_be_visible()
    assert (sorted(query(page)["tick"]), query(page)["sort"]) == (sorted(ids), ["-name"])
    settle(page)
    for box in [one.bounding_box() for one in page.locator("a.tick").all()[:2]]:
        page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(page.locator("a.tick[aria-checked=true]")).to_have_count(1)
    assert len(query(page)["tick"]) == 1


@pytest.mark.system
def test_a_failed_registration_keeps_its_upload_asks_its_question_and_can_be_dismissed(site):
    table = orders().assign(
        day=lambda own: [f"{n % 12 + 1:02}/{n % 11 + 1:02}/2022" for n in own.id]
    )
    page = site.visit("datasets")
    open_expander(page, "Register a dataset")
    upload(page, "顧客データ.csv", table.to_csv(index=False))
    fill(page, "Name", "customers")
    fill(page, "Label column", "churn")
    button(page, "Register").click()
    error = page.get_by_role("alert").filter(has_text="churn")
    expect(error).to_contain_text("“Label column”")
    expect(error).not_to_contain_text("data.label")
    page.reload()
    expect(page.get_by_text("this uses your upload 顧客データ.csv")).to_be_visible()
    fill(page, "Label column", "late")
    button(page, "Register").click()
    page.get_by_text(re.compile("^If .*day.* first")).first.click()
    button(page, "Answer").click()
    page.wait_for_url(re.compile("dataset=customers%3A1"))

    page.reload()
    expect(page.get_by_role("tab", name="Report")).to_be_visible()
    open_expander(page, "Register a dataset")
    fill(page, "Folder, file or URL", "nowhere")
    fill(page, "Name", "lost")
    button(page, "Register").click()
    button(page, "Dismiss").click()
    expect(page.get_by_text("was not registered")).to_have_count(0)
    page.reload()
    expect(page.get_by_role("tab", name="Report")).to_be_visible()
    expect(page.get_by_text("was not registered")).to_have_count(0)


@pytest.mark.parametrize(
    ("path", "opener", "label"),
    [
        ("schedules", "Create a schedule", "Cron line"),
        ("datasets", "Register a dataset", "Label column"),
        ("launch?start=My+data", None, "Folder or file on the server"),
        ("models?model=cost&tab=Try+it", None, "price"),
        ("models?model=cost&tab=Drift", None, "Compare with"),
    ],
)
def test_a_form_has_its_values_and_its_upload_after_a_look_at_another_page(
    site, path, opener, label
):
    site.run("cost")
    page = site.visit(path)
    if opener:
        open_expander(page, opener)
    fill(page, label, "7")
    settle(page)
    if has_uploader := page.locator("input[type=file]").count():
        upload(page, "kept.csv", "a,b")
    page.get_by_test_id("stTopNavLink").filter(has_text="Targets", visible=True).first.click()
    expect(button(page, "Check")).to_be_visible()
    page.go_back()
    expect(page.get_by_label(label, exact=True)).to_have_value("7")
    expect(page.get_by_text("This uses your upload kept.csv")).to_have_count(has_uploader)


def test_each_version_of_an_uploaded_script_has_its_name(site):
    for version in (1, 2):
        page = site.visit("launch?start=My+data")
        upload(page, "churn.py", f"print({version})")
        button(page, "Look at the data").click()
        expect(page.get_by_label("Name", exact=True)).to_have_value("churn")
