"""Reaching another machine through the system's `ssh`.

The user's configuration, jump hosts, agent and shared connections apply, and a second factor is
asked for once.

Sites ban an address after as few as three failed logins. So a refusal is noted in the home, and no
process that was running then logs in again, until a newer one has succeeded.
"""

import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TypedDict

from filelock import Timeout

from trainway.core.errors import BadInput
from trainway.core.files import digest_of, read_json_or, write_json
from trainway.core.home import Home
from trainway.targets.base import LoginRefused
from trainway.targets.remote.connection import Connection, Streams
from trainway.targets.remote.site import Site

OPTIONS = (
    "ServerAliveInterval=15",
    "ConnectTimeout=30",
    "RequestTTY=no",
    "RemoteCommand=none",
    "NumberOfPasswordPrompts=1",  # Without a terminal, ssh would send three empty passwords.
)
TURN_SECONDS = 60  # how long another process's login is waited for
_REFUSAL = re.compile(
    r"Permission denied \(|Too many authentication failures|Host key verification failed"
)
_PROMPT = re.compile(r"Next authentication method: (password|keyboard-interactive)")
_VERBOSE = ("debug", "OpenSSH_", "Authenticated ", "Transferred: ", "Bytes per second")


class Unreachable(BadInput):
    """A machine has never answered this process."""

    code = "ssh.unreachable"


class Refusal(TypedDict, total=False):
    """The note of a refused login."""

    time: float
    reason: str


def is_refusal(log: str) -> bool:
    """Tell from the output of `ssh -v` whether a login was refused, and not only cut off.

    A server that has waited in vain for a second factor just closes the connection.
    """
    since_last_hop = log.rpartition("Authenticated to ")[2]
    return bool(_REFUSAL.search(log) or _PROMPT.search(since_last_hop))


@cache
def login_node(destination: tuple[str, ...]) -> Site:
    """Return the shared `Site` for an SSH destination.

    Without a destination, this machine is the login node.
    """
    return Site(_shared_connection(destination) if destination else None)


def connection_to(destination: tuple[str, ...], home: Home) -> "SshConnection":
    """Return this process's one connection to a destination, which notes refusals in `home`."""
    connection = _shared_connection(destination)
    connection.home = home
    return connection


@cache
def _shared_connection(destination: tuple[str, ...]) -> "SshConnection":
    return SshConnection(destination)


class SshConnection(Connection):
    """A connection to the file server through one `ssh` process.

    Attributes:
        home: Where refusals are noted. The storage that uses the connection sets it.
    """

    home: Home

    def __init__(self, destination: Sequence[str]) -> None:
        super().__init__(destination[-1])
        self.destination = list(destination)
        self.process: subprocess.Popen[bytes] | None = None
        self.created, self.log = time.time(), ""

    def _open(self) -> Streams:
        """Log in, or raise `LoginRefused` if that is refused, or has been since this process began."""
        turn = self.home.lock(f"ssh-{digest_of(self.destination)[:32]}")
        note = Path(f"{turn.lock_file}.refused")
        with ExitStack() as held:
            if self.has_worked:  # After an outage, all processes come back at once.
                with suppress(Timeout):
                    held.enter_context(turn.acquire(TURN_SECONDS))
            earlier = read_json_or(note, Refusal())
            if self.created <= earlier.get("time", 0) <= time.time():
                raise self._refused(earlier.get("reason", ""))
            try:
                streams = super()._open()
            except (EOFError, OSError):
                reason = self.stop()
                if not is_refusal(self.log):
                    raise
                with suppress(OSError):  # which would count as an outage
                    write_json(note, Refusal(time=time.time(), reason=reason), durable=False)
                raise self._refused(reason) from None
            note.unlink(missing_ok=True)
            return streams

    def _refused(self, reason: str) -> LoginRefused:
        return LoginRefused(
            f"The SSH login to {self.name} was refused, or its prompt was not answered: {reason}",
            "It is not tried again, since sites ban repeated failures. Any job goes on. Once "
            f"`ssh {' '.join(self.destination)} true` works, run the command again, or "
            "`trainway resume` to join the job.",
        )

    def start(self, program: str) -> Streams:
        # A login shell, for the site's PATH. Any user's own shell reads this line alike.
        command = f"""bash -lc 'exec python3 -I -B -c "{program}"'"""
        # -v tells how far a login has come, and overrules a `LogLevel` that would hide a refusal.
        options = ["-v", *(word for option in OPTIONS for word in ("-o", option))]
        self.errors, self.log = tempfile.TemporaryFile(), ""  # noqa: SIM115
        # It keeps the terminal, for passwords, and ignores the Ctrl-C that it must help to obey.
        ssh = ["sh", "-c", 'trap "" INT; exec ssh "$@"', "ssh", *self.destination[:-1], *options]
        self.process = subprocess.Popen(
            [*ssh, "--", self.destination[-1], command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )
        assert self.process.stdin and self.process.stdout
        return self.process.stdin, self.process.stdout

    def stop(self) -> str:
        process, self.process = self.process, None
        if process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
            with suppress(OSError, ValueError):
                process.communicate()
            self.errors.seek(0)
            self.log = self.errors.read().decode(errors="replace")
        said = " ".join(line for line in self.log.splitlines() if not line.startswith(_VERBOSE))
        return " ".join(said.split())[-500:] or "it closed."

    def unreachable(self, reason: str) -> Unreachable:
        return Unreachable(
            f"Cannot reach {self.name} over SSH: {reason}",
            f"`ssh {' '.join(self.destination)} python3 -V` must work.",
        )
