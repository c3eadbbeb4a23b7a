"""Reaching a login node through the system's `ssh`.

The user's configuration, jump hosts, agent and shared connections apply, and a second factor is
asked for once.
"""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from trainway.core.errors import BadInput
from trainway.targets.remote.connection import Connection, Streams
from trainway.targets.remote.site import Site

OPTIONS = ("ServerAliveInterval=15", "ConnectTimeout=30", "RequestTTY=no", "RemoteCommand=none")


@cache
def login_node(destination: tuple[str, ...]) -> Site:
    """Return the shared `Site` for an SSH destination.

    Without a destination, this machine is the login node.
    """
    return Site(SshConnection(destination) if destination else None)


class SshConnection(Connection):
    """A connection to the file server through one `ssh` process."""

    def __init__(self, destination: Sequence[str]) -> None:
        super().__init__(destination[-1])
        self.destination = list(destination)
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, program: str) -> Streams:
        # A login shell, for the site's PATH. Any user's own shell reads this line alike.
        command = f"""bash -lc 'exec python3 -I -B -c "{program}"'"""
        options = [word for option in OPTIONS for word in ("-o", option)]
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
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
        if not process:
            return "it closed."
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        with suppress(OSError, ValueError):
            process.communicate()
        self.errors.seek(0)
        return " ".join(self.errors.read().decode(errors="replace").split())[-500:] or "it closed."

    def unreachable(self, reason: str) -> BadInput:
        return BadInput(
            f"Cannot reach {self.name} over SSH: {reason}",
            f"`ssh {' '.join(self.destination)} python3 -V` must work.",
            code="ssh.unreachable",
        )
