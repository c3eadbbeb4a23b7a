"""Keeping the ranks of one node off the network. torch's store listens on every interface."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress
from typing import Any

VARIABLE = "TRAINWAY_ONE_NODE"
ARGUMENTS = ("host_name", "port", "world_size", "is_master")


def adapt(distributed: Any) -> None:
    """Make each `TCPStore` that is served at a loopback address listen there alone."""
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if not hasattr(distributed, "TCPStore"):
        return
    create = distributed.TCPStore.__init__
    if getattr(create, "__module__", None) == __name__:
        return

    def create_on_loopback(store: Any, *arguments: Any, **named: Any) -> None:
        given = dict(zip(ARGUMENTS, arguments, strict=False)) | named
        is_local = given.get("host_name") in ("127.0.0.1", "localhost")
        if is_local and given.get("is_master") and given.get("master_listen_fd") is None:
            # A port that is taken may be that of a store which this process shares.
            with suppress(OSError):
                listener = socket.create_server(("127.0.0.1", given["port"]), backlog=4096)
                port = listener.getsockname()[1]
                named |= {"master_listen_fd": listener.detach()}
                if "port" in named:
                    named["port"] = port
                else:
                    arguments = (arguments[0], port, *arguments[2:])
        create(store, *arguments, **named)

    if "master_listen_fd" in (create.__doc__ or ""):  # since torch 2.1
        distributed.TCPStore.__init__ = create_on_loopback
