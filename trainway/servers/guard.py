"""The authentication before each of Trainway's servers, since whoever reaches one can run code."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Message, Scope

from trainway.core import ports
from trainway.core.home import Home
from trainway.servers.addresses import HOST, PASSWORD_VARIABLE, USER
from trainway.servers.connections import IS_OWNERS, Server

LOCAL_NAMES = (HOST, "localhost", "::1")
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")
COOKIE_SECONDS = 30 * 86400


class Guard:
    """ASGI middleware that admits a request with a secret, or one of the owner's own account.

    Args:
        app: What it guards.
        secrets: Each counts as a bearer token or as a password. The first also signs a browser in.
        admits_owner: Whether connections of this process's account need no secret. They must name
            this machine as the host, or any web page could point a name of its own here.
    """

    local_names: tuple[str, ...] = LOCAL_NAMES
    open_paths: tuple[str, ...] = ("/health", "/api/health", "/_stcore/health")
    advice = f"Open the link that `trainway up` has printed, or sign in as {USER}."

    def __init__(self, app: Any, secrets: Sequence[str], admits_owner: bool) -> None:
        self.app, self.secrets, self.admits_owner = app, secrets, admits_owner
        # A browser sends a cookie to every port of a host, which several homes may share.
        self.cookie = f"trainway-{hashlib.sha256(secrets[0].encode()).hexdigest()[:8]}"

    def refusal(self, scope: Scope) -> tuple[int, str] | None:
        """Return the status and the text with which to refuse a request, or None to admit it."""
        request = HTTPConnection(scope)
        headers = request.headers
        if scope["path"] in self.open_paths and scope.get("method") in ("GET", "HEAD"):
            return None
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin and origin.partition("://")[2] != host:
            return 403, "This server takes no requests from other sites' pages."
        given = _credential(headers.get("authorization", "")), request.cookies.get(self.cookie, "")
        if any(map(self._is_secret, given)):
            return None
        if self.admits_owner:
            if not {host, host.rpartition(":")[0].strip("[]")} & set(self.local_names):
                return 403, f"This server answers only to {HOST} and localhost."
            # A proxy that the owner runs would lend everyone the owner's account.
            if not any(name in headers for name in PROXY_HEADERS) and scope["state"][IS_OWNERS]():
                return None
        return 401, self.advice

    def _is_secret(self, text: str) -> bool:
        given = text.encode(errors="replace")
        return any(hmac.compare_digest(given, secret.encode()) for secret in self.secrets)

    async def __call__(self, scope: Scope, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        refusal = self.refusal(scope)
        if scope.get("method") == "GET" and (sign_in := self._sign_in(scope, refusal)):
            return await sign_in(scope, receive, send)
        if not refusal:
            return await self.app(scope, receive, send)
        if scope["type"] == "http":
            asks = {"WWW-Authenticate": 'Basic realm="Trainway"'}
            return await PlainTextResponse(refusal[1], refusal[0], asks)(scope, receive, send)
        return await self.refuse_websocket(scope, receive, send, refusal[0])

    async def refuse_websocket(self, scope: Scope, receive: Any, send: Any, status: int) -> None:
        """Close a websocket that has not been admitted."""
        await send({"type": "websocket.close", "code": 1008})

    def _sign_in(self, scope: Scope, refusal: object) -> Response | None:
        """Answer a link with `?token=`, and take that out of the browser's address."""
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        if not self._is_secret(token := query.pop("token", "")):
            return None
        path = "/" + quote(scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{urlencode(query)}".rstrip("?"), 303)
        if refusal:  # Otherwise it needs none, and other accounts' ports would be sent it too.
            response.set_cookie(self.cookie, token, COOKIE_SECONDS, httponly=True)
        return response


class PrefectGuard(Guard):
    """A guard that also reads a websocket's first message, where Prefect's clients give their password."""

    async def refuse_websocket(self, scope: Scope, receive: Any, send: Any, status: int) -> None:
        if status != 401 or "prefect" not in scope.get("subprotocols", ()):
            return await super().refuse_websocket(scope, receive, send, status)
        connect = await receive()
        await send({"type": "websocket.accept", "subprotocol": "prefect"})
        first, token = await receive(), ""
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            token = str(json.loads(first["text"])["token"]).partition(":")[2]
        if not self._is_secret(token):
            if first["type"] == "websocket.receive":
                await super().refuse_websocket(scope, receive, send, status)
            return None
        read = [connect, first]

        async def receive_again() -> Any:
            return read.pop(0) if read else await receive()

        async def send_the_rest(message: Message) -> None:
            if message["type"] != "websocket.accept":
                await send(message)

        return await self.app(scope, receive_again, send_the_rest)


def _credential(authorization: str) -> str:
    """Return a header's bearer token or password."""
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[2]
    return given


def serve(
    app: Any, host: str, port: str, guard: type[Guard] = Guard, admits_owner: bool = True
) -> None:
    """Serve one of the home's servers. With `TRAINWAY_PASSWORD`, the owner too must sign in."""
    password = os.environ.get(PASSWORD_VARIABLE)
    secrets = [Home.open().secret(), *filter(None, [password])]
    guarded = guard(app, secrets, admits_owner and not password)
    Server(guarded, timeout_graceful_shutdown=2).run([ports.bind(host, int(port))])
