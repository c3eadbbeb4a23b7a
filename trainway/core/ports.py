"""Keeping other accounts off a server's port while it starts, restarts or has gone.

Whoever listened there would be sent the home's secret. So each process that starts or uses one of
the home's servers holds the port, with a socket that is bound and does not listen. Linux lets only
sockets of the same account join it, with `SO_REUSEPORT`. On other systems no port is held.
"""

from __future__ import annotations

import atexit
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from urllib.parse import urlsplit

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.locks import is_marked, mark

CAN_HOLD = sys.platform == "linux"


def bind(host: str, port: int) -> socket.socket:
    """Return a socket that is bound to a port, which this account may be holding."""
    # Without the protocol, asyncio would leave Nagle's delay on.
    bound = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    with ExitStack() as unless_bound:
        unless_bound.push(bound)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # past closed connections
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, CAN_HOLD)
        bound.bind((host, port))
        unless_bound.pop_all()
    return bound


def _holder(host: str, port: int) -> socket.socket:
    holder = bind(host, port)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)  # or anyone could bind beside it
    return holder


@contextmanager
def claim(host: str, port: int) -> Iterator[None]:
    """Hold a port that nothing listens on, for a server that is started during the block."""
    with ExitStack() as stack:
        if CAN_HOLD:
            try:
                # Until a socket has listened on a port, Linux lets any `SO_REUSEADDR` bind it.
                with bind(host, port) as first:
                    first.listen()
                    stack.enter_context(_holder(host, port))
            except OSError:
                raise unavailable(port) from None
        yield


def unavailable(port: int) -> BadInput:
    cause = f"Port {port} is in use, or not allowed."
    return BadInput(cause, "Choose another.", code="server.port_unavailable")


@contextmanager
def hold(home: Home, url: str) -> Iterator[None]:
    """Hold the port of a running server of the home, unless that is on another machine."""
    address = urlsplit(url)
    with ExitStack() as stack:
        with suppress(OSError):
            if CAN_HOLD and address.hostname and address.port:
                stack.enter_context(_holder(address.hostname, address.port))
                stack.enter_context(mark(home / "locks", f"port-{address.port}"))
        yield


@cache
def hold_until_exit(home: Home, url: str) -> None:
    """Hold a server's port for as long as this process lives."""
    held = ExitStack()
    held.enter_context(hold(home, url))
    atexit.register(held.close)


def awaits_server(home: Home, host: str, port: int) -> bool:
    """Tell whether commands of the home hold a port whose server has gone, so a new one may have it."""
    return is_marked(home / "locks", f"port-{port}") and not is_listening(host, port)


def is_listening(host: str, port: int) -> bool:
    """Tell whether a server accepts connections at a port."""
    with socket.socket() as probe:
        return not probe.connect_ex((host, port))
