"""The profile's hosts, any of which may stop answering."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from trainway.core.errors import TrainwayError
from trainway.core.home import Home
from trainway.targets.remote.connection import PATIENCE_SECONDS, ConnectionLost
from trainway.targets.remote.site import Site
from trainway.targets.remote.ssh import Unreachable, connection_to
from trainway.targets.ssh.settings import destination_of

Answer = TypeVar("Answer")
REST_SECONDS = 5  # before a host that has not answered is tried again
MAX_LOGINS = 8  # at once


class HostDown(TrainwayError):
    """One host does not answer now."""

    code = "ssh.host_down"


class Host:
    """One host. A call raises `HostDown` at once, where a login node's would wait out the outage."""

    def __init__(self, entry: str, home: Home) -> None:
        self.entry = entry
        self.connection = connection_to(destination_of(entry), home)
        self.name = self.connection.name
        self.site = Site(self)
        self.error: TrainwayError | None = None  # of the last call
        self._failed_at = 0.0

    def call(
        self, verb: str, *arguments: Any, content: bytes = b"", repeatable: bool = True
    ) -> Any:
        if self.error and time.monotonic() - self._failed_at < REST_SECONDS:
            raise HostDown(self.error.cause, self.error.advice)
        # A connection that has dropped unseen says nothing of the host, so it is made again once.
        for _ in range(2 if repeatable and self.connection.streams else 1):
            try:
                answer = self.connection.call(verb, *arguments, content=content, repeatable=False)
            except (ConnectionLost, Unreachable) as error:
                self.error, self._failed_at = error, time.monotonic()
            else:
                self.error = None
                return answer
        assert self.error
        raise HostDown(self.error.cause, self.error.advice)


class AnyHost:
    """The way to the storage that the hosts share: through the one that answered last, or another."""

    def __init__(self, hosts: list[Host]) -> None:
        self.hosts, self.name = list(hosts), hosts[0].name

    def call(
        self, verb: str, *arguments: Any, content: bytes = b"", repeatable: bool = True
    ) -> Any:
        """Call one of the file server's functions. If a host has answered before, wait out an outage."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            for host in self.hosts:
                try:
                    answer = host.call(verb, *arguments, content=content, repeatable=repeatable)
                except HostDown:
                    continue
                self.hosts = [host, *(other for other in self.hosts if other is not host)]
                return answer
            has_worked = any(host.connection.has_worked for host in self.hosts)
            if not has_worked or time.monotonic() > deadline:
                assert self.hosts[0].error
                raise self.hosts[0].error
            time.sleep(REST_SECONDS)


def ask_each(hosts: Iterable[Host], ask: Callable[[Host], Answer]) -> dict[Host, Answer | HostDown]:
    """Ask the hosts side by side, and return each one's answer, or why it gave none."""

    def answer_of(host: Host) -> Answer | HostDown:
        try:
            return ask(host)
        except HostDown as down:
            return down

    hosts = list(hosts)
    # A first login may ask for a password, and two prompts must not mix.
    is_logged_in = all(host.connection.has_worked for host in hosts)
    with ThreadPoolExecutor(MAX_LOGINS if is_logged_in else 1) as pool:
        return dict(zip(hosts, pool.map(answer_of, hosts), strict=True))
