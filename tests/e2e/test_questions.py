"""Questions about the data as a person meets them: in a terminal, without one, and in a browser."""

import os
import pty
import re
import select

import pytest
from playwright.sync_api import expect

from tests.support import browsers
from tests.support.browsers import button, fill, open_page, settle
from tests.support.processes import cli, servers_up, start_cli
from tests.support.sources import write_table
from trainway.client.api import Client
from trainway.pipeline.validation import load_spec

SERIAL = "Tag (a=b). $x's"


def write_regions(path):
    """Draws two questions: about the column `SERIAL`, and about `NA` as a label."""
    labels = ["EU", "NA", "APAC"] * 40
    rows = [
        {"x": n % 3 + n * 37 % 100 / 50, SERIAL: 10**6 + n * 7919, "label": label}
        for n, label in enumerate(labels)
    ]
    return write_table(path, rows)


def read_until(terminal, text):
    shown = ""
    while text not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += os.read(terminal, 4096).decode(errors="replace")
    return shown


def test_init_asks_in_a_terminal_and_its_spec_trains(home, tmp_path):
    write_regions(tmp_path / "regions.csv")
    terminal, other_end = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], other_end)
    with start_cli("init", "regions.csv", home=home.root, **streams) as process:
        try:
            os.close(other_end)
            assert "NA is 40 of the 120 labels" in read_until(terminal, "Which is it?")
            os.write(terminal, b"\n")  # There is no default.
            read_until(terminal, "Which is it?")
            os.write(terminal, b"1\n")
            read_until(terminal, "they identify the rows")
            os.write(terminal, b"2\n")
            read_until(terminal, "trainway train regions.yaml")
            assert process.wait() == 0
        finally:
            process.kill()
            os.close(terminal)
    data = load_spec("regions.yaml").data
    assert (data.missing, data.columns) == ([""], {SERIAL: "number"})
    assert (tmp_path / "regions.yaml").read_text().count("# Your answer") == 2
    run = cli("train", "regions.yaml", "--set", "gate.accept=[baseline]", home=home.root)
    assert run["metrics"]["samples"] == 24
    scored = cli(
        "evaluate", "regions/1", "regions.csv", home=home.root
    )  # The model keeps the answers.
    assert "NA" in scored["metrics"]["per_class"]


def test_without_a_terminal_each_command_names_the_setting(home, tmp_path):
    write_regions(tmp_path / "regions.csv")
    (tmp_path / "s.yaml").write_text("{recipe: tabular, data: {source: regions.csv, label: label}}")
    register = ("data", "register", "regions.csv", "--name", "r", "--label", "label")
    for command in (("init", "regions.csv"), register, ("train", "s.yaml")):
        answer = cli(*command, home=home.root, status=2)
        error = answer["error"]
        assert (error["setting"], [*error["choices"]]) == ("data.missing", ['[""]', '["", "NA"]'])
        assert """--set 'data.missing=[""]' if it is a class""" in error["advice"]
        assert not answer.get("attempts") and not (tmp_path / "regions.yaml").exists()
    answers = ("--set", 'data.missing=[""]', "--set", f"data.columns.{SERIAL}=ignore")
    assert cli(*register, *answers, home=home.root)["classes"] == ["APAC", "EU", "NA"]
    cli("init", "regions.csv", *answers, home=home.root)
    assert load_spec("regions.yaml").data.columns == {SERIAL: "ignore"}


def choose(page, meaning, action="Answer"):
    expect(page.get_by_text(meaning)).to_be_visible()
    settle(page)
    page.get_by_text(meaning).click()
    button(page, action).click()


@pytest.mark.release
def test_the_web_app_asks_in_each_place(home, tmp_path):
    write_regions(tmp_path / "regions.csv")
    settings = "{source: regions.csv, label: label, missing: ['']}"
    (tmp_path / "s.yaml").write_text(f"{{recipe: tabular, data: {settings}}}")
    with browsers.chromium() as browser, servers_up(home.root, cwd=tmp_path) as urls:
        page = open_page(browser, f"{urls['web']}/datasets")
        fill(page, "Folder, file or URL", "regions.csv")
        fill(page, "Name", "regions")
        fill(page, "Label column", "label")
        button(page, "Register").click()
        expect(page.get_by_text("NA is 40 of the 120 labels")).to_be_visible()
        choose(page, "If it is a class")
        choose(page, "If they identify the rows")
        page.wait_for_url(re.compile("regions%3A1"))
        assert Client().data.get("regions").classes == ["APAC", "EU", "NA"]

        page.goto(f"{urls['web']}/launch?start=My+data")
        fill(page, "Folder or file on the server", "regions.csv")
        button(page, "Look at the data").click()
        choose(page, "If it is a class")
        choose(page, "If they identify the rows")
        expect(page.get_by_text('missing: [""]')).to_be_visible()
        settle(page)
        button(page, "Launch").click()
        page.get_by_role("link", name="Model regions/1").wait_for()

        page.goto(f"{urls['web']}/launch?start=File+on+the+server&file=s.yaml")
        button(page, "Launch").click()
        choose(page, "If they identify the rows", "Launch again")
        page.get_by_role("link", name="Model s/1").wait_for()
    assert "Traceback" not in (home / "logs/web.log").read_text()
