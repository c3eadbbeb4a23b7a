"""The limits on requests, which keep the server's memory bounded."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request

from trainway.core.errors import TooLarge, TrainwayError

MAX_BODY_BYTES = 32 * 2**20
MAX_REQUESTS, MAX_HELD_BYTES = 256, 256 * 2**20  # that are arriving, waiting or being answered
MAX_BODY_SECONDS = 120


class Busy(TrainwayError):
    """The server holds as many requests or bytes as it may."""

    code = "serve.busy"


class TooSlow(TrainwayError):
    """A request's body did not arrive in time."""

    code = "serve.slow_body"


class Admission:
    """Counts the requests and bytes under way, and refuses those beyond the limits."""

    def __init__(self) -> None:
        self.requests = self.bytes = 0

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytes]:
        """Read a request's body, which counts against the limits until the block ends."""
        stated, held = int(request.headers.get("content-length") or 0), 0
        _require_small(stated)
        if self.requests >= MAX_REQUESTS:
            raise Busy(f"{MAX_REQUESTS} requests are waiting already.", "Try again shortly.")
        self._require_room(stated)
        self.requests += 1
        try:
            chunks = []
            try:
                async with asyncio.timeout(MAX_BODY_SECONDS):
                    async for chunk in request.stream():
                        _require_small(held + len(chunk))
                        self._require_room(len(chunk))
                        held, self.bytes = held + len(chunk), self.bytes + len(chunk)
                        chunks.append(chunk)
            except TimeoutError:
                raise TooSlow(f"The body took over {MAX_BODY_SECONDS} seconds to arrive.") from None
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self.requests, self.bytes = self.requests - 1, self.bytes - held

    def _require_room(self, size: int) -> None:
        if self.bytes + size > MAX_HELD_BYTES:
            cause = f"The waiting requests are at the limit of {MAX_HELD_BYTES >> 20} MiB."
            raise Busy(cause, "Try again shortly.")


def _require_small(size: int) -> None:
    if size > MAX_BODY_BYTES:
        cause = f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB."
        raise TooLarge(cause, "Send the inputs in parts.")
