"""Finding a Prefect server, or starting the home's own."""

# ruff: noqa: PLC0415 (Prefect is slow to import, and reads its settings when it is)

from __future__ import annotations

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trainway.core import ports
from trainway.core.caches import read_cached, write_cached
from trainway.core.databases import is_damaged, schema_revision
from trainway.core.errors import BadInput, TrainwayError
from trainway.core.files import digest_of
from trainway.core.home import Home, is_own_server, running_servers
from trainway.core.privacy import redact, turn_telemetry_off
from trainway.servers import private_prefect
from trainway.servers.addresses import HOST, USER, address_of, free_port
from trainway.servers.service import Service, answers

SMALL_BYTES = 32 * 2**20  # A database of this size is checked whole in a moment.
REVIVE_SECONDS = 0.5
LEASES_ON_DISK = "prefect.server.concurrency.lease_storage.filesystem"

START_LOCK = "prefect-start"  # One process at a time may migrate the database.

_started: list[tuple[str, Home]] = []  # the address and the home of each private server in use


def prepare_environment() -> None:
    """Turn telemetry off, exempt loopback from any proxy, and guard an inherited secret.

    Call before importing Prefect, which reads its settings once.
    """
    turn_telemetry_off()
    for name in ("no_proxy", "NO_PROXY"):
        hosts = os.environ.get(name) or os.environ.get(name.swapcase(), "")
        if HOST not in hosts and hosts != "*":
            os.environ[name] = f"{hosts},{HOST}".lstrip(",")
    # The worker and its flows get the secret in this variable, and may outlive the server.
    given = os.environ.get("PREFECT_API_AUTH_STRING", "")
    if given.startswith(f"{USER}:") and given == auth_string(home := Home.open()):
        ports.hold_until_exit(home, os.environ.get("PREFECT_API_URL", ""))


def use_home_settings(home: Home) -> None:
    """Keep Prefect's settings in the home, so that no profile of the user's redirects Trainway's commands."""
    prepare_environment()
    (home / "prefect").mkdir(exist_ok=True)
    os.environ["PREFECT_HOME"] = str(home / "prefect")


def known_url(home: Home) -> str | None:
    """Return the API that `PREFECT_API_URL` names, or else that of a running `trainway up`."""
    return os.environ.get("PREFECT_API_URL") or running_servers(home).get("prefect")


def auth_string(home: Home) -> str:
    return f"{USER}:{home.secret()}"


def is_home_server(url: str, home: Home) -> bool:
    """Tell whether the server at `url` was started for this home."""
    return url in dict(_started) or is_own_server(home, "prefect", url)


def is_private_server(url: str, home: Home) -> bool:
    """Tell whether a private server of the home is at `url`, as one is in the place of a stopped `up`."""
    with suppress(ValueError):  # The port is no number.
        address = urlsplit(url)
        if address.hostname in (HOST, "localhost") and address.port:
            return private_prefect.is_at(home, address.port)
    return False


@contextmanager
def point_at(url: str, home: Home | None = None) -> Iterator[None]:
    """Point Prefect's clients at a server. The home's own, and no other, is sent its secret."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    settings: dict[Any, str] = {PREFECT_API_URL: url}
    home = dict(_started).get(url) or home or Home.open()
    with ExitStack() as stack:
        if is_home_server(url, home):
            stack.enter_context(ports.hold(home, url))
            settings[PREFECT_API_AUTH_STRING] = auth_string(home)
        stack.enter_context(temporary_settings(settings))
        yield


def require_answer(url: str, home: Home | None = None) -> None:
    """Raise `BadInput` unless the server answers, and accepts this client."""
    import httpx
    from prefect import get_client

    with point_at(url, home), get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise BadInput(
                f"Prefect at {redact(url)} does not answer: {error}.",
                "Start it with `trainway up`, or unset PREFECT_API_URL.",
                code="server.prefect_unreachable",
            )
        try:
            client.hello()
        except httpx.HTTPStatusError as refusal:
            advice = "Set PREFECT_API_AUTH_STRING to that server's USER:PASSWORD."
            raise BadInput(
                f"Prefect at {redact(url)} answers {refusal.response.status_code}.",
                advice,
                code="server.prefect_refused",
            ) from None


@contextmanager
def run_server(
    home: Home, port: int, full: bool, meanwhile: Callable[[], object], host: str = HOST
) -> Iterator[Service]:
    """Run the home's Prefect server for the block. Only a `full` one has pages, and runs schedules."""
    with ExitStack() as stack:
        stack.enter_context(ports.claim(host, port))
        with home.lock(START_LOCK):
            private_prefect.dismiss(home)
            service = stack.enter_context(
                _start(home, host, port, "full" if full else "api", meanwhile)
            )
        stack.enter_context(_trusting(home, f"{address_of(host, port)}/api"))
        yield service


def _start(home: Home, host: str, port: int, mode: str, meanwhile: Callable[[], object]) -> Service:
    """Start the server in one of `prefect_main`'s modes, and wait until it answers. Hold `START_LOCK`."""
    settings = {
        "PREFECT_HOME": str(home / "prefect"),
        "PREFECT_SERVER_UI_ENABLED": str(mode == "full"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "prefect" / "ui"),  # not site-packages
        # By default any web page may call the API, and the API runs code.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}",
        # Leases kept in memory would crash running flows at a restart.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": LEASES_ON_DISK,
    }
    (home / "prefect").mkdir(exist_ok=True)
    argv = [sys.executable, "-m", "trainway.servers.prefect_main", host, str(port), mode]
    _set_aside_if_damaged(database := home / "prefect" / "prefect.db")
    migrated = database.with_name("migrated.json")
    if schema_revision(database) and read_cached(migrated) == _migration_of(database):
        settings["PREFECT_API_DATABASE_MIGRATE_ON_START"] = "false"  # half a second
    with ExitStack() as unless_it_answers:
        service = Service(
            home, "prefect", argv, settings, None if mode == "private" else signal.SIGTERM
        )
        unless_it_answers.push(service)
        meanwhile()
        service.wait_for(f"{address_of(host, port)}/api/health")
        write_cached(migrated, _migration_of(database))
        unless_it_answers.pop_all()
    return service


@contextmanager
def _trusting(home: Home, url: str) -> Iterator[None]:
    """Send the home's secret to this server during the block. Several threads may do so at once."""
    _started.append((url, home))
    try:
        yield
    finally:
        _started.remove((url, home))


def _migration_of(database: Path) -> list[str | None]:
    """Return what decides whether Prefect has anything to migrate. A variable may name another database."""
    named = [value for name, value in os.environ.items() if re.match("PREFECT_.*DATABASE", name)]
    return [version("prefect"), schema_revision(database), digest_of(sorted(named))]


def _set_aside_if_damaged(database: Path) -> None:
    """Rename a damaged database, so that Prefect makes a new one.

    The run records are the truth, so only Prefect's history is lost.
    """
    if is_damaged(database, thorough=database.exists() and database.stat().st_size < SMALL_BYTES):
        for file in database.parent.glob(f"{database.name}*"):
            file.replace(file.with_name(f"damaged-{file.name}"))
        print(
            f"Warning: {database} is damaged, and is set aside.",
            file=sys.stderr,
        )


@contextmanager
def find_or_start_server(
    home: Home, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[tuple[str, bool]]:
    """Find or start a Prefect server, and yield its API's URL and whether it ends with the block.

    Prefect's own temporary server would die of the same Ctrl-C that it must record, and outlive
    a SIGTERM. `meanwhile` runs while a new server starts. If `trainway up` stops during the block,
    a private server takes the place of its own.
    """
    url = known_url(home)
    if url and not (is_own_server(home, "prefect", url) or is_private_server(url, home)):
        yield url, False
        return
    ends_with_block = not url and not private_prefect.idle_seconds()
    with ExitStack() as stack:
        if ends_with_block:
            own = stack.enter_context(run_server(home, port := free_port() or 0, False, meanwhile))
            stack.enter_context(_keeping_alive(own.keep_alive))
        else:
            if url:
                stack.enter_context(ports.hold(home, url))
                stack.enter_context(private_prefect.using(home, port := urlsplit(url).port or 0))
            else:
                port = _join_private_server(home, stack, meanwhile)
            host = urlsplit(url or "").hostname or HOST
            is_alive = stack.enter_context(private_prefect.watching(home, port))
            stack.enter_context(_keeping_alive(partial(_revive, home, host, port, is_alive)))
        stack.enter_context(_trusting(home, url := url or f"http://{HOST}:{port}/api"))
        yield url, ends_with_block


def _join_private_server(home: Home, stack: ExitStack, meanwhile: Callable[[], object]) -> int:
    """Find or start the server that stays, keep it until the stack is closed, and return its port."""
    with home.lock(START_LOCK):
        _set_aside_if_damaged(home / "prefect" / "prefect.db")
        port = stack.enter_context(private_prefect.find(home))
        if port and answers(f"http://{HOST}:{port}/api/health"):
            return port
        stack.enter_context(ports.claim(HOST, port := free_port() or 0))
        stack.enter_context(private_prefect.using(home, port))
        _start_private_server(home, HOST, port, meanwhile)
        private_prefect.announce(home, port)
        return port


def _start_private_server(
    home: Home, host: str, port: int, meanwhile: Callable[[], object]
) -> None:
    service = _start(home, host, port, "private", meanwhile)
    threading.Thread(target=service.process.wait, daemon=True).start()  # reaps it


def _revive(home: Home, host: str, port: int, is_alive: Callable[[], bool]) -> None:
    """Start a private server at a port whose server has gone, unless `up` or another command does."""

    def is_served() -> bool:
        return is_alive() or private_prefect.is_displaced(home, port)

    if is_served() or ports.is_listening(host, port):  # One may still be stopping.
        return
    with home.lock(START_LOCK):
        try:
            if not is_served():
                _start_private_server(home, host, port, lambda: None)
        except TrainwayError:
            if not private_prefect.is_displaced(home, port):  # which ends one that is starting
                raise


@contextmanager
def _keeping_alive(revive: Callable[[], None]) -> Iterator[None]:
    """Call `revive` regularly during the block, in which Prefect's clients retry a dead server."""
    done = threading.Event()

    def keep() -> None:
        try:
            while not done.wait(REVIVE_SECONDS):
                revive()
        except (TrainwayError, OSError) as error:
            print(f"Warning: Prefect's server cannot be restarted. {error}", file=sys.stderr)

    (thread := threading.Thread(target=keep, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
