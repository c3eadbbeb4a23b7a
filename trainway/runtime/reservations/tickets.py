"""The files through which a machine's accounts see each other's reservations.

Each job has a ticket: a file of its own in a folder that is sticky and root's, so that no other
account can change, replace or redirect it. The ticket counts while its file is locked, and the system
frees that lock when the job's processes die. A change is a new line, so nobody reads half of one.

What another account has written is only ever compared and shown. It names no path and no command,
and its owner is the file's.
"""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import re
import stat
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from trainway.core.files import digest_of
from trainway.runtime.reservations.allocation import enclosing_allocation

FOLDER_VARIABLE = "TRAINWAY_QUEUE_FOLDER"
# systemd empties a user's part of /dev/shm at logout, and not every /run/lock is open to all.
FOLDER = "/var/tmp"
MAX_LINE_BYTES = 16 * 2**10
KEPT_SECONDS = 60  # for which a ticket that is `kept` outlasts its job
SILENT_SECONDS = 30  # after which a waiting job, as one that is suspended, loses its place
TOUCH_SECONDS = 5

WAITING, RUNNING = "waiting", "running"
BLOCKED = "blocked"  # It waits for other programs' GPUs, so later jobs need not wait for it.
KEPT = "kept"  # Its job has ended, and the run's next job is about to take its place.
_WORD = re.compile(r"[A-Za-z0-9][\w./-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Ticket:
    """What one job holds, or waits for. It asks for `gpus`, and would start with `min_gpus`."""

    name: str
    run: str  # the `run_key` of its run
    priority: int = 0
    arrived: float = 0
    cores: int = 0
    megabytes: int = 0
    gpus: int = 0
    min_gpus: int = 0
    gpu_ids: list[str] = field(default_factory=list)  # that it holds, or else may choose from
    state: str = WAITING
    since: float = 0  # in that state
    # These two are the file's, and not stored in it.
    uid: int = field(default_factory=os.getuid)
    file: str = ""

    @property
    def holds(self) -> bool:
        return self.state in (RUNNING, KEPT)

    @property
    def place(self) -> tuple[int, float, str]:
        """The key by which waiting tickets are sorted."""
        return -self.priority, self.arrived, self.run

    @property
    def user(self) -> str:
        try:
            return pwd.getpwuid(self.uid).pw_name
        except KeyError:
            return str(self.uid)


def run_key(run_id: str) -> str:
    """Return the word by which a run's tickets are recognised, and which does not reveal its id."""
    return digest_of(run_id)[:16]


def is_word(text: object) -> bool:
    """Tell whether a ticket may hold this as a name or as a GPU's id."""
    return isinstance(text, str) and bool(_WORD.fullmatch(text))


def _folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or FOLDER)


def _prefix() -> str:
    """Return how tickets' names begin. The jobs inside an allocation have a queue of their own."""
    allocation = enclosing_allocation()
    return f"trainway-queue.{digest_of(allocation.name)[:16] if allocation else 'machine'}."


class TicketFile:
    """This process's ticket. Its children share the lock, if they are started with open files."""

    def __init__(self) -> None:
        self.name = _prefix() + uuid.uuid4().hex
        self._path = _folder() / self.name
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(self._path, flags, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)  # before another account can open it
        os.fchmod(self._descriptor, 0o644)
        os.set_inheritable(self._descriptor, True)
        self._closed = threading.Event()
        self._toucher = threading.Thread(target=self._show_life, daemon=True)
        self._toucher.start()

    def write(self, ticket: Ticket) -> None:
        stored = {key: value for key, value in asdict(ticket).items() if key not in ("uid", "file")}
        os.write(self._descriptor, json.dumps(stored).encode() + b"\n")

    def _show_life(self) -> None:
        """Keep the file's time fresh, for the other jobs and for whatever cleans up old files."""
        while not self._closed.wait(TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(self._descriptor)

    def close(self, remove: bool = True) -> None:
        self._closed.set()
        self._toucher.join()
        if remove:
            remove_ticket(self.name)
        os.close(self._descriptor)


def remove_ticket(name: str) -> None:
    with suppress(OSError):
        os.unlink(_folder() / name)


def read_tickets() -> list[Ticket]:
    """Read the tickets that count, in the queue's order, and remove this account's dead ones."""
    prefix, tickets = _prefix(), []
    with suppress(OSError):
        for name in os.listdir(_folder()):
            if name.startswith(prefix):
                with suppress(OSError):
                    tickets.append(_read(name))
    return sorted(filter(None, tickets), key=lambda ticket: ticket.place)


def _read(name: str) -> Ticket | None:
    # A link would lead to a file of the reader's, and a pipe would block.
    descriptor = os.open(_folder() / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        about = os.fstat(descriptor)
        if not stat.S_ISREG(about.st_mode) or about.st_nlink != 1:
            return None
        age, is_locked = abs(time.time() - about.st_mtime), _is_locked(descriptor)
        if not is_locked and age > KEPT_SECONDS:
            if about.st_uid == os.getuid():
                remove_ticket(name)
            return None
        start = max(0, os.fstat(descriptor).st_size - MAX_LINE_BYTES)
        lines = os.pread(descriptor, MAX_LINE_BYTES, start).split(b"\n")[:-1]
    finally:
        os.close(descriptor)
    ticket = parse_ticket(lines[-1], about.st_uid, name) if lines else None
    if not ticket or ticket.state == KEPT:
        return ticket if age <= KEPT_SECONDS else None
    return ticket if is_locked and (ticket.holds or age <= SILENT_SECONDS) else None


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def parse_ticket(line: bytes, uid: int, file: str) -> Ticket | None:
    """Parse a ticket's line, or return None if any part of it is not what a job writes.

    Keys that a later release may add are ignored.
    """
    try:
        stored = {**json.loads(line), "uid": uid, "file": file}
        ticket = Ticket(**{one.name: stored[one.name] for one in fields(Ticket)})
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    counts = ticket.cores, ticket.megabytes, ticket.gpus, ticket.min_gpus
    numbers = ticket.priority, ticket.arrived, ticket.since
    is_valid = (
        ticket.state in (WAITING, BLOCKED, RUNNING, KEPT)
        and isinstance(ticket.gpu_ids, list)
        and all(map(is_word, [ticket.name, ticket.run, *ticket.gpu_ids]))
        and all(type(count) is int and 0 <= count < 2**40 for count in counts)
        and all(type(number) in (int, float) and abs(number) < 2**40 for number in numbers)
    )
    return ticket if is_valid else None
