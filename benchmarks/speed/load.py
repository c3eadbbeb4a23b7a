"""Starting a server, and keeping it busy with clients that each wait for their last answer."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import psutil

from benchmarks.speed.measuring import ROOT
from trainway.servers.addresses import free_port


@dataclass(frozen=True)
class Load:
    per_second: float
    median_ms: float
    p99_ms: float
    answered: int
    failed: int


@dataclass(frozen=True)
class Server:
    process: psutil.Popen
    port: int
    requests: Sequence[bytes]

    def load(self, clients: int, seconds: float) -> Load:
        """The clients are bare sockets, since they share the cores with the server."""
        requests, times, failures = cycle(self.requests), [], []

        async def client() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            while (sent := time.perf_counter()) < started + seconds:
                writer.write(next(requests))
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(
                    int(re.findall(rb"(?i)content-length: (\d+)", head)[0])
                )
                is_answer = head.startswith(b"HTTP/1.1 200") and b'"label"' in body
                (times if is_answer else failures).append(time.perf_counter() - sent)
            writer.close()

        async def all_clients() -> None:
            await asyncio.gather(*(client() for _ in range(clients)))

        started = time.perf_counter()
        asyncio.run(all_clients())
        rate = len(times) / (time.perf_counter() - started)
        return Load(
            rate, *(np.quantile(times or [0], [0.5, 0.99]) * 1000), len(times), len(failures)
        )


def request(path: str, media: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {media}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


@contextmanager
def started(
    argv: Sequence[object], env: Mapping[str, str], requests: Sequence[bytes]
) -> Iterator[Server]:
    """A warm server. `PORT` in `argv` stands for a free one."""
    port = free_port()
    assert port
    words = [str(port if word == "PORT" else word) for word in argv]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(words, env=os.environ | env, cwd=ROOT, start_new_session=True, **quiet)
    server = Server(process, port, requests)
    try:
        while not _answers(server):
            if process.poll() is not None or time.time() > process.create_time() + 120:
                raise RuntimeError(f"{words} gives no prediction.")
            time.sleep(0.5)
        server.load(16, 3)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(server: Server) -> bool:
    try:
        return server.load(1, 0.1).answered > 0
    except (OSError, asyncio.IncompleteReadError):
        return False
