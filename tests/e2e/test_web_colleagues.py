"""A colleague's runs and models in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support import browsers
from tests.support.browsers import button, fill, open_page, settle
from tests.support.lab_server import lab_server
from tests.support.processes import servers_up
from tests.support.runs import run_stages
from tests.support.specs import small

pytestmark = pytest.mark.release
NAME = "**b** <img src=x> ![x](http://127.0.0.1:1/x)"


def test_a_colleague_browses_compares_and_retires(new_home, colours, tmp_path):
    with lab_server(new_home) as lab, browsers.chromium() as browser:
        settings = small(colours, "compute.processes_per_node=1", "env.THEIRS=1")
        with lab.signed_in("author") as client:
            run = run_stages(client.home, "digits", settings)
            client.runs.get(run.id).annotate(NAME, note=NAME)
            mlflow = lab.mlflow()
            other = mlflow.create_run(mlflow.create_experiment("notebook")).info.run_id
            mlflow.log_metric(other, "accuracy", 0.5)
        lab.grant("colleague", "MANAGE", "colours")
        env = lab.variables("colleague")
        ports = "--prefect-port", 0
        with servers_up(env["TRAINWAY_HOME"], *ports, env=env, own_servers=False) as urls:
            page = open_page(browser, urls["web"])

            def shows(text, picture):
                expect(page.get_by_text(text).first).to_be_visible()
                settle(page)
                expect(page.get_by_test_id("stException")).to_have_count(0)
                expect(page.locator("img[src$=x]")).to_have_count(0)
                page.screenshot(path=tmp_path / f"{picture}.png")

            page.get_by_text("Everyone's").click()
            for run_id in (run.id, other):
                tick = page.get_by_role("checkbox", name=f"Tick {run_id}")
                tick.click()
                expect(tick).to_be_checked()
            shows(NAME, "list")
            page.get_by_role("link", name="Compare the 2 ticked runs").click()
            shows("0.5000", "compare")

            page.goto(f"{urls['web']}/?run={run.id}")
            shows("From MLflow, up to step", "run")
            expect(button(page, "Delete")).to_have_count(0)
            page.get_by_role("link", name="Launch another like it").click()
            shows("replace this placeholder", "launch")
            button(page, "Launch").click()
            shows("Nothing was launched", "refused")

            page.goto(f"{urls['web']}/models")
            button(page, "Retire").click()
            button(page, "Retire the champion").click()
            shows("Type author to go on", "retire")
            fill(page, "To go on, type their name", "author")
            button(page, "Retire the champion").click()
            shows("There is no champion.", "retired")
            button(page, "Delete").click()
            shows("belongs to author", "delete")
            expect(button(page, "Delete for good")).to_have_count(0)
            fill(page, "To go on, type their name", "author")
            button(page, "Delete for good").click()
            shows("It has no versions.", "deleted")
        with lab.signed_in("author") as client:
            told = " ".join(client.runs.get(run.id).record.warnings)
            assert "colleague retired its model" in told and "colleague deleted its model" in told
