"""Choosing the ports of `trainway up`, and taking them all before any server starts."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from trainway.core import ports
from trainway.core.home import Home
from trainway.servers import private_prefect
from trainway.servers.addresses import HOST, free_port
from trainway.servers.prefect_api import START_LOCK

# Each server's usual port, and the variable that may name a team's server instead.
SERVERS = {
    "mlflow": (5000, "MLFLOW_TRACKING_URI"),
    "prefect": (4200, "PREFECT_API_URL"),
    "web": (8501, ""),
}
HANDOVER_SECONDS = 60


@contextmanager
def take(home: Home, host: str, chosen: Mapping[str, int | None]) -> Iterator[dict[str, int]]:
    """Hold a port for each server that `up` has to start, and yield them by the servers' names.

    The home's commands may still hold a port of an earlier `up`, or have a private server there.
    """
    taken: dict[str, int] = {}

    def available(port: int) -> int | None:
        if port in taken.values():
            return None
        is_own = ports.awaits_server(home, host, port) or private_prefect.is_at(home, port)
        return port if is_own else free_port(port, host)

    with ExitStack() as stack:
        for name, (usual, variable) in SERVERS.items():
            if port := _choose(available, chosen[name], usual, os.environ.get(variable, "")):
                stack.enter_context(private_prefect.displace(home, port))
                _wait_for_handover(home, host, port)
                stack.enter_context(ports.claim(host, port))
                taken[name] = port
        yield taken


def _choose(
    available: Callable[[int], int | None], chosen: int | None, usual: int, named_url: str
) -> int | None:
    """Choose the port to start a server on, or return None if `named_url` is someone else's server.

    It may also be left over from an earlier `up`, and then its port is available.
    """
    named = urlsplit(named_url)
    if named.scheme.startswith("http") and chosen is None:
        local = named.scheme == "http" and named.hostname in (HOST, "localhost") and named.port
        return available(named.port or 0) if local else None
    if chosen is None:
        return available(usual) or available(0)
    if not 0 <= chosen < 2**16 or not (port := available(chosen)):
        raise ports.unavailable(chosen)
    return port


def _wait_for_handover(home: Home, host: str, port: int) -> None:
    """Wait until any private server at a port has ended, even one that is only starting."""
    with home.lock(START_LOCK):
        deadline = time.monotonic() + HANDOVER_SECONDS
        while ports.is_listening(host, port):
            if time.monotonic() > deadline:
                raise ports.unavailable(port)
            time.sleep(0.05)
