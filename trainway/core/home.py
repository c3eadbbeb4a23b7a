"""Where Trainway keeps its state."""

from __future__ import annotations

import os
import secrets
import socket
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trainway.core.errors import BadInput
from trainway.core.files import check_format, read_json_or, write_json

FORMAT = 1
SERVERS_LOCK, SERVERS_FILE = "up", "servers.json"
STARTED_FILE = "servers-started.json"  # the names of those that are not a team's
SECRET_FILE, MIN_SECRET = "secret", 32
# The folders that hold users' data, and so are kept private: in a target's storage, and in a home.
STORAGE_FOLDERS = [
    "cache",
    "code",
    "datasets",
    "doctor",
    "downloads",
    "environments",
    "runs",
    "scratch",
]
FOLDERS = [
    *STORAGE_FOLDERS,
    "audits",
    "drift",
    "logs",
    "mlflow",
    "operations",
    "prefect",
    "schedules",
    "targets",
    "uploads",
]
NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "cifs", "smb", "beegfs", "ceph", "panfs", "wekafs")


@dataclass(frozen=True)
class Home:
    """The folder that holds runs, datasets, caches and the servers' databases."""

    root: Path

    @classmethod
    def open(cls, root: Path | None = None) -> Home:
        """Open the home at `root`, or else at `TRAINWAY_HOME`.

        It is created on first use, and made private.
        """
        home = cls(root.expanduser().absolute() if root else usual_root())
        marker = home / "home.json"
        try:
            stored: dict[str, object] = read_json_or(marker, {})
            # It says nothing that cannot be found out again.
            if not isinstance(stored.get("format"), int):
                home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_json(marker, stored := {"format": FORMAT, "host": socket.gethostname()})
            _make_private(home.root)
        except OSError as error:
            raise BadInput(
                f"Cannot keep state in {home.root}: {error.strerror}.",
                "Set TRAINWAY_HOME to a folder that you can write to.",
                code="home.not_writable",
            ) from error
        owner = check_format(stored, FORMAT, marker).get("host")
        if owner != socket.gethostname() and is_on_network(home.root):
            raise BadInput(
                f"{home.root} is on a network file system and belongs to the host {owner}: "
                "its SQLite databases and locks are not safe from two hosts.",
                f"Log in to {owner}, or set TRAINWAY_HOME to another folder. "
                f"If {owner} is gone for good, delete {marker}.",
                code="home.other_host",
            )
        return home

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def lock(self, name: str) -> FileLock:
        """Return a lock between processes, which the system frees if its holder dies."""
        (self / "locks").mkdir(exist_ok=True)
        return FileLock(self / "locks" / name)

    def secret(self) -> str:
        """Return the token that signs the home's owner in to its servers. It is made on first use."""
        with self.lock(SECRET_FILE):
            with open(self / SECRET_FILE, "a+", opener=_open_privately) as file:
                file.seek(0)
                if len(secret := file.read().strip()) < MIN_SECRET:
                    file.truncate(0)
                    file.write(secret := secrets.token_hex(MIN_SECRET))
            return secret


def usual_root() -> Path:
    """Return the folder that `TRAINWAY_HOME` names, or else the default one. It need not exist."""
    return Path(os.environ.get("TRAINWAY_HOME") or "~/.trainway").expanduser().absolute()


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _make_private(root: Path) -> None:
    """Shut other accounts out of a folder, or out of Trainway's parts of one that is not ours alone."""
    about = root.stat()
    if not about.st_mode & 0o077:
        return
    is_ours = about.st_uid == os.getuid() and not about.st_mode & stat.S_ISVTX
    for folder in [root] if is_ours else [root / name for name in FOLDERS]:
        with suppress(OSError):  # Some file systems have no modes, and some are read-only.
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~0o077)


def is_on_network(path: Path) -> bool:
    """Tell whether a path lies on a network file system, such as NFS or Lustre."""
    import psutil  # noqa: PLC0415 (start-up time)

    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    innermost = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and any(kind in innermost.fstype for kind in NETWORK_FILE_SYSTEMS)


def starting_folder() -> Path:
    """Return the folder that relative paths start from.

    Workers run flows in an empty temporary folder, so `trainway up` passes on the folder that it
    was started in.
    """
    return Path(os.environ.get("TRAINWAY_STARTING_FOLDER") or Path.cwd())


def running_servers(home: Home) -> dict[str, str]:
    """Return the addresses of `trainway up`'s servers by name, or nothing unless its process holds the lock."""
    try:
        with home.lock(SERVERS_LOCK).acquire(timeout=0.03, poll_interval=0.01):
            return {}
    except Timeout:
        return read_json_or(home / SERVERS_FILE, {})


def is_own_server(home: Home, name: str, url: str) -> bool:
    """Tell whether `trainway up` has started the server at this address, and not only uses it."""
    is_that = running_servers(home).get(name) == url.rstrip("/").replace(
        "//localhost:", "//127.0.0.1:"
    )
    return is_that and name in read_json_or(home / STARTED_FILE, [])
