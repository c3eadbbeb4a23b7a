import socket

import pytest

from trainway.runtime.launch import network
from trainway.runtime.launch.network import Link

LINKS = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.1", "ib0": "10.9.0.1"}
NAMES = {"me": "127.0.1.1", "localhost": "127.0.0.1", "peer": "10.0.0.2", "peer-ib": "10.9.0.2"}
NAMES["bridged"] = "172.17.0.1"


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    """A Debian host with Docker and two networks. `test_hosts.py` asks a real kernel."""

    def resolve(name):
        if name not in NAMES and not name[0].isdigit():
            raise socket.gaierror(name)
        return NAMES.get(name, name)

    def source_for(address):
        return next(own for own in LINKS.values() if own.split(".")[:2] == address.split(".")[:2])

    monkeypatch.setattr(socket, "gethostbyname", resolve)
    monkeypatch.setattr(socket, "gethostname", lambda: "me")
    monkeypatch.setattr(network, "_source_for", source_for)
    monkeypatch.setattr(network, "_links", lambda: [Link(a, n) for n, a in LINKS.items()])
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("peers", "env", "interface"),
    [
        (["me", "peer"], {}, "eth0"),
        (["unknown", "bridged", "peer-ib"], {}, "ib0"),
        (["me"], {}, "eth0"),
        ([], {}, "eth0"),
        (["localhost"], {}, "lo"),
        (["localhost", "peer-ib"], {}, "ib0"),
        (["peer"], {"GLOO_SOCKET_IFNAME": "ib0,eth0"}, "ib0"),
        (["peer"], {"NCCL_SOCKET_IFNAME": "=ib0"}, "ib0"),
        (["peer"], {"NCCL_SOCKET_IFNAME": "^docker0,lo"}, "eth0"),
    ],
)
def test_a_node_takes_the_link_to_its_peers(peers, env, interface):
    assert network.choose_link(peers, env) == (LINKS[interface], interface)


def test_the_head_of_a_pbs_job_listens_on_the_network_that_its_node_file_names(tmp_path):
    (tmp_path / "nodes").write_text("me\nme\npeer-ib\npeer-ib\n")
    assert network.head_address({"PBS_NODEFILE": str(tmp_path / "nodes")}) == "10.9.0.1"


def test_what_the_user_or_the_site_has_set_wins(tmp_path):
    env = {network.HEAD_VARIABLE: "10.0.0.7", "PATH": ""}
    chosen = network.variables_for_node(env)
    names = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include"
    assert [chosen[name] for name in names] == ["eth0", "=eth0", "eth0"]
    (tmp_path / ".nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib\n")
    own = {"GLOO_SOCKET_IFNAME": "ib0", "OMPI_MCA_btl_tcp_if_exclude": "lo"}
    chosen = network.variables_for_node(env | own)
    assert not set(names) & set(chosen) and chosen[network.HOST_VARIABLE] == "10.9.0.1"
