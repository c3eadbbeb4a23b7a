import pytest

from tests.support import browsers
from tests.support.processes import servers_up
from tests.support.shared_servers import shared_servers
from tests.support.site import Site


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as started:
        yield started


@pytest.fixture(scope="module")
def served(browser, new_home, tmp_path_factory):
    home, folder = new_home(), tmp_path_factory.mktemp("showcase")
    with servers_up(home.root, cwd=folder) as urls:
        yield Site(browser, home, folder, urls["web"])


@pytest.fixture
def site(served):
    yield served
    while served.pages:
        served.pages.pop().close()
    assert "Traceback" not in (served.home / "logs/web.log").read_text()


@pytest.fixture
def shared(tmp_path):
    with shared_servers(tmp_path) as variables:
        yield variables
