"""With default settings, another account gets nothing, and the owner sets nothing up."""

import json
import os
from contextlib import suppress

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support import browsers
from tests.support.accounts import listening, status_for_stranger, stranger_can_listen
from tests.support.paths import BIN
from tests.support.processes import cli, finish, processes_of, servers_up, start_cli, wait_for
from tests.support.specs import project
from trainway.core.home import running_servers
from trainway.servers.service import answers

pytestmark = pytest.mark.system

JOINS = """
import os, pathlib, time, torch.distributed as dist
dist.init_process_group("gloo")
flags = pathlib.Path(os.environ["FLAGS"])
(flags / f"joined-{dist.get_rank()}").touch()
while not (flags / "go").exists():
    time.sleep(0.1)
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def watched_run(new_home, tmp_path_factory):
    """A run of two ranks without `trainway up`, and what each of its ports told a stranger."""
    home, folder = new_home(), tmp_path_factory.mktemp("project")
    spec = project(folder / "code", JOINS, compute={"processes_per_node": 2})
    process = start_cli("train", spec, "--json", home=home.root, env={"FLAGS": str(folder)})
    try:
        wait_for(lambda: len(list(folder.glob("joined-*"))) == 2 or process.poll() is not None)
        ports = listening(processes_of(home.root))
        (api,) = listening(processes_of(home.root, "prefect_main"))
        url = f"http://127.0.0.1:{api.port}/api/hello"
        statuses = status_for_stranger(url), httpx.get(url).status_code
    finally:
        (folder / "go").touch()
    return home, spec, finish(process), ports, statuses


def test_a_run_listens_on_loopback_alone_and_its_server_wants_the_secret(watched_run):
    home, _, record, ports, statuses = watched_run
    assert (record["status"], statuses) == ("succeeded", (401, 401))
    assert len(ports) > 2 and {one.ip for one in ports} == {"127.0.0.1"}
    files = [path for path in home.root.rglob("*") if path.is_file()]
    assert [f.name for f in files if home.secret().encode() in f.read_bytes()] == ["secret"]


def test_up_admits_its_owner_and_the_holder_of_its_link_and_no_one_else(watched_run):
    home, spec, record, *_ = watched_run
    with servers_up(home.root) as urls:
        pages = urls["web"], urls["mlflow"], f"{urls['prefect']}/hello"
        own = processes_of(home.root)
        assert {f"http://{one.ip}:{one.port}" for one in listening(own)} == {
            url.removesuffix("/api/hello") for url in pages
        }
        assert not processes_of(home.root, home.secret())
        # Through a proxy, as on a system that cannot tell accounts, the link sets a cookie.
        signed_in = httpx.get(urls["sign_in"], headers={"X-Forwarded-For": "127.0.0.1"})
        cookie = "Cookie: " + signed_in.headers["set-cookie"].partition(";")[0]
        assert (signed_in.status_code, signed_in.headers["location"]) == (303, "/")
        for url in pages:
            assert httpx.get(url).status_code == 200
            asked = [], ["X-Forwarded-For: 127.0.0.1"], ["Authorization: Bearer guess"], [cookie]
            assert [status_for_stranger(url, *one) for one in asked] == [401, 401, 401, 200]
        assert [_events_open(urls["prefect"], one) for one in ("guess", home.secret())] == [
            False,
            True,
        ]

        env = {"PREFECT_API_URL": urls["prefect"], "PREFECT_HOME": str(spec.parent / "prefect")}
        listed = start_cli(
            "deployment", "ls", program=BIN / "prefect", env=env | {"COLUMNS": "200"}
        )
        assert "train-imagenette" in listed.communicate()[0]

        _follow_links(urls, record["run_id"])
        cli("schedule", "add", "nightly", spec, "--cron", "0 3 1 1 *", home=home.root)
        cli("schedule", "pause", "nightly", home=home.root)
        before = cli("schedule", "list", home=home.root)

    for file in (home / "prefect").glob("prefect.db*"):
        file.write_bytes(os.urandom(5000))
    with servers_up(home.root, env={"TRAINWAY_PASSWORD": "correct horse battery"}) as urls:
        assert cli("schedule", "list", home=home.root) == before
        assert httpx.get(urls["web"]).status_code == 401
        _follow_links(urls, cli("train", project(spec.parent, ""), home=home.root)["run_id"])


def _follow_links(urls, run_id):
    """From a fresh browser, which has only the link that `up` has printed."""
    with browsers.chromium() as browser:
        page = browsers.open_page(browser, f"{urls['sign_in']}&run={run_id}")
        assert "token" not in page.url
        names = "Prefect", "MLflow"
        links = [page.get_by_role("link", name=name).first.get_attribute("href") for name in names]
        for link in links:
            page.goto(link)
            expect(page.get_by_text(run_id).first).to_be_visible()


def _events_open(api, password):
    url, proxied = f"ws{api.removeprefix('http')}/events/in", {"X-Forwarded-For": "127.0.0.1"}
    with connect(url, subprotocols=["prefect"], additional_headers=proxied, proxy=None) as events:
        events.send(json.dumps({"type": "auth", "token": f"trainway:{password}"}))
        try:
            return json.loads(events.recv())["type"] == "auth_success"
        except ConnectionClosed:
            return False


def test_a_run_keeps_the_ports_of_a_stopped_up_for_the_next_one(home, tmp_path):
    spec = project(tmp_path / "code", JOINS, compute={"processes_per_node": 2})
    with servers_up(home.root) as urls:
        env = {"FLAGS": str(tmp_path), "MLFLOW_TRACKING_URI": urls["mlflow"]}
        run = start_cli("train", spec, "--json", home=home.root, env=env)
        wait_for(lambda: list(tmp_path.glob("joined-*")) or run.poll() is not None)
    try:
        prefect, mlflow, web = (httpx.URL(urls[one]).port for one in ("prefect", "mlflow", "web"))
        assert list(map(stranger_can_listen, (prefect, mlflow, web))) == [False, False, True]
        wait_for(lambda: answers(f"{urls['prefect']}/health"))
        (in_its_place,) = processes_of(home.root, "prefect_main")
        assert status_for_stranger(f"{urls['prefect']}/hello") == 401
        with servers_up(home.root, "--prefect-port", prefect, "--mlflow-port", mlflow):
            (server,) = processes_of(home.root, "prefect_main")
            assert server != in_its_place
            (tmp_path / "go").touch()
            assert finish(run)["status"] == "succeeded"
    finally:
        (tmp_path / "go").touch()


@pytest.mark.parametrize("survivor", ["worker", pytest.param("flow", marks=pytest.mark.release)])
def test_whoever_outlives_a_killed_up_with_its_secret_keeps_prefects_port(home, survivor, tmp_path):
    spec = project(tmp_path / "code", JOINS, compute={"processes_per_node": 2})
    ports = "--prefect-port", 0, "--mlflow-port", 0, "--web-port", 0
    up = start_cli("up", *ports, env={"FLAGS": str(tmp_path), "TRAINWAY_PASSWORD": "x" * 12})
    try:
        wait_for(lambda: running_servers(home))
        api = running_servers(home)["prefect"]
        (worker,) = processes_of(home.root, "worker start")
        (web,) = processes_of(home.root, "app.web")
        assert home.secret() not in str(web.environ())
        if survivor == "flow":
            cli("run", "train", "--spec", spec, "--detach")
            wait_for(lambda: list(tmp_path.glob("joined-*")))
            psutil.Process(up.pid).suspend()  # or it would end the flow with its worker
            worker.kill()
        else:
            wait_for(lambda: "started" in (home / "logs/worker.log").read_text())
            worker.suspend()  # It would be gone in a second or two.
        up.kill()
        wait_for(lambda: not answers(f"{api}/health"))
        assert not stranger_can_listen(httpx.URL(api).port)
    finally:
        up.kill()
        up.communicate()
        for process in processes_of(home.root):
            with suppress(psutil.NoSuchProcess):
                process.kill()
