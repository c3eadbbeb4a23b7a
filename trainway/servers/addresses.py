"""Where `trainway up` is serving this home, if it is."""

from __future__ import annotations

import socket

from filelock import Timeout

from trainway.files import read_json
from trainway.home import Home

HOST = "127.0.0.1"
LOCK, FILE = "up", "servers.json"


def running_servers(home: Home) -> dict[str, str]:
    """The addresses count only while their process holds the lock."""
    try:
        with home.lock(LOCK).acquire(timeout=0.03, poll_interval=0.01):
            return {}
    except Timeout:
        return read_json(home / FILE) if (home / FILE).exists() else {}


def free_port(wanted: int = 0) -> int | None:
    """`wanted` if nothing listens there; for 0, any such port."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted))
        except OSError:
            return None
        return probe.getsockname()[1]
