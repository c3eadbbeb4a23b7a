"""The web app's everyday jobs in Chromium, on a home with a run of each kind of problem."""

import io
import re
import shutil
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support import showcase
from tests.support.browsers import button, fill, settle
from tests.support.data import orders, write_images
from tests.support.processes import wait_for
from tests.support.runs import edit_record
from tests.support.showcase import AWKWARD
from tests.support.site import downloaded, link, open_expander, query, rows_in
from trainway.runs.run import Run

pytestmark = pytest.mark.release


@pytest.mark.system
def test_the_address_holds_the_list_which_sorts_over_all_runs(site):
    first = Run(site.home, site.run("unscored")).read()
    for number in range(1, 61):
        copy = Run(site.home, f"many-{number}")
        copy.store.create(first.model_copy(update={"run_id": copy.id, "model": None}))
        edit_record(copy, title=f"many {number}", metrics={"error": number * 0.5})
    page = site.visit("?column=name&column=metrics.error")
    top = page.locator("tbody tr").first
    fill(page, "Search", "many")
    expect(page.get_by_text(re.compile("^60 of 6. runs"))).to_be_visible()
    link(page, "error").click()
    expect(top).to_contain_text("30.0000")  # As text, 9.5 would come first.
    link(page, "Next").click()
    expect(top).to_contain_text("many 10")
    page.reload()
    expect(top).to_contain_text("many 10")
    page.go_back()
    expect(top).to_contain_text("many 60")
    fill(page, "Search", "error<1.2")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.go_back()
    expect(page.get_by_label("Search", exact=True)).to_have_value("many")
    page.go_forward()
    expect(page.locator("tbody tr")).to_have_count(2)
    link(page, "many-2").click()
    page.get_by_role("tab", name="Logs").click()
    page.wait_for_url(re.compile("tab=Logs"))
    page.go_back()
    expect(page.get_by_role("tab", name="Curves")).to_have_attribute("aria-selected", "true")
    for number in range(1, 61):
        shutil.rmtree(Run(site.home, f"many-{number}").folder)


def test_back_leaves_a_tab_that_has_not_been_drawn_yet(site):
    page, is_interrupted = site.visit(f"?run={site.run('colours')}"), False

    def relay(browser):
        def forward(message):
            if not is_interrupted or b"tab=Logs" in message:  # the new address, and no more
                browser.send(message)

        browser.connect_to_server().on_message(forward)

    page.route_web_socket(re.compile("_stcore/stream"), relay)
    page.reload()
    curves = page.get_by_role("tab", name="Curves")
    expect(curves).to_have_attribute("aria-selected", "true")
    settle(page)
    is_interrupted = True
    page.get_by_role("tab", name="Logs").click()
    page.wait_for_url(re.compile("tab=Logs"))
    page.wait_for_timeout(2000)  # for the rest of that drawing to be lost
    is_interrupted = False
    page.go_back()
    expect(curves).to_have_attribute("aria-selected", "true")


@pytest.mark.system
def test_a_cell_of_the_confusion_matrix_shows_its_samples(site):
    page = site.visit(f"?run={site.run('colours')}&tab=Evaluation")
    page.get_by_title(f"{AWKWARD} predicted as {AWKWARD}").click()
    expect(page.locator(".sample img")).to_have_count(6)
    expect(page.locator(".sample img").first).to_be_in_viewport()
    expect(page.locator(".sample").first).to_contain_text(f"True {AWKWARD}")
    rows = rows_in(downloaded(page, "Download all 18 rows"))
    assert sum(row["label"] == f"'{AWKWARD}" for row in rows) == 6


def test_a_threshold_moves_precision_and_recall(site):
    page = site.visit(f"?run={site.run('tagged')}&tab=Evaluation&threshold=0")
    recall, precision = (
        page.locator(".card", has_text=re.compile(f"^{n}")) for n in ("Recall", "Precision")
    )
    expect(recall).to_contain_text("100.0%")
    expect(precision).not_to_contain_text("100.0%")
    for _ in range(6):  # past 0.5, which as the default is left out of the address
        page.get_by_role("slider", name="Least probability").press("PageUp")
    expect(precision).to_contain_text("100.0%")
    page.wait_for_url(re.compile(r"threshold=0\.6"))


@pytest.mark.parametrize(
    ("name", "heading", "sample"),
    [
        ("cost", "Largest errors", "orders.csv#"),
        ("chat", "Hardest samples", "user: say"),
        ("sums", "Worst samples", "loss"),
    ],
)
def test_each_kind_of_problem_has_its_view(site, name, heading, sample):
    page = site.visit(f"?run={site.run(name)}&tab=Evaluation")
    expect(page.get_by_text(f"{heading} first")).to_be_visible()
    expect(page.locator(".stHtml", has_text=sample).last).to_be_visible()
    expect(page.get_by_test_id("stEChartsChart").first).to_be_visible()


def test_a_leak_and_an_unscored_model_are_hard_to_miss(site):
    for name, words in (("late", "may be too good"), ("unscored", "never scored")):
        expect(site.visit(f"?run={site.run(name)}").get_by_role("alert").first).to_contain_text(
            words
        )
        expect(site.model(name, "Card").get_by_role("alert").first).to_contain_text(words)
        expect(site.visit(f"?search={name}").locator("tbody tr")).to_contain_text(words)


def test_curves_have_their_controls_and_logs_are_searched(site):
    page = site.visit(f"?run={site.run('colours')}")
    page.get_by_role("radio", name="Epoch").click()
    page.wait_for_url(re.compile("axis=Epoch"))
    page.get_by_text("Log scale").click()
    page.wait_for_url(re.compile("log=True"))
    expect(page.get_by_test_id("stEChartsChart")).to_have_count(4)
    page.get_by_role("tab", name="Logs").click()
    fill(page, "Find in the log", "EPOCH 7")
    expect(page.locator("pre mark")).to_have_text(["Epoch 7"] * 2)
    assert b"Epoch 8" in downloaded(page, "Download all")


def test_a_run_is_named_reproduced_compared_and_deleted(site):
    page = site.visit(f"?run={site.run('colours')}")
    button(page, "Edit").click()
    for label, value in (("Name", AWKWARD), ("Tags", "team=a\nbest"), ("Note", "<b>why</b>")):
        fill(page, label, value)
    button(page, "Save").click()
    expect(page.get_by_text("<b>why</b>")).to_be_visible()
    assert site.client.runs.get(site.run("colours")).record.all_tags == {"team": "a", "best": ""}
    button(page, "Delete").click()
    expect(page.get_by_text("trainway delete model colours/1")).to_be_visible()
    page.keyboard.press("Escape")
    button(page, "Reproduce").click()
    button(page, "Train again").click()
    expect(page.get_by_text("The weights are the same as")).to_be_visible()
    (again,) = query(page)["run"]
    link(page, "Compare with the original").click()
    page.get_by_role("tab", name="Code and environment").click()
    expect(page.get_by_text("the same packages")).to_be_visible()
    page = site.visit(f"?run={again}")
    button(page, "Delete").click()
    button(page, "Delete for good").click()
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    assert not site.client.runs.exists(again)


def test_an_audit_survives_its_tab_and_ends_in_a_retrained_model(site):
    page = site.model("colours", "Label+audit")
    button(page, "Audit the labels").click()
    expect(page.get_by_text("This goes on if you close the tab")).to_be_visible()
    page.close()
    page = site.model("colours", "Label+audit")
    for number in range(showcase.MISLABELLED):
        group = page.get_by_role("radiogroup", name=re.compile(rf"blue.?-{number}"))
        group.get_by_text("Accept" if number else "Reject").click()
        settle(page)
    expect(page.get_by_text("2 accepted and 1 rejected")).to_be_visible()
    page.reload()
    expect(page.get_by_text("are suspect. Each was judged by")).to_be_visible()
    button(page, "Audit again").click()
    expect(page.get_by_text("This goes on if you close the tab")).to_be_visible()
    button(page, "Make a version with 2 corrections").click()
    page.get_by_role("button", name=re.compile("Retrain on")).click()
    link(page, "Model colours/2").wait_for()
    link(page, "Dataset colours:2").click()
    link(page, "See what changed since version 1").click()
    expect(page.locator(".sample")).to_contain_text(["Old label greenNew label blue"] * 2)
    expect(page.locator(".sample img")).to_have_count(2)
    page = site.model("colours", "Versions")
    expect(page.get_by_role("columnheader", name="colours/2")).to_be_visible()
    link(page, "Compare their runs").click()
    page.get_by_role("tab", name="Samples").click()
    expect(page.get_by_text("Both were scored on 18 of the same samples")).to_be_visible()


def test_a_second_upload_lists_its_changes(site, tmp_path):
    images = write_images(tmp_path / "uploaded", 5)
    for version in (1, 2):
        page = site.visit("datasets")
        open_expander(page, "Register a dataset")
        page.locator("input[type=file]").set_input_files(shutil.make_archive("up", "zip", images))
        expect(page.get_by_text("up.zip")).to_be_visible()
        fill(page, "Name", "uploaded")
        button(page, "Register").click()
        page.wait_for_url(re.compile(f"uploaded%3A{version}"))
        if version == 1:
            (images / "red/0.png").rename(images / "blue/was-red.png")
            (images / "green/0.png").unlink()
            write_images(images, 1, seed=5, classes=["red"], prefix="new")
    for heading in ("Added: 1", "Removed: 1", "Relabelled: 1"):
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    expect(page.locator(".sample", has_text="Old label red")).to_contain_text("New label blue")
    expect(page.locator(".sample", has_text="green/0.png").locator("img")).to_be_visible()


def test_a_whole_table_and_one_row_are_predicted(site, tmp_path):
    page = site.model("late", "Try+it")
    page.get_by_role("combobox", name=re.compile("region")).click()
    expect(page.get_by_role("option")).to_have_text(["nörth", "south"], ignore_case=True)
    page.get_by_role("option").first.click()
    button(page, "Predict").click()
    expect(page.locator(".bar")).to_have_count(2)
    page.get_by_text("Upload a file").click()
    table = orders(3000).assign(refund="no", cost=1.0, id=lambda own: "=" + own.id.astype(str))
    table.to_csv(tmp_path / "new.csv", index=False)
    page.locator("input[type=file]").set_input_files(tmp_path / "new.csv")
    expect(page.get_by_text("1 to 50 of 3,000")).to_be_visible()
    link(page, "Last").click()
    expect(page.get_by_role("cell", name="new.csv#3001")).to_be_visible()
    rows = rows_in(downloaded(page, "Download all 3,000 rows"))
    assert (len(rows), rows[-1]["id"], "probabilities.yes" in rows[0]) == (3000, "'=2999", True)


@pytest.mark.parametrize(("name", "fact"), [("boxes", "False alarms"), ("masks", "IoU")])
def test_boxes_and_masks_are_drawn_for_the_worst_images_and_for_a_tried_one(site, name, fact):
    page = site.visit(f"?run={site.run(name)}&tab=Evaluation")
    expect(page.locator(".scenes .sample", has_text=fact)).to_have_count(11)
    assert page.locator(".scenes img").first.evaluate("one => one.naturalWidth") > 700
    page = site.model(name, "Try+it")
    page.locator("input[type=file]").set_input_files(
        next((site.folder / name).rglob("*tr0000.png"))
    )
    expect(page.locator(".scenes img")).to_have_js_property("naturalWidth", 800)
    if name == "boxes":
        expect(page.locator(".sample .score")).to_contain_text("1 red")


def test_several_images_and_a_chat_are_tried(site):
    page = site.model("colours", "Try+it")
    images = site.folder / "colours/colours"
    page.locator("input[type=file]").set_input_files(
        [images / "blue/9.png", images / "green/9.png"]
    )
    expect(page.locator(".sample .score")).to_have_text(["blue", "green"])
    expect(page.locator(".bar")).to_have_count(6)
    page = site.model("chat", "Try+it")
    for count, said in ((2, "/etc/hostname"), (4, "say 1")):
        page.get_by_placeholder("Your message").fill(said)
        page.get_by_placeholder("Your message").press("Enter")
        expect(page.get_by_test_id("stChatMessage")).to_have_count(count)


def test_export_drift_and_the_lines_that_serve(site, tmp_path):
    page = site.model("colours", "Export")
    button(page, "Export").click()
    with zipfile.ZipFile(io.BytesIO(downloaded(page, "Download the export"))) as archive:
        assert any(name.endswith(".onnx") for name in archive.namelist())
        assert any(name.endswith("docker/Dockerfile") for name in archive.namelist())
    expect(page.get_by_text("holds a Dockerfile that serves this export")).to_be_visible()
    page = site.model("cost", "Drift")
    orders(300, seed=3).assign(refund="no", price=9000.5).to_csv(tmp_path / "new.csv", index=False)
    page.locator("input[type=file]").set_input_files(tmp_path / "new.csv")
    expect(page.get_by_text("new.csv")).to_be_visible()
    settle(page)
    button(page, "Check for drift").click()
    expect(page.get_by_text("The inputs have drifted")).to_be_visible()
    expect(page.get_by_text("The largest shifts")).to_be_visible()
    expect(page.get_by_test_id("stEChartsChart").first).to_be_visible()  # which follows the theme
    page.get_by_role("tab", name="Serve").click()
    expect(page.get_by_text("trainway serve cost/1")).to_be_visible()
    expect(page.get_by_text(re.compile("curl .*price"))).to_be_visible()


def test_data_becomes_a_spec_and_a_run_which_the_list_follows(site):
    orders().to_csv(site.folder / "shipments.csv", index=False)
    listing, page = site.visit("?search=shipments"), site.visit("launch?start=My+data")
    fill(page, "Folder or file on the server", "shipments.csv")
    button(page, "Look at the data").click()
    expect(page.get_by_text("Predicting late from")).to_be_visible()
    settle(page)
    button(page, "Launch").click()
    expect(listing.locator("tbody tr")).to_contain_text("succeeded")
    assert wait_for(lambda: site.client.runs.search("shipments"))[0]["score"] > 0.9


def test_targets_show_their_checks_and_jobs(site):
    (site.home / "targets").mkdir(exist_ok=True)
    (site.home / "targets/broken.yaml").write_text("kind: slrum")
    run_id, page = site.run("unscored"), site.visit("targets")
    expect(page.locator(".st-key-target-broken")).to_contain_text("slurm")
    local = page.locator(".st-key-target-local")
    button(local, "Check").click()
    expect(local.get_by_role("cell", name="all-reduce")).to_be_visible()
    expect(local.get_by_role("cell", name="train", exact=True).first).to_be_visible()
    assert run_id in [job.run_id for job in site.client.targets.jobs("local", 99)]


def test_the_last_data_and_the_chosen_label_are_launched_and_back_returns_to_them(site, tmp_path):
    table = orders()[["late", "region", "note", "price"]]
    for file in (tmp_path / "first.csv", site.folder / "second.csv"):
        table.to_csv(file, index=False)
    page = site.visit("launch?start=My+data")
    page.locator("input[type=file]").set_input_files(tmp_path / "first.csv")
    expect(page.get_by_text("first.csv")).to_be_visible()
    settle(page)
    button(page, "Look at the data").click()
    expect(page.get_by_text("first.csv is a table")).to_be_visible()
    fill(page, "Folder or file on the server", "second.csv")
    button(page, "Look at the data").click()
    expect(page.get_by_text("second.csv is a table. Predicting price")).to_be_visible()
    settle(page)
    page.get_by_role("combobox", name=re.compile("Which column")).click()
    page.get_by_role("option", name="late").click()
    expect(page.get_by_text("second.csv is a table. Predicting late")).to_be_visible()
    settle(page)
    form = page.url
    button(page, "Launch").click()
    link(page, "Model second/1").wait_for()
    assert site.client.runs.get(query(page)["run"][0]).spec["data"]["label"] == "late"
    page.go_back()
    expect(page).to_have_url(form)

    page = site.visit("models?model=second&tab=Serve")
    expect(page.get_by_text("With second@champion in")).to_be_visible()  # with no hidden character
    button(page, "Retire").click()
    button(page, "Retire the champion").click()
    expect(page.get_by_text("There is no champion")).to_be_visible()
