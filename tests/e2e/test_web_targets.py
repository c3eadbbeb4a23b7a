"""In Chromium: a run on a real Slurm, one that waits for this machine, and a team's servers."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import clusters
from tests.support.browsers import button, fill, open_page, settle
from tests.support.processes import servers_up, wait_for
from tests.support.site import confirm, link, open_expander, query
from tests.support.specs import SLOWED, project
from trainway.client.api import Client

pytestmark = pytest.mark.release
SPEC = """
name: colours
data: {source: %s}
model: {name: "slowed:Net"}
train: {epochs: 100, batch_size: 12, image_size: 8, lr: 1e-2, checkpoint_steps: 5}
compute: {processes_per_node: 1}
env: {SLOW_WHILE: %s}
"""


@pytest.fixture
def spec(tmp_path, colours):
    (tmp_path / "slowed.py").write_text(SLOWED)
    (tmp_path / "spec.yaml").write_text(SPEC % (colours, tmp_path / "slow"))
    return "launch?start=File+on+the+server&file=spec.yaml"


def choose(page, label, option):
    settle(page)
    page.get_by_role("combobox", name=re.compile(label)).click()
    page.get_by_role("option", name=option, exact=True).click()


@pytest.mark.system
def test_a_run_on_slurm_is_launched_followed_cancelled_and_resumed(
    browser, on_slurm, home, spec, tmp_path
):
    (slow := tmp_path / "slow").touch()
    (home / "targets").mkdir(exist_ok=True)
    clusters.profile(home / "targets/site.yaml", kind="slurm", storage=tmp_path / "storage")
    with servers_up(home.root, cwd=tmp_path) as urls:
        page = open_page(browser, f"{urls['web']}/{spec}")
        choose(page, "Target", "site")
        fill(page, "Nodes", 2)
        expect(page.get_by_text("#SBATCH --nodes=2")).to_be_visible()
        button(page, "Launch").click()
        expect(page.get_by_text(re.compile(r"Training: [1-9]\d+ of 300"))).to_be_visible()
        expect(page.get_by_text("From MLflow, up to step")).to_be_visible()
        run = Client(home.root).runs.get(query(page)["run"][0])
        job_id = run.record.jobs["train"].id
        assert job_id in clusters.queued()
        targets = open_page(browser, f"{urls['web']}/targets")
        expect(targets.locator(".st-key-target-site tbody tr")).to_contain_text([job_id])
        targets.close()

        confirm(page, "Cancel", "Cancel the run")
        expect(page.locator(".badge").first).to_have_text("cancelled")
        wait_for(lambda: not clusters.queued())
        before = run.record.stages["training"].seconds
        slow.unlink()
        button(page, "Resume").click()
        expect(page.get_by_text("Promoted as the first champion")).to_be_visible()
        page.get_by_role("tab", name="Attempts").click()
        expect(page.locator("tbody tr")).to_contain_text(["cancelled", "succeeded"])
        page.get_by_role("tab", name="Logs").click()
        expect(page.locator("pre")).to_contain_text("Registered colours/1")
    record = run.record
    assert (record.step, record.compute.nodes) == (300, 2)
    assert record.attempts[1].resumed_from_step >= 5
    assert record.stages["training"].seconds > before


def test_a_run_that_waits_for_the_machine_is_on_the_first_page_and_in_the_queue(
    browser, home, tmp_path
):
    client = Client(home.root, quiet=True)
    compute = {"memory": f"{client.targets.queue()[0].megabytes * 2 // 3}M"}
    spec = project(tmp_path / "code", "import time; time.sleep(600)", compute=compute)
    runs = []
    try:
        with servers_up(home.root) as urls:
            for name in ("holder", "waiter"):
                runs.append(client.train(spec, {"name": name}, wait=False))
                wait_for(lambda: len(client.targets.queue()[0].jobs) == len(runs))
            page = open_page(browser, urls["web"])
            expect(page.locator(".stuck")).to_contain_text([re.compile("waitingwaiter.*Queued")])
            page.goto(f"{urls['web']}/targets")
            queue = page.locator("table").first.locator("tbody tr")
            expect(queue).to_contain_text(
                [re.compile("running.*holder"), re.compile("waiting.*waiter")]
            )
            link(page, "waiter").click()
            confirm(page, "Cancel", "Cancel the run")
    finally:
        for run in runs:
            run.cancel()


def test_colleagues_launch_schedule_and_approve_through_a_teams_servers(
    browser, shared, new_home, spec, tmp_path
):
    first, second = (
        servers_up(
            new_home().root, env=shared | {"TRAINWAY_POOL": name}, own_servers=False, cwd=tmp_path
        )
        for name in ("first", "second")
    )
    with first as urls:
        page = open_page(browser, f"{urls['web']}/{spec}")
        fill(page, "Epochs", 5)
        fill(page, "More settings", "gate.approval=true")
        button(page, "Launch").click()
        expect(page.get_by_text("Waiting for approval")).to_be_visible()
        (run_id,) = query(page)["run"]
        for name, server in (("Prefect", "PREFECT_API_URL"), ("MLflow", "MLFLOW_TRACKING_URI")):
            address = link(page, f"{name} ↗").get_attribute("href")
            assert address.startswith(shared[server].removesuffix("/api"))
        page.goto(f"{urls['web']}/schedules")
        open_expander(page, "Create a schedule")
        fill(page, "Name", "weekly")
        fill(page, "Or an interval", "7d")
        button(page, "Create").dblclick()
        expect(page.locator(".st-key-schedule-weekly")).to_contain_text("active")
        settle(page)
        expect(page.get_by_text("is taken")).to_have_count(0)
        button(page.locator(".st-key-schedule-retrain-nightly"), "Remove").click()
        button(page, "Remove for good").click()
        expect(page.locator(".st-key-schedule-retrain-nightly")).to_have_count(0)
    with second as urls:
        page = open_page(browser, f"{urls['web']}/?everyone=True")
        expect(link(page, run_id)).to_be_visible()
        confirm(page, "Approve", "Make it the champion")
        link(page, run_id).click()
        expect(page.get_by_text("Approved: its accuracy")).to_be_visible()
        expect(page.get_by_text("From MLflow, up to step 15")).to_be_visible()
        page.goto(f"{urls['web']}/schedules")
        expect(page.locator("[class*=st-key-schedule-]")).to_contain_text(["retrain-nightly"])
