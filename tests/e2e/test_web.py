"""The web app in a real browser, against real servers. The tests are one story, in order.

CI tells it up to the first prediction.
"""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browsers import button, fill, open_page, settle
from tests.support.data import write_images
from tests.support.processes import cli, servers_up, wait_for
from tests.support.site import confirm
from tests.support.specs import SLOWED
from tests.support.sweeps import toy
from trainway.models.registry import Registry
from trainway.runs.run import Run
from trainway.runs.run_index import index_entries

pytestmark = pytest.mark.release
PASSWORD = "correct horse battery"
SECRET = {"TRAINWAY_PASSWORD": PASSWORD}
AWKWARD = "**b** <i>:red[x] $y$"


SPEC = """
name: colours
data: {source: images}
model: {name: "slowed:Net"}
train: {epochs: 40, batch_size: 12, image_size: 8, lr: 1e-2}
compute: {processes_per_node: 1}
env: {SLOW_WHILE: %s}
"""


@pytest.fixture(scope="module")
def site(browser, new_home, tmp_path_factory):
    """On another address than the usual one, and so behind a password."""
    home, folder = new_home(), tmp_path_factory.mktemp("project")
    write_images(folder / "images", 12)
    (folder / "images/red").rename(folder / "images" / AWKWARD)
    (folder / "slowed.py").write_text(SLOWED)
    with servers_up(home.root, "--host", "127.0.0.2", cwd=folder, env=SECRET) as urls:
        yield home, urls, folder


@pytest.fixture
def visit(browser, site):
    pages, asked = [], []

    def opened(path=""):
        credentials = {"username": "trainway", "password": PASSWORD}
        pages.append(open_page(browser, f"{site[1]['web']}/{path}", http_credentials=credentials))
        pages[-1].on("request", lambda request: asked.append(request.url))
        return pages[-1]

    yield opened
    for page in pages:
        page.close()
    assert all("127.0.0.2" in url or url.startswith("data:") for url in asked)
    assert "Traceback" not in (site[0] / "logs/web.log").read_text()


@pytest.mark.system
def test_every_server_wants_the_password(site):
    home, urls, _ = site
    for url in (urls["web"], urls["mlflow"], f"{urls['prefect']}/hello"):
        answers = [
            httpx.get(url, auth=auth)
            for auth in (None, ("trainway", "wrong"), ("trainway", PASSWORD))
        ]
        assert [answer.status_code for answer in answers] == [401, 401, 200]
        assert (
            httpx.get(
                url, auth=("trainway", PASSWORD), headers={"Origin": "http://page.test"}
            ).status_code
            == 403
        )
    refused = cli("up", "--host", "127.0.0.2", home=home.root, status=2)["error"]
    assert "TRAINWAY_PASSWORD" in refused["advice"]


@pytest.mark.system
def test_an_empty_home_offers_the_demo_which_starts_once_and_can_be_cancelled(site, visit):
    page = visit()
    button(page, "Run the demo").dblclick()
    confirm(page, "Cancel", "Cancel the run")
    expect(button(page, "Resume")).to_be_visible()
    (run,) = index_entries(site[0])
    assert (run["name"], run["status"], page.url.endswith(f"?run={run['run_id']}")) == (
        "digits",
        "cancelled",
        True,
    )


@pytest.mark.system
def test_from_the_form_to_a_prediction(site, visit):
    home, _, folder = site
    (slow := folder / "slow").touch()
    page = visit("launch")
    page.get_by_text("Upload a spec", exact=True).click()
    spec = {"name": "my spec.yaml", "mimeType": "text/yaml", "buffer": (SPEC % slow).encode()}
    page.locator("input[type=file]").set_input_files(spec)
    fill(page, "Epochs", "many")
    beside = page.get_by_test_id("stColumn").filter(has=page.get_by_label("Epochs")).last
    expect(beside).to_contain_text("valid integer")
    fill(page, "Epochs", 200)
    expect(page.get_by_text("--set train.epochs=200")).to_be_visible()
    expect(page.get_by_text("trainway.runtime.runner")).to_be_visible()
    settle(page)
    button(page, "Launch").dblclick()
    page.wait_for_url(re.compile(r"/\?run="))
    address = page.url.rpartition("/")[2]
    page.close()

    page = visit()
    page.get_by_role("link", name=address.partition("=")[2], exact=True).click()
    page.wait_for_url(lambda url: url.endswith(address))
    caption = page.get_by_text("From MLflow, up to step")
    first = caption.inner_text()
    expect(caption).not_to_have_text(first)
    expect(page.get_by_test_id("stEChartsChart")).to_have_count(4)
    expect(page.get_by_text(re.compile(r"Training: \d+ of 600, about"))).to_be_visible()
    slow.unlink()
    expect(page.get_by_text("Promoted as the first champion")).to_be_visible()
    expect(button(page, "Cancel")).to_have_count(0)
    assert [run["status"] for run in index_entries(home)] == ["succeeded", "cancelled"]
    page.get_by_role("tab", name="Evaluation").click()
    expect(page.get_by_role("heading", name="Confusion matrix")).to_be_visible()
    page.get_by_role("link", name="Model colours/1").click()
    expect(page.get_by_text("The champion is version 1")).to_be_visible()
    page.get_by_role("tab", name="Try it").click()
    page.locator("input[type=file]").set_input_files(folder / "images" / AWKWARD / "0.png")
    expect(page.locator(".sample .score")).to_have_text(AWKWARD)


def test_a_schedule_skips_and_then_retrains(site, visit):
    home, _, folder = site

    def retrained(status):
        return [
            run
            for run in index_entries(home)
            if (run["flow"], run["status"]) == ("retrain", status)
        ]

    page = visit("schedules")
    expect(page.locator(".st-key-schedule-retrain-nightly")).to_contain_text("paused")
    page.get_by_text("Create a schedule").click()
    page.get_by_text("Earlier run").click()
    expect(page.get_by_label("Run", exact=True)).to_be_visible()
    fill(page, "Name", "often")
    fill(page, "Or an interval", "30s")
    button(page, "Create").click()
    wait_for(lambda: retrained("skipped"), 400)
    assert not retrained("succeeded")
    write_images(folder / "images", 3, 5, ["blue"], "new")
    card = page.locator(".st-key-schedule-often")
    wait_for(lambda: any(run["dataset"] == "colours:2" for run in index_entries(home)), 400)
    card.get_by_text("Active", exact=True).click()
    expect(card).to_contain_text("paused")
    (run,) = wait_for(lambda: retrained("succeeded"), 400)
    assert run["model"] == "colours/2"
    assert "shows no improvement" in Run(home, run["run_id"]).read().model.reason


def test_promote_roll_back_compare_and_datasets(site, visit):
    home = site[0]
    page = visit("models?model=colours&version=2")
    confirm(page, "Promote", "Make it the champion")
    expect(page.get_by_text("The champion is version 2")).to_be_visible()
    settle(page)
    confirm(page, "Roll back", "Restore version 1")
    expect(page.get_by_text("The champion is version 1")).to_be_visible()
    assert Registry(home).champion("colours") == 1
    ids = [run["run_id"] for run in index_entries(home) if run["model"]]
    page = visit(f"compare?run={ids[0]}&run={ids[1]}")
    expect(page.locator("table").first.locator("td")).to_have_text(
        ["dataset", "colours:2", "colours:1"]
    )
    page = visit("datasets")
    page.get_by_text("Register a dataset").click()
    fill(page, "Folder, file or URL", "images")
    fill(page, "Name", "again")
    button(page, "Register").click()
    expect(page.get_by_role("cell", name=re.compile("again:.?1"))).to_be_visible()
    expect(page.get_by_text("Samples of each class")).to_be_visible()


def test_a_sweep_from_the_form_to_its_charts(site, visit, monkeypatch):
    monkeypatch.chdir(site[2])
    spec, _ = toy(0.1, 0.2, 0.3, 0.4, 0.5)
    page = visit("sweeps")
    page.get_by_text("File on the server").click()
    fill(page, "Spec file", spec)
    fill(page, "Trials", "4")
    expect(page.get_by_text("--set sweep.trials=4")).to_be_visible()
    button(page, "Launch").click()
    expect(page.get_by_text("The best trial's spec")).to_be_visible(timeout=300_000)
    expect(page.locator("table").first.locator("tbody tr")).to_have_count(4)
    expect(page.get_by_test_id("stEChartsChart")).to_have_count(2)
    wait_for(lambda: index_entries(site[0])[0]["status"] == "succeeded")


def test_a_scaling_study_from_the_form_to_its_curves(site, visit):
    page = visit("scaling")
    page.get_by_text("File on the server").click()
    fill(page, "Spec file", "toy.yaml")
    expect(page.get_by_text("Give two sizes or more")).to_be_visible()
    fill(page, "Ranks, like 1,2,4", "1,2")
    button(page, "Launch").click()
    expect(page.get_by_text("Cheapest")).to_be_visible(timeout=300_000)
    expect(page.get_by_test_id("stEChartsChart")).to_have_count(2)
    wait_for(lambda: index_entries(site[0])[0]["status"] == "succeeded")
