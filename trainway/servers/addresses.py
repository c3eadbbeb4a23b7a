"""Where the servers listen, and the password that protects them."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from trainway.core.errors import BadInput

HOST = "127.0.0.1"
USER, PASSWORD_VARIABLE, MIN_PASSWORD = "trainway", "TRAINWAY_PASSWORD", 12


def require_protection(host: str) -> None:
    """Refuse a host beyond loopback without a password, a short password, and another machine's host."""
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if (host != HOST or password) and len(password) < MIN_PASSWORD:
        raise BadInput(
            f"Whoever reaches these servers on {host} can run code on this machine.",
            f"Set {PASSWORD_VARIABLE} to at least {MIN_PASSWORD} characters. The user is {USER}.",
            code="server.password_required",
        )
    if not free_port(0, host):
        raise BadInput(
            f"{host} is not an IPv4 address or name of this machine.",
            "0.0.0.0 means all.",
            code="server.bad_host",
        )


def free_port(wanted: int = 0, host: str = HOST) -> int | None:
    """Return `wanted` if nothing listens there, and else None. For 0, return any free port."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, wanted))
        except (OSError, TypeError):
            return None
        if not wanted:
            _reserve(probe)
        return probe.getsockname()[1]


def _reserve(bound: socket.socket) -> None:
    """Keep a port from being handed to another program.

    A server takes seconds to start. For a minute after a connection has closed, the system gives
    its port only to a program that asks for it by number.
    """
    bound.listen()
    with suppress(OSError), socket.create_connection(bound.getsockname(), timeout=1):
        bound.accept()[0].close()


def address_of(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server that listens there."""
    return f"http://{HOST if host == '0.0.0.0' else host}:{port}"
