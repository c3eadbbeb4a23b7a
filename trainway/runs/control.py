"""Who may drive a run, and whether it has been asked to stop. Both work between processes."""

from pathlib import Path

import psutil
from filelock import AcquireReturnProxy, FileLock, Timeout

from trainway.core.errors import RunCancelled

CANCEL_SECONDS = 60  # how long a cancelled job is waited for


class DriverLock:
    """The lock of the one process that may drive a run. The system frees it if that one dies."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "driver.lock"

    def acquire(self, seconds: float) -> AcquireReturnProxy:
        """Take the lock for a `with` block, or raise filelock's `Timeout`."""
        return FileLock(self.path).acquire(timeout=seconds, poll_interval=0.01)

    def is_held(self) -> bool:
        try:
            # Two processes that only look may meet, so a refusal counts only if it lasts.
            with self.acquire(0.03):
                return False
        except Timeout:
            return True


class Cancellation:
    """A request to stop, kept as a file that the driver looks for."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "cancel"

    @property
    def is_requested(self) -> bool:
        return self.path.exists()

    def request(self) -> None:
        self.path.touch()

    def withdraw(self) -> None:
        self.path.unlink(missing_ok=True)

    def check(self) -> None:
        """Raise `RunCancelled` if someone has asked for it."""
        if self.is_requested:
            raise RunCancelled("The run was cancelled.")


def identity_of(pid: int | None = None) -> tuple[int, float]:
    """Return a process's id with its start time, since ids are reused. By default, this process's."""
    process = psutil.Process(pid)
    return process.pid, process.create_time()


def is_alive(process: tuple[int, float] | None) -> bool:
    """Tell whether the process that `identity_of` has identified is still running."""
    if process is None:
        return False
    try:
        found = psutil.Process(process[0])
        return abs(found.create_time() - process[1]) < 1 and found.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
