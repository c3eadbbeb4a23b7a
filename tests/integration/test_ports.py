"""Holding a server's port against other accounts."""

import socket

import pytest

from tests.support.accounts import stranger_can_listen
from tests.support.errors import raises
from trainway.core import ports
from trainway.servers import up_ports
from trainway.servers.addresses import HOST, address_of, free_port

pytestmark = pytest.mark.skipif(not ports.CAN_HOLD, reason="Only Linux holds ports.")


def unused_port():
    """One that has never been listened on, unlike those of `free_port`."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("choose", [unused_port, free_port])
def test_a_claimed_port_is_for_its_server_alone_however_often_that_starts(choose):
    with ports.claim(HOST, port := choose()):
        for _ in range(2):
            assert not stranger_can_listen(port) and not free_port(port)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((HOST, port))
            with ports.bind(HOST, port) as server:
                server.listen()
                for _ in range(20):  # None goes to the holder.
                    with socket.create_connection((HOST, port)):
                        server.accept()[0].close()
    assert stranger_can_listen(port)


def test_a_port_that_another_program_listens_on_is_not_claimed():
    with socket.create_server((HOST, 0)) as other:
        port = other.getsockname()[1]
        with raises("server.port_unavailable", str(port)), ports.claim(HOST, port):
            pass


def test_a_client_holds_the_port_for_its_own_homes_next_server(home, new_home):
    with ports.bind(HOST, port := free_port()) as server:
        server.listen()
        with ports.hold(home, f"{address_of(HOST, port)}/api"):
            assert not ports.awaits_server(home, HOST, port)
            server.close()
            assert not stranger_can_listen(port)
            assert ports.awaits_server(home, HOST, port)
            assert not ports.awaits_server(new_home(), HOST, port)
    assert stranger_can_listen(port) and not ports.awaits_server(home, HOST, port)
    assert not list((home / "locks").glob("port-*"))


def test_up_holds_all_its_ports_at_once_and_gives_none_to_two_servers(home):
    with up_ports.take(home, HOST, dict.fromkeys(up_ports.SERVERS, 0)) as taken:
        assert len(set(taken.values())) == 3 and not any(map(stranger_can_listen, taken.values()))
    twice = taken | {"web": (port := taken["prefect"])}
    with ports.hold(home, address_of(HOST, port)):
        with raises("server.port_unavailable", str(port)), up_ports.take(home, HOST, twice):
            pass
        with up_ports.take(home, HOST, taken) as again:
            assert again == taken
