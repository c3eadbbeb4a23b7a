"""A served home with the showcase's runs, for tests in Chromium."""

import csv
import io
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.support import showcase
from tests.support.browsers import button, open_page, settle
from trainway.client.api import Client


class Site:
    def __init__(self, browser, home, folder, url):
        self.browser, self.home, self.folder, self.url = browser, home, folder, url
        self.client, self.runs, self.pages = Client(home.root, quiet=True), {}, []

    def run(self, name):
        """The id of that run of the showcase, which is trained when a test first needs it."""
        if name not in self.runs:
            self.runs |= showcase.fill(self.home, self.folder, [name])
        return self.runs[name].id

    def visit(self, path="", **options):
        self.pages.append(open_page(self.browser, f"{self.url}/{path}", **options))
        return self.pages[-1]

    def model(self, name, tab):
        self.run(name)
        return self.visit(f"models?model={name}&version=1&tab={tab}")


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return Path(download.value.path()).read_bytes()


def rows_in(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def query(page):
    return parse_qs(urlsplit(page.url).query)


def confirm(page, opener, action):
    """Click a button, and then the one in its dialog."""
    button(page, opener).click()
    button(page.get_by_role("dialog"), action).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def upload(page, name, content):
    content = content if isinstance(content, bytes) else content.encode()
    page.locator("input[type=file]").set_input_files(
        {"name": name, "mimeType": "text/plain", "buffer": content}
    )
    expect(page.get_by_test_id("stFileUploader")).to_contain_text(name)
    expect(page.get_by_test_id("stFileUploader").get_by_role("progressbar")).to_have_count(0)
    settle(page)


def open_expander(page, title):
    page.locator("details", has_text=title).evaluate(
        "details => details.open || details.querySelector('summary').click()"
    )
