import socket

import pytest

from trainway.core.home import Home
from trainway.servers.accounts import can_tell_accounts, is_own_account
from trainway.servers.connections import IS_OWNERS
from trainway.servers.guard import Guard
from trainway.targets.remote.file_server import make_private

LOCAL = {"host": "localhost:8501"}


@pytest.mark.parametrize(
    ("headers", "is_owners", "status"),
    [
        (LOCAL | {"origin": "http://localhost:8501"}, True, None),
        ({"host": "rebound.test:8501", "origin": "http://rebound.test:8501"}, True, 403),
        ({"host": "127.0.0.1:8501", "origin": "http://127.0.0.1:9999"}, True, 403),
        ({"host": "127.0.0.1:8501", "origin": "null"}, True, 403),
        (LOCAL | {"forwarded": "for=192.0.2.1"}, True, 401),
        (LOCAL, False, 401),
        (LOCAL | {"authorization": "Bearer é"}, False, 401),
        (LOCAL | {"authorization": "Bearer open"}, False, None),
        (LOCAL | {"authorization": "Basic dTpvcGVu"}, False, None),
    ],
)
def test_who_gets_in(headers, is_owners, status):
    scope = {
        "type": "http",
        "path": "/",
        "state": {IS_OWNERS: lambda: is_owners},
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
    }
    assert (Guard(None, ["open"], True).refusal(scope) or [None])[0] == status


@pytest.mark.skipif(not can_tell_accounts(), reason="Only Linux tells whose a connection is.")
def test_a_connection_is_the_owners_only_while_it_is_open():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(address := server.getsockname()) as client:
            assert is_own_account(own := client.getsockname(), address)
        assert not is_own_account(own, address)


def test_a_folder_that_was_made_with_mkdir_becomes_private(tmp_path):
    for name, mode in (
        ("home", 0o755),
        ("everyones", 0o1777),
        ("storage", 0o755),
        ("storage/runs", 0o775),
    ):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    secret = Home.open(tmp_path / "home").secret()
    Home.open(tmp_path / "everyones")
    make_private(str(tmp_path / "storage"), ["runs", "code"])
    modes = {"home": 0o700, "home/secret": 0o600, "everyones": 0o777, "everyones/datasets": 0o700}
    modes |= {"storage": 0o755, "storage/runs": 0o700, "storage/code": 0o700}
    assert {name: (tmp_path / name).stat().st_mode & 0o777 for name in modes} == modes
    assert Home.open(tmp_path / "home").secret() == secret != Home.open(tmp_path / "other").secret()
