"""An HTTP server that idle connections cannot stall, and that knows its owner's connections."""

from __future__ import annotations

import asyncio
import resource
import socket
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from trainway.servers.accounts import is_own_account

HEADER_SECONDS = 10
IS_OWNERS = "trainway.is_owners"  # in a scope's state, a function that tells it of the connection
MAX_FILES, SPARE_FILES = 16_384, 128
# asyncio accepts up to its backlog at once, before any connection can be closed to make room.
ACCEPTED_AT_ONCE, BACKLOG = 16, 2048


class Connection(H11Protocol):
    """An HTTP connection that is closed if its headers are late, or to make room when files run short."""

    limit: ClassVar[int] = MAX_FILES
    by_last_use: ClassVar[dict[Connection, None]] = {}
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        ends: Any = self.client, self.server  # A request's own `client` may come from a header.
        is_owners = cache(lambda: all(ends) and is_own_account(*ends))
        self.app_state = self.app_state | {IS_OWNERS: is_owners}
        self._note_use()
        if len(self.by_last_use) > self.limit:
            next(one for one in self.by_last_use if one._waits_for_client())._close()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self in self.by_last_use:
            self._note_use()

    def handle_websocket_upgrade(self, event: Any) -> None:
        self._forget()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _waits_for_client(self) -> bool:
        return not self._has_request() or self.cycle.more_body

    def _note_use(self) -> None:
        self.by_last_use.pop(self, None)
        self.by_last_use[self] = None
        # One that was answered at once has a timer of uvicorn's own.
        if self._has_request() or self.timeout_keep_alive_task:
            self._cancel_deadline()
        elif not self._deadline:
            self._deadline = self.loop.call_later(HEADER_SECONDS, self._close)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _forget(self) -> None:
        self._cancel_deadline()
        self.by_last_use.pop(self, None)

    def _close(self) -> None:
        self._forget()
        self.transport.abort()


class Server(uvicorn.Server):
    """A uvicorn server that uses `Connection`. `options` are those of `uvicorn.Config`."""

    def __init__(self, app: Any, **options: Any) -> None:
        Connection.limit = max(SPARE_FILES // 8, _raise_file_limit() - SPARE_FILES)
        options |= {"http": Connection, "backlog": ACCEPTED_AT_ONCE, "log_level": "warning"}
        super().__init__(uvicorn.Config(app, **options))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in (one for server in self.servers for one in server.sockets):
            with listener.dup() as copy:
                copy.listen(BACKLOG)


def _raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_FILES if hard == resource.RLIM_INFINITY else min(MAX_FILES, hard)
    with suppress(OSError, ValueError):
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    now = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return now if 0 < now < MAX_FILES else MAX_FILES
