"""A real sshd sees a refused login once, since sites ban whoever repeats one."""

import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import clusters
from tests.support.errors import raises
from tests.support.processes import cli, finish, start_cli, wait_for
from tests.support.runs import driven_beside
from tests.support.specs import project
from trainway.pipeline.start import open_run
from trainway.runs.logs import Logs
from trainway.runs.run_index import all_runs
from trainway.targets.remote.ssh import SshConnection

pytestmark = pytest.mark.system
REFUSED = "ssh.login_refused"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("trainway.targets.remote.connection.PATIENCE_SECONDS", 10)


@pytest.fixture
def connect(home):
    """Makes connections, each of which stands for a process of its own."""
    made = []

    def make(ssh):
        made.append(SshConnection(ssh))
        made[-1].home = home
        return made[-1]

    yield make
    for connection in made:
        connection.close()


def keygen(*words):
    subprocess.run(["ssh-keygen", "-q", *words], check=True)


def new_key(path):
    keygen("-t", "ed25519", "-N", "", "-f", path)
    return path.with_suffix(".pub").read_text()


def revoke_key(folder):
    (folder / "user.pub").rename(folder / "revoked")


def restore_key(folder):
    (folder / "revoked").rename(folder / "user.pub")


def configure(folder, lines):
    (folder / "config").write_text(f"{lines}\n{(folder / 'config').read_text()}")


def revoke_key_quietly(folder):
    revoke_key(folder)
    configure(folder, "LogLevel QUIET")


def offer_too_many_keys(folder):
    for number in range(7):
        new_key(folder / f"other{number}")
        configure(folder, f"IdentityFile {folder}/other{number}")


def change_host_key(folder):
    host = (folder / "known").read_text().split()[0]
    (folder / "known").write_text(f"{host} {new_key(folder / 'other')}")


def expire_certificate(folder):
    authority = new_key(folder / "authority")
    keygen("-s", folder / "authority", "-I", "a", "-n", "root", "-V", "-2h:-1h", folder / "user")
    (folder / "user.pub").write_text(f"cert-authority {authority}")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (revoke_key, "Permission denied"),
        (revoke_key_quietly, "Permission denied"),
        (offer_too_many_keys, "Too many authentication failures"),
        (change_host_key, "Host key verification failed"),
        (expire_certificate, "Permission denied"),
    ],
)
def test_a_refused_login_is_tried_once(tmp_path, connect, fault, said):
    with clusters.sshd(tmp_path, {"A": "b"}) as (ssh, daemon):
        connection = connect(ssh)
        assert connection.call("exists", "/")
        fault(tmp_path)
        clusters.drop_sessions(daemon)
        for _ in range(3):
            with raises(REFUSED, said, "trainway resume") as caught:
                connection.call("exists", "/")
        assert "debug1" not in str(caught.value)
        assert clusters.failed_logins(tmp_path) == 1


@pytest.mark.parametrize("answer", ["sleep 4; echo late", "exit 1"])
def test_a_second_factor_that_nobody_gives_is_asked_for_once(
    tmp_path, connect, monkeypatch, answer
):
    (prompt := tmp_path / "prompt").write_text(f"#!/bin/sh\necho >>{tmp_path}/asked\n{answer}\n")
    prompt.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(prompt))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    settings = (
        "PasswordAuthentication yes\nAuthenticationMethods publickey,password\nLoginGraceTime 2"
    )
    with clusters.sshd(tmp_path, {"A": "b"}, settings) as (ssh, _):
        configure(tmp_path, "BatchMode no")
        (connection := connect(ssh)).has_worked = True
        with raises(REFUSED):
            connection.call("exists", "/")
        assert (clusters.failed_logins(tmp_path), (tmp_path / "asked").read_text()) == (1, "\n")


def test_processes_share_one_refusal_until_a_new_one_logs_in(tmp_path, connect):
    with clusters.sshd(tmp_path, {"A": "b"}) as (ssh, daemon), ThreadPoolExecutor(3) as threads:
        running = [connect(ssh) for _ in range(3)]
        assert all(one.call("exists", "/") for one in running)
        revoke_key(tmp_path)
        clusters.drop_sessions(daemon)
        calls = [threads.submit(one.call, "exists", "/") for one in running]
        assert [call.exception().code for call in calls] == [REFUSED] * 3
        assert clusters.failed_logins(tmp_path) == 1
        restore_key(tmp_path)
        assert all(one.call("exists", "/") for one in [connect(ssh), *running])


def test_an_outage_is_waited_out(tmp_path, connect):
    """The server first hangs up before its greeting, as a busy one does, and then is not there."""
    with clusters.sshd(tmp_path, {"A": "b"}) as (ssh, daemon):
        connection = connect(ssh)
        assert connection.call("exists", "/")
        usual, busy = (tmp_path / "config").read_text(), socket.create_server(("127.0.0.1", 0))
        (tmp_path / "config").write_text(
            re.sub(r"Port \d+", f"Port {busy.getsockname()[1]}", usual)
        )

        def hang_up():
            with busy:
                busy.accept()[0].close()
            wait_for(lambda: "Connection refused" in connection.log, 20)
            (tmp_path / "config").write_text(usual)

        (outage := threading.Thread(target=hang_up, daemon=True)).start()
        clusters.drop_sessions(daemon)
        assert connection.call("exists", "/")
        outage.join()


def test_a_shared_connection_needs_no_further_login(tmp_path, connect):
    with clusters.sshd(tmp_path, {"A": "b"}) as (ssh, _):
        configure(tmp_path, "ControlMaster auto\nControlPath master\nControlPersist 60")
        first = connect(ssh)
        assert first.call("exists", "/")
        try:
            first.close()
            revoke_key(tmp_path)
            assert connect(ssh).call("exists", "/")
        finally:
            subprocess.run(["ssh", "-O", "exit", *ssh], check=True)


@pytest.fixture
def site(slurm, on_slurm, tmp_path):
    """A script that runs until the file `go` exists, its profile, and the login node's sshd."""
    source = f"import os, time\nopen('{tmp_path}/began', 'a').write('.')\n"
    source += f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.1)"
    spec = project(
        tmp_path / "project", source, compute={"processes_per_node": 1, "launcher": "none"}
    )
    with clusters.sshd(tmp_path, slurm) as (ssh, daemon):
        yield (
            str(spec),
            clusters.profile(kind="slurm", storage=tmp_path / "storage", ssh=ssh),
            daemon,
        )
        (tmp_path / "go").touch()


def test_a_run_whose_login_is_refused_leaves_its_job_to_be_joined(home, site, tmp_path):
    spec, profile, daemon = site
    flow = start_cli("train", spec, "--target", profile, "--json")
    try:
        wait_for((tmp_path / "began").exists)
        (run,) = all_runs(home)
        assert list(Logs(run).new_lines())  # as the web app does
        revoke_key(tmp_path)
        clusters.drop_sessions(daemon)
        assert finish(flow, 1, 90)["error"]["code"] == REFUSED
    finally:
        flow.kill()
    with raises(REFUSED):
        list(Logs(run).new_lines())
    assert clusters.failed_logins(tmp_path) == 1 and clusters.queued()
    restore_key(tmp_path)
    (tmp_path / "go").touch()
    assert cli("resume", run.id)["status"] == "succeeded"
    assert (tmp_path / "began").read_text() == "." and list(Logs(run).new_lines())


@pytest.mark.release
def test_a_cancellation_whose_login_is_refused_ends_the_run_and_can_be_repeated(
    home, site, tmp_path
):
    spec, profile, daemon = site
    ending = driven_beside(run := open_run(home, spec, profile, []))
    wait_for((tmp_path / "began").exists)
    with run.target.storage.site.connection.lock:
        revoke_key(tmp_path)
        clusters.drop_sessions(daemon)
        run.cancellation.request()
    assert (ending.exception(60).code, run.read().status) == (REFUSED, "failed")
    assert clusters.failed_logins(tmp_path) == 1
    restore_key(tmp_path)
    cli("cancel", run.id)
    assert not clusters.queued()
