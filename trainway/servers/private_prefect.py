"""The home's private Prefect server, which stays for a few idle minutes so that commands can share it.

prefect/private.json      the port of the one that commands should use, and what it runs
locks/prefect-PORT        held by the server
locks/prefect-PORT-users  held in shared mode by each command that uses it
locks/up-PORT-*           held by `trainway up`, to which a private server yields that port
"""

from __future__ import annotations

import fcntl
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO

from trainway.core import ports
from trainway.core.caches import read_cached, write_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.home import SECRET_FILE, Home
from trainway.core.locks import is_marked, mark
from trainway.servers.addresses import HOST, address_of

IDLE_VARIABLE, IDLE_SECONDS = "TRAINWAY_PREFECT_IDLE_SECONDS", 300
FILE = "prefect/private.json"
POLL_SECONDS = 1
SETTLE_SECONDS = 2  # in which it stores the last task states that it has been sent
# These configure a client, or are set for the server anyway.
NOT_SETTINGS = (
    "PREFECT_API_URL",
    "PREFECT_API_AUTH",
    "PREFECT_LOGGING_",
    "PREFECT_HOME",
    "PREFECT__",
)


def idle_seconds() -> float:
    """Return for how long the server stays after its last command. With 0, each has its own."""
    given = os.environ.get(IDLE_VARIABLE) or str(IDLE_SECONDS)
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given)
    cause = f"{IDLE_VARIABLE} is {given!r}."
    raise BadInput(cause, "Give a number of seconds, or 0.", code="server.bad_idle_time")


def _installation(home: Home) -> str:
    """Fingerprint what a server has loaded: Prefect, Trainway's side of it, and the home's secret and database."""
    code = [
        (str(file), file.stat().st_mtime_ns) for file in sorted(Path(__file__).parent.glob("*.py"))
    ]
    # It only reads, since the home may be in the middle of its removal.
    secret, database = home / SECRET_FILE, home / "prefect" / "prefect.db"
    state = secret.exists() and secret.read_text(), database.exists() and database.stat().st_ino
    return digest_of([sys.executable, version("prefect"), code, state])


def _settings() -> str:
    return digest_of(
        sorted(
            pair
            for pair in os.environ.items()
            if pair[0].startswith("PREFECT_") and not pair[0].startswith(NOT_SETTINGS)
        )
    )


def announce(home: Home, port: int) -> None:
    """Have later commands use the server that has just started. Any earlier one then ends."""
    about = {"port": port, "installation": _installation(home), "settings": _settings()}
    write_cached(home / FILE, about)


def dismiss(home: Home) -> None:
    """Have the server end once no command is using it."""
    (home / FILE).unlink(missing_ok=True)


def is_at(home: Home, port: int) -> bool:
    """Tell whether a private server of the home is running at this port."""
    if not (home / "locks" / f"prefect-{port}").exists():
        return False
    with watching(home, port) as is_alive:
        return is_alive()


def displace(home: Home, port: int) -> AbstractContextManager[None]:
    """Have any private server at this port end, and none start there during the block."""
    return mark(home / "locks", f"up-{port}")


def is_displaced(home: Home, port: int) -> bool:
    """Tell whether `trainway up` has this port, or is taking it."""
    return is_marked(home / "locks", f"up-{port}")


def _open_lock(home: Home, name: str) -> IO[str]:
    return (home / "locks" / f"prefect-{name}").open("a")


def _try_to_lock(file: IO[str], mode: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, mode | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def using(home: Home, port: int) -> Iterator[None]:
    """Keep the server at this port from ending during the block."""
    with _open_lock(home, f"{port}-users") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        try:
            yield
        finally:
            os.utime(users.fileno())


@contextmanager
def watching(home: Home, port: int) -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether the home's server at this port is alive."""
    with _open_lock(home, str(port)) as its_lock:

        def is_alive() -> bool:
            is_free = _try_to_lock(its_lock, fcntl.LOCK_SH)
            fcntl.flock(its_lock, fcntl.LOCK_UN)
            return not is_free

        yield is_alive


@contextmanager
def find(home: Home) -> Iterator[int | None]:
    """Yield the port of a server that suits this process, and keep that for the block; or yield None."""
    known = read_cached(home / FILE)
    if not known:
        yield None
        return
    port = known["port"]
    held = ports.hold(home, address_of(HOST, port))
    with held, using(home, port), watching(home, port) as is_alive:
        suits = (known["installation"], known["settings"]) == (_installation(home), _settings())
        # Anyone may have taken the port of one that was killed, and must not get the secret.
        if is_alive() and suits:
            yield port
            return
    yield None


def end_when_idle(home: Home, port: int, seconds: float) -> None:
    """End this process, the server, once it is displaced, or unused and either long idle or outdated."""
    names = str(port), f"{port}-users"
    with _open_lock(home, names[0]) as own, _open_lock(home, names[1]) as users:
        fcntl.flock(own, fcntl.LOCK_EX)
        while not is_displaced(home, port):
            time.sleep(POLL_SECONDS)
            if not _try_to_lock(users, fcntl.LOCK_EX):
                os.utime(users.fileno())  # A user that is killed leaves no time.
                continue
            idle = abs(time.time() - os.fstat(users.fileno()).st_mtime)
            if idle > (seconds if _is_wanted(home, port) else SETTLE_SECONDS):
                fcntl.flock(own, fcntl.LOCK_UN)
                for name in names:
                    (home / "locks" / f"prefect-{name}").unlink(missing_ok=True)
                break
            fcntl.flock(users, fcntl.LOCK_UN)
    os.kill(os.getpid(), signal.SIGTERM)


def _is_wanted(home: Home, port: int) -> bool:
    with suppress(OSError, ImportError):  # The home or a package has gone.
        known = read_cached(home / FILE) or {}
        return (known.get("port"), known.get("installation")) == (port, _installation(home))
    return False
