"""How a job's agents share an attempt's folder, which a blob mount is too slow and loose for.

Each follower sends the leader its ranks' files, and is told the attempt and its signals in return.
"""

from __future__ import annotations

import socket
import socketserver
import threading
import time
from pathlib import Path
from typing import TypedDict, cast

from trainway.core.files import write_atomically
from trainway.runtime.job import attempt_name
from trainway.runtime.rank_files import signals_in
from trainway.targets.remote.file_server import receive, send

RENDEZVOUS_SECONDS = 1800  # nodes pull their image and data at their own pace
SILENCE_SECONDS = 300
RELAYED_PREFIXES = ("rank-", "usage-")


class _OrderKeys(TypedDict):
    attempt: int  # 0 before the first
    running: bool


class Order(_OrderKeys, total=False):
    """What the leader tells each follower to do."""

    port: int  # of the running attempt's rendezvous
    signals: list[int]  # all that the attempt's ranks have been sent
    finished: bool  # The job has ended.


class FileUpdate(TypedDict):
    """A follower's message about one of its files. The new content follows it."""

    name: str
    attempt: int
    gone: bool


class Hub(socketserver.ThreadingTCPServer):
    """The leader's server, which stores the followers' files and answers them with the current order."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, address: tuple[str, int], folder: Path, key: str) -> None:
        super().__init__(address, _FollowerHandler)
        self.folder, self.key = folder, key
        self.order: Order = {"attempt": 0, "running": False}
        self.joined: set[int] = set()
        self.lost: set[int] = set()
        self.ended: dict[tuple[int, int], int] = {}  # exit status, by attempt and agent
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _FollowerHandler(socketserver.StreamRequestHandler):
    """The hub's handler for one follower's connection."""

    server: Hub
    timeout = SILENCE_SECONDS

    def handle(self) -> None:
        hub, agent = self.server, None
        try:
            hello, _ = receive(self.rfile)
            if hello.get("key") != hub.key:
                return
            hub.joined.add(agent := hello["agent"])
            while True:
                message, content = receive(self.rfile)
                if "name" in message:
                    self._store(cast(FileUpdate, message), content)
                    continue
                if message["code"] is not None:
                    hub.ended[message["attempt"], agent] = message["code"]
                order = hub.order.copy()
                attempt = hub.folder / attempt_name(order["attempt"])
                send(
                    self.wfile,
                    {**order, "signals": signals_in(attempt) if order["attempt"] else []},
                )
        except (EOFError, OSError, ValueError):
            if agent is not None:
                hub.lost.add(agent)

    def _store(self, message: FileUpdate, content: bytes) -> None:
        name = Path(message["name"]).name
        file = self.server.folder / (
            name if name == "runner.log" else f"{attempt_name(int(message['attempt']))}/{name}"
        )
        if message["gone"]:
            file.unlink(missing_ok=True)
        elif name.endswith(".json"):
            write_atomically(file, content, durable=False)
        else:
            with file.open("ab") as growing:
                growing.write(content)


class Spoke:
    """A follower's connection to the hub."""

    def __init__(self, address: tuple[str, int], folder: Path, key: str, agent: int) -> None:
        deadline = time.monotonic() + RENDEZVOUS_SECONDS
        while True:
            try:
                self.stream = socket.create_connection(address, SILENCE_SECONDS).makefile("rwb")
                break
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        self.folder = folder
        self.sent: dict[Path, tuple[int, int]] = {}  # size and time
        send(self.stream, {"key": key, "agent": agent})

    def exchange(self, attempt: int, code: int | None) -> Order:
        """Send what is new, with the launcher's exit status once it has one; return the order."""
        folder = self.folder / attempt_name(attempt)
        files = {file for prefix in RELAYED_PREFIXES for file in folder.glob(f"{prefix}*")}
        for gone in [file for file in self.sent if file.parent == folder and file not in files]:
            del self.sent[gone]
            send(self.stream, {"name": gone.name, "attempt": attempt, "gone": True})
        # An exit record is read before the logs and sent after them, so its log is whole by then.
        for file in sorted([*files, self.folder / "runner.log"], key=lambda f: "exit" in f.name):
            self._send_file(file, attempt)
        send(self.stream, {"attempt": attempt, "code": code})
        return cast(Order, receive(self.stream)[0])

    def _send_file(self, file: Path, attempt: int) -> None:
        size, written = self.sent.get(file, (0, 0))
        try:
            with file.open("rb") as source:
                now = file.stat()
                if (now.st_size, now.st_mtime_ns) == (size, written):
                    return
                source.seek(0 if file.suffix == ".json" else size)
                content = source.read()
                self.sent[file] = source.tell(), now.st_mtime_ns
        except FileNotFoundError:  # the mark of `busy` comes and goes
            return
        send(self.stream, {"name": file.name, "attempt": attempt, "gone": False}, content)
