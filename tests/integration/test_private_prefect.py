"""The Prefect server that a home's commands share."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.errors import raises
from tests.support.processes import cli, processes_of, wait_for
from tests.support.specs import project
from trainway.servers import prefect_api, private_prefect


def servers_of(home):
    return [one for one in processes_of(home.root) if "prefect_main" in " ".join(one.cmdline())]


def url_of(home):
    with prefect_api.find_or_start_server(home) as (url, ends_with_block):
        assert not ends_with_block
        return url


@pytest.fixture
def lasting(home, monkeypatch):
    monkeypatch.setenv(private_prefect.IDLE_VARIABLE, "600")
    yield home
    private_prefect.dismiss(home)
    wait_for(lambda: not servers_of(home))


def test_commands_share_one_server_that_only_the_home_may_use(lasting, tmp_path):
    spec = project(tmp_path / "code", "")
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: cli("train", spec), range(3)))
    (server,) = servers_of(lasting)
    url, auth = url_of(lasting), ("trainway", lasting.secret())
    assert servers_of(lasting) == [server]
    assert httpx.post(f"{url}/flow_runs/filter").status_code == 401

    def states(kind):
        return [one["state_type"] for one in httpx.post(f"{url}/{kind}/filter", auth=auth).json()]

    assert states("flow_runs") == ["COMPLETED"] * len(runs)
    wait_for(lambda: states("task_runs") == ["COMPLETED"] * 6 * len(runs))

    server.kill()  # Whoever takes its port must not be taken for it.
    psutil.wait_procs([server], 5)
    with socket.create_server(("127.0.0.1", httpx.URL(url).port)) as stranger:
        assert url_of(lasting) != url
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()


def test_it_stays_while_it_is_used_and_ends_when_idle(lasting, monkeypatch):
    monkeypatch.setenv(private_prefect.IDLE_VARIABLE, "0.5")
    with prefect_api.find_or_start_server(lasting):
        gone, _ = psutil.wait_procs(servers_of(lasting), 3 * private_prefect.POLL_SECONDS)
        assert not gone and servers_of(lasting)
    wait_for(lambda: not servers_of(lasting))


def test_it_outlives_neither_an_upgrade_nor_its_database(lasting, tmp_path, monkeypatch):
    (about := tmp_path / "site/prefect-9.dist-info/METADATA").parent.mkdir(parents=True)
    about.write_text("Name: prefect\nVersion: 3.9.0\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    url_of(lasting)
    about.write_text("Name: prefect\nVersion: 3.9.1\n")
    wait_for(lambda: not servers_of(lasting), 60)
    before = url_of(lasting)
    for file in (lasting / "prefect").glob("prefect.db*"):
        file.unlink()
    assert url_of(lasting) != before
    wait_for(lambda: len(servers_of(lasting)) == 1, 60)


@pytest.mark.parametrize("given", ["-1", "nan", "soon"])
def test_a_wrong_idle_time_is_refused(home, monkeypatch, given):
    monkeypatch.setenv(private_prefect.IDLE_VARIABLE, given)
    with raises("server.bad_idle_time", given):
        url_of(home)
