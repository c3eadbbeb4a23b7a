"""One connection to the file server, which is made again if it drops."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, TypedDict, cast

from tenacity import Retrying, retry_if_exception_type, wait_exponential

from trainway.core.errors import TrainwayError, TransientError
from trainway.targets.remote import file_server

PATIENCE_SECONDS = 1800
MAX_RETRY_SECONDS = 30  # between two tries

Streams = tuple[IO[bytes], IO[bytes]]  # the server's input and output


class Request(TypedDict):
    """A call of one of the file server's functions."""

    verb: str
    arguments: Sequence[object]


class Response(TypedDict, total=False):
    """The file server's answer. It has neither key after `read`, whose result is the payload."""

    value: object
    error: tuple[int, str, str | None]  # an `OSError`'s number, text and file name


class ConnectionLost(TransientError):
    """The connection was lost, so the request may or may not have been carried out."""

    code = "target.connection_lost"


class Connection(ABC):
    """A connection to the file server on another machine. A subclass says how Python is started there."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.streams: Streams | None = None
        self.has_worked = False
        self.lock = threading.RLock()

    @abstractmethod
    def start(self, program: str) -> Streams:
        """Run `python -c PROGRAM` there. The program has no quotes and no line breaks."""

    @abstractmethod
    def stop(self) -> str:
        """End what `start` began, if anything, and return its error output."""

    @abstractmethod
    def unreachable(self, reason: str) -> TrainwayError:
        """Build the error for a connection that has never worked."""

    def call(
        self, verb: str, *arguments: Any, content: bytes = b"", repeatable: bool = True
    ) -> Any:
        """Call one of the file server's functions, and return its result.

        A connection that has worked before is made again through an outage, unless the call is not
        `repeatable`.
        """
        deadline = time.monotonic() + PATIENCE_SECONDS
        retrying = Retrying(
            retry=retry_if_exception_type(ConnectionLost),
            wait=wait_exponential(max=MAX_RETRY_SECONDS),
            stop=lambda _: not repeatable or time.monotonic() > deadline,
            reraise=True,
        )
        with self.lock:
            reply, payload = retrying(
                self._try_once, {"verb": verb, "arguments": arguments}, content
            )
        if "error" in reply:
            raise OSError(*reply["error"])
        return reply.get("value", payload)

    def _try_once(self, request: Request, content: bytes) -> tuple[Response, bytes]:
        try:
            return self._exchange(request, content)
        except (EOFError, OSError):
            reason = self.close()
        if not self.has_worked:
            raise self.unreachable(reason)
        raise ConnectionLost(
            f"The connection to {self.name} was lost: {reason}",
            "The job goes on. `trainway resume` joins it again.",
        )

    def close(self) -> str:
        with self.lock:
            self.streams = None
            return self.stop()

    def _exchange(self, request: Request, content: bytes) -> tuple[Response, bytes]:
        try:
            self.streams = self.streams or self._open()
            file_server.send(self.streams[0], request, content)
            response, payload = file_server.receive(self.streams[1])
            return cast(Response, response), payload
        except KeyboardInterrupt:  # half a message would confuse the next one
            self.close()
            raise

    def _open(self) -> Streams:
        source = Path(file_server.__file__).read_bytes() + b"\nserve()\n"
        into, out_of = self.start(f"import sys; exec(sys.stdin.buffer.read({len(source)}))")
        into.write(source)
        into.flush()
        if file_server.GREETING not in out_of:
            raise EOFError
        self.has_worked = True
        return into, out_of
