"""`trainway serve`: listening, guarding, and draining on a signal."""

import asyncio
import hmac
import ipaddress
import os
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.serve.admission import Admission
from app.serve.input_log import InputLog
from app.serve.metrics import Metrics
from app.serve.routes import Routes
from app.serve.sources import source_of
from app.serve.versions import Versions
from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.core.privacy import turn_telemetry_off
from trainway.servers.accounts import can_tell_accounts
from trainway.servers.connections import BACKLOG, Server
from trainway.servers.guard import Guard

TOKEN_VARIABLE, MIN_TOKEN = "TRAINWAY_TOKEN", 12
DRAINING_SECONDS = 60
KEEP_ALIVE_SECONDS = 75  # longer than the minute for which load balancers keep a connection


@dataclass(frozen=True)
class Settings:
    """The arguments of `trainway serve`."""

    model: str
    host: str
    port: int
    export: str | None
    workers: int
    log_inputs: Path | None
    timeout: int  # seconds for one batch


class TokenGuard(Guard):
    """Admits requests that have the model server's token."""

    open_paths = ("/health", "/ping")
    advice = "Send the server's token, in the header Authorization: Bearer TOKEN."

    def __init__(self, app: Any, token: str, home: Home, host: str) -> None:
        """Guard `app`. With a `token`, everyone needs it. Otherwise the owner's account needs none."""
        super().__init__(app, [token or default_token(home)], admits_owner=not token)
        self.local_names = (*self.local_names, host)


def default_token(home: Home) -> str:
    """Return a token that lets its holder predict, and opens none of the home's other servers."""
    return hmac.new(home.secret().encode(), b"serve", "sha256").hexdigest()


def bind_socket(host: str, port: int, token: str) -> socket.socket:
    """Check the address and the token, and bind a socket.

    It does not listen yet, so a load balancer finds nothing there until the model is loaded.
    """
    if not 0 <= port < 2**16:
        raise BadInput(
            f"{port} is not a port.", "Give 1 to 65535, or 0 for a free one.", code="serve.bad_port"
        )
    is_loopback = host == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(host).is_loopback
    if (token or not is_loopback) and len(token) < MIN_TOKEN:
        raise BadInput(
            f"The token has fewer than {MIN_TOKEN} characters."
            if token
            else f"Serving on {host} needs a token, since other machines can reach it.",
            f"Set {TOKEN_VARIABLE} to at least {MIN_TOKEN} characters.",
            code="serve.token_required",
        )
    # Without the protocol's number, asyncio leaves Nagle's delay on.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        cause = f"Cannot listen on {host}, port {port}: {error.strerror}."
        raise BadInput(
            cause, "Give another --host or --port.", code="serve.address_unavailable"
        ) from None
    return listener


def run(
    home: Home,
    settings: Settings,
    ready: Callable[[str, str, int], None],
    news: Callable[[str], None],
) -> None:
    """Serve until SIGTERM or Ctrl-C. `ready` is called with the URL, the model and its version."""
    turn_telemetry_off()
    token = os.environ.get(TOKEN_VARIABLE, "")
    with bind_socket(settings.host, settings.port, token) as listener:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # while the model loads
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(home, settings, listener, token, ready, news))
    news("Stopped.")


async def _serve(
    home: Home,
    settings: Settings,
    listener: socket.socket,
    token: str,
    ready: Callable[[str, str, int], None],
    news: Callable[[str], None],
) -> None:
    admission = Admission()
    metrics = Metrics(lambda: admission.requests)
    source = source_of(home, settings.model, settings.export)
    versions = Versions(source, home, settings.workers, settings.timeout, metrics, news)
    async with AsyncExitStack() as stack:
        await versions.start()
        stack.push_async_callback(versions.close)
        log = InputLog(settings.log_inputs, news) if settings.log_inputs else None
        if log:
            stack.callback(log.close)
        routes = Routes(versions, admission, metrics, log, bool(token))
        server = Server(
            TokenGuard(routes.app, token, home, settings.host),
            lifespan="off",
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAINING_SECONDS,
        )
        # After draining, uvicorn repeats the signal to the earlier handler, which must let us finish.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        listener.listen(BACKLOG)
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        ready(
            f"http://{host}:{port}",
            versions.current.servable.name,
            versions.current.servable.version,
        )
        if not (token or can_tell_accounts()):
            news(f"Send the header Authorization: Bearer {default_token(home)}")
        await server.serve([listener])
