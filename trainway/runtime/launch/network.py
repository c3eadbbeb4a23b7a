"""Choosing the address and the interface by which a node talks to the job's other nodes.

A node's own name is no guide: Debian and Ubuntu map it to 127.0.1.1, and a cluster's fast network
has other names. The kernel's route to another node is one, and asking for it sends no packet.
"""

from __future__ import annotations

import array
import fcntl
import os
import re
import shutil
import socket
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from trainway.runtime.scheduler_commands import ask_scheduler

LOOPBACK = "127.0.0.1"
HEAD_VARIABLE = "TRAINWAY_FIRST_HOST"  # the head node, as the other nodes reach it
HOST_VARIABLE = "TRAINWAY_OWN_HOST"  # this node, likewise
# Every node has these, often with the same address, and none leads to another node.
CONTAINER_BRIDGES = re.compile(r"docker|br-[0-9a-f]{12}$|virbr|lxcbr|lxdbr|podman|cni-podman")
NODES_TRIED = 4
_SIOCGIFCONF, _IFREQ_BYTES, _MAX_ADDRESSES = 0x8912, 16 + struct.calcsize("LLHBBB0L"), 1024


class Link(NamedTuple):
    """One of this node's IPv4 addresses, with its interface where that is known."""

    address: str
    interface: str | None


def choose_link(peers: Iterable[str], env: Mapping[str, str] = os.environ) -> Link | None:
    """Choose the link that the user has named, or else the one that leads to `peers`.

    Loopback is chosen only if the peers are on this machine. Return None if there is no IPv4 link.
    """
    links = _links()
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        named = env.get(variable, "").lstrip("=").partition(",")[0]
        if link := next((link for link in links if link.interface == named), None):
            return link
    interfaces, loopback = dict(links), None
    for peer in peers:
        with suppress(OSError, UnicodeError):
            address = socket.gethostbyname(peer)
            link = Link(own := _source_for(address), interfaces.get(own))
            if peer.startswith("127.") or _leads_out(link):
                return link
            if address == LOOPBACK:
                loopback = link
    if loopback:
        return loopback
    with suppress(OSError, UnicodeError):
        by_name = socket.gethostbyname(socket.gethostname())
        links.sort(key=lambda link: link.address != by_name)
    return next(filter(_leads_out, links), None)


def head_address(env: Mapping[str, str] = os.environ) -> str:
    """Return the address at which the job's other nodes reach this one, which is its head."""
    link = choose_link(_other_nodes(env), env)
    return link.address if link else env.get(HEAD_VARIABLE) or socket.gethostname()


def variables_for_node(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that put a rank's traffic on the link to the head node.

    What the user or the site has set is left out, and so wins.
    """
    head = env.get(HEAD_VARIABLE) or env.get("MASTER_ADDR")
    if not (link := choose_link(chain(filter(None, [head]), _other_nodes(env)), env)):
        return {}
    chosen = {HOST_VARIABLE: link.address}
    if link.interface:
        # The last two are libfabric's, which MPICH and Intel MPI use.
        names = "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "FI_TCP_IFACE", "FI_SOCKETS_IFACE"
        chosen |= dict.fromkeys(names, link.interface)
        if not _is_set_in("NCCL_SOCKET_IFNAME", _nccl_files(env)):
            chosen["NCCL_SOCKET_IFNAME"] = f"={link.interface}"  # or it would be a prefix
        # Open MPI refuses an interface to include beside any to exclude.
        if "OMPI_MCA_btl_tcp_if_exclude" not in env and not _is_set_in(
            "btl_tcp_if_", _open_mpi_files(env)
        ):
            chosen["OMPI_MCA_btl_tcp_if_include"] = link.interface
    return {name: value for name, value in chosen.items() if name not in env}


def cluster_nodes(scheduler: str, names: str | None = None) -> list[str]:
    """Ask Slurm or PBS how a few of its nodes are reached. `names` selects among Slurm's."""
    if scheduler == "pbs":
        return re.findall(r"Mom = (\S+)", ask_scheduler("pbsnodes", "-a").stdout)[-NODES_TRIED:]
    selection = ["-n", names] if names else []
    return ask_scheduler("sinfo", "-h", "-N", *selection, "-o", "%o").stdout.split()[-NODES_TRIED:]


def _other_nodes(env: Mapping[str, str]) -> Iterator[str]:
    """Yield a few of the allocation's nodes, from the last one on, which is not the head."""
    nodes: list[str] = []
    if "SLURM_JOB_NODELIST" in env:
        nodes = cluster_nodes("slurm", env["SLURM_JOB_NODELIST"])
    elif "PBS_NODEFILE" in env:
        with suppress(OSError):  # Only the head node has it.
            nodes = Path(env["PBS_NODEFILE"]).read_text().split()
    yield from islice(dict.fromkeys(reversed(nodes)), NODES_TRIED)


def _source_for(address: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        return probe.getsockname()[0]


def _leads_out(link: Link) -> bool:
    return not (link.address.startswith("127.") or CONTAINER_BRIDGES.match(link.interface or ""))


def _links() -> list[Link]:
    """List all IPv4 addresses, also those of aliases. Jobs may lack psutil, so this asks Linux."""
    if sys.platform != "linux":
        return []
    table = array.array("B", bytes(_MAX_ADDRESSES * _IFREQ_BYTES))
    request = struct.pack("iP", len(table), table.buffer_info()[0])
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        size, _ = struct.unpack("iP", fcntl.ioctl(probe, _SIOCGIFCONF, request))
    entries = (table[at : at + _IFREQ_BYTES].tobytes() for at in range(0, size, _IFREQ_BYTES))
    return [
        Link(socket.inet_ntoa(entry[20:24]), entry[:16].partition(b"\0")[0].decode())
        for entry in entries
    ]


def _nccl_files(env: Mapping[str, str]) -> list[Path]:
    own = env.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    return [Path(own), Path("/etc/nccl.conf")]


def _open_mpi_files(env: Mapping[str, str]) -> list[Path]:
    folders = [Path("/etc/openmpi")]
    if mpiexec := shutil.which("mpiexec", path=env.get("PATH")):
        folders.append(Path(mpiexec).resolve().parent.parent / "etc")
    own = Path(os.path.expanduser("~/.openmpi/mca-params.conf"))
    return [own, *(folder / "openmpi-mca-params.conf" for folder in folders)]


def _is_set_in(setting: str, files: Iterable[Path]) -> bool:
    for file in files:
        with suppress(OSError):
            if re.search(rf"^\s*{setting}", file.read_text(errors="replace"), re.M):
                return True
    return False


if __name__ == "__main__":  # prints this node's address on the way to the given hosts
    print(link.address if (link := choose_link(sys.argv[1:])) else socket.gethostname())
