"""The Prefect server that a home's commands share."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest

from tests.support.accounts import stranger_can_listen
from tests.support.errors import raises
from tests.support.processes import cli, finish, processes_of, start_cli, wait_for
from tests.support.specs import project
from trainway import Client
from trainway.core.files import write_json
from trainway.core.home import SERVERS_FILE, SERVERS_LOCK, STARTED_FILE, running_servers
from trainway.runs.run_index import all_runs
from trainway.servers import prefect_api, private_prefect, up_ports
from trainway.servers.addresses import HOST, free_port
from trainway.servers.service import answers


def servers_of(home):
    return processes_of(home.root, "prefect_main")


def url_of(home):
    with prefect_api.find_or_start_server(home) as (url, ends_with_block):
        assert not ends_with_block
        return url


def waiting_for(file):
    script = f"import os, time\nwhile not os.path.exists({str(file)!r}): time.sleep(0.1)"
    return project(file.parent / "code", script)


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


@pytest.mark.parametrize("idle_seconds", ["600", "0"])
def test_a_server_that_dies_under_its_commands_is_started_again(
    lasting, idle_seconds, tmp_path, monkeypatch
):
    monkeypatch.setenv(private_prefect.IDLE_VARIABLE, idle_seconds)
    spec = waiting_for(go := tmp_path / "go")
    commands = [start_cli("train", spec, "--json") for _ in range(2 if int(idle_seconds) else 1)]
    wait_for(lambda: sum(bool(run.read().prefect) for run in all_runs(lasting)) == len(commands))
    (killed,) = servers_of(lasting)
    killed.kill()
    go.touch()
    runs = [finish(command) for command in commands]
    assert [run["status"] for run in runs] == ["succeeded"] * len(commands)
    auth = "trainway", lasting.secret()
    assert len(servers_of(lasting)) == len(commands) - 1
    with prefect_api.find_or_start_server(lasting) as (url, _):
        known = httpx.post(f"{url}/flow_runs/filter", auth=auth).json()
    assert [one["state_type"] for one in known] == ["COMPLETED"] * len(commands)


@pytest.mark.parametrize("case", ["its own", "started to stay", "joined"])
def test_no_other_account_gets_the_port_while_the_server_starts_or_is_dead(
    lasting, case, monkeypatch
):
    if case == "joined":
        url_of(lasting)
    if case == "its own":
        monkeypatch.setenv(private_prefect.IDLE_VARIABLE, "0")
    monkeypatch.setattr(prefect_api, "REVIVE_SECONDS", 600)
    starting = []

    def meanwhile():
        (server,) = servers_of(lasting)
        starting.append(stranger_can_listen(server.cmdline()[-2]))

    with prefect_api.find_or_start_server(lasting, meanwhile) as (url, _):
        assert starting == [False] * (case != "joined")
        (server,) = servers_of(lasting)
        server.kill()
        wait_for(lambda: not answers(f"{url}/health"))
        assert not stranger_can_listen(httpx.URL(url).port)
    assert stranger_can_listen(httpx.URL(url).port)


@pytest.mark.release
def test_runs_end_well_and_prefect_knows_although_up_stops_for_good(lasting, tmp_path):
    spec = waiting_for(go := tmp_path / "go")
    up = start_cli("up", "--prefect-port", 0, "--mlflow-port", 0, "--web-port", 0)
    try:
        wait_for(lambda: running_servers(lasting))
        commands = [start_cli("train", spec, "--json") for _ in range(2)]
        wait_for(lambda: sum(bool(run.read().prefect) for run in all_runs(lasting)) == 2)
    finally:
        up.terminate()
        said = up.communicate(timeout=90)[1]
        go.touch()
    assert "Stopped." in said and "trainway resume" not in said
    assert [finish(command)["status"] for command in commands] == ["succeeded"] * 2
    wait_for(lambda: not servers_of(lasting), 60)
    auth = "trainway", lasting.secret()
    known = httpx.post(f"{url_of(lasting)}/flow_runs/filter", auth=auth).json()
    assert [one["state_type"] for one in known] == ["COMPLETED"] * 2


def test_a_command_serves_in_the_place_of_up_until_that_is_back(lasting, capfd, monkeypatch):
    def taking(port):
        return up_ports.take(lasting, HOST, {"mlflow": 0, "prefect": port, "web": 0})

    with ExitStack() as command:
        with taking(port := free_port()), lasting.lock(SERVERS_LOCK):
            write_json(lasting / SERVERS_FILE, {"prefect": (url := f"http://{HOST}:{port}/api")})
            write_json(lasting / STARTED_FILE, ["prefect"])
            assert command.enter_context(prefect_api.find_or_start_server(lasting)) == (url, False)
        wait_for(lambda: servers_of(lasting))
        with taking(port):  # while it is starting
            wait_for(lambda: not servers_of(lasting), 60)
        wait_for(lambda: answers(f"{url}/health"))
        with taking(port):
            assert not answers(f"{url}/health")
        wait_for(lambda: answers(f"{url}/health"))
        assert prefect_api.is_home_server(url, lasting)
        assert not prefect_api.is_private_server(f"http://team.test:{port}/api", lasting)

        monkeypatch.setenv("PREFECT_API_URL", url)  # as `up` has advised
        with raises("server.prefect_not_running", "trainway up"):
            Client(lasting.root).deployments.run("train-digits")
        with prefect_api.find_or_start_server(lasting):
            command.close()
            seconds = private_prefect.SETTLE_SECONDS + 3 * private_prefect.POLL_SECONDS
            gone, alive = psutil.wait_procs(servers_of(lasting), seconds)
            assert alive and not gone
    wait_for(lambda: not servers_of(lasting), 60)
    assert "Warning" not in capfd.readouterr().err


@pytest.mark.release
def test_a_run_succeeds_although_a_teams_server_never_comes_back(home, new_home, tmp_path):
    with prefect_api.run_server(theirs := new_home(), port := free_port(), False, lambda: None):
        env = {
            "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
            "PREFECT_API_AUTH_STRING": prefect_api.auth_string(theirs),
            "PREFECT_CLIENT_MAX_RETRIES": "0",
        }
        command = start_cli("train", waiting_for(go := tmp_path / "go"), "--json", env=env)
        wait_for(lambda: any(run.read().jobs for run in all_runs(home)))
    go.touch()
    assert finish(command)["status"] == "succeeded"
    assert "Prefect did not answer" in all_runs(home)[0].log.path.read_text()


def test_it_ends_when_it_is_turned_off_and_writes_nothing_into_a_vanishing_home(
    lasting, monkeypatch
):
    url_of(lasting)
    (lasting / "secret").unlink()
    wait_for(lambda: not servers_of(lasting), 60)
    assert not (lasting / "secret").exists()
    url_of(lasting)
    monkeypatch.setenv(private_prefect.IDLE_VARIABLE, "0")
    with prefect_api.find_or_start_server(lasting):
        wait_for(lambda: len(servers_of(lasting)) == 1, 60)


@pytest.mark.parametrize("given", ["-1", "nan", "soon"])
def test_a_wrong_idle_time_is_refused(home, monkeypatch, given):
    monkeypatch.setenv(private_prefect.IDLE_VARIABLE, given)
    with raises("server.bad_idle_time", given):
        url_of(home)
