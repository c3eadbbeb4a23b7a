"""Debian's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = int(
    os.environ.get("BROWSER_PATIENCE", 300_000)
)  # milliseconds; other tests share the cores


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=PATIENCE)
    # No name resolves, so neither the browser nor a page reaches beyond this machine.
    options = [
        "--no-sandbox",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
        "--no-proxy-server",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=options)


def open_page(browser, url, **options):
    page = browser.new_page(
        viewport={"width": 1360, "height": 1000}, reduced_motion="reduce", **options
    )
    page.set_default_timeout(PATIENCE)
    page.goto(url)
    return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def settle(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    expect(page.locator("[data-stale=true]")).to_have_count(0)


def fill(page, label, value):
    settle(page)
    field = page.get_by_label(label, exact=True)
    field.fill(str(value))
    field.blur()
