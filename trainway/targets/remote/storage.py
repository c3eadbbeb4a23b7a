"""A target's storage, reached through the file server."""

import json
import shlex
import uuid
from abc import abstractmethod
from pathlib import Path
from typing import Any

from trainway.core.errors import TrainwayError
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.progress import Progress
from trainway.environments import snapshots
from trainway.execution.subprocesses import unwrap_reply
from trainway.runtime.job import JobState
from trainway.runtime.shared_files import LATE_SECONDS, wait_until
from trainway.targets.base import JobStatus, Storage
from trainway.targets.remote.site import Site


class RemoteStorage(Storage):
    """A storage that mirrors the home: what lies at `cache/NAME` here is put at `ROOT/cache/NAME` there."""

    late_seconds = LATE_SECONDS

    def __init__(self, site: Site, root: str, home: Home, offline: bool) -> None:
        self.site, self.root, self.home, self.offline = site, root, home, offline

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def put(self, folder: Path) -> str:
        name = folder.relative_to(self.home.root).as_posix()
        if not self.offline:
            machine = self.site.connection and self.site.connection.name
            with self.home.lock(f"put-{digest_of([machine, self.path(name)])[:32]}"):
                if not self.site.call("exists", self.path(name)):
                    folder.stat()  # one that is missing must not become an empty one
                    self.site.upload(folder, self.path(name))
        return self.path(name)

    def sizes(self, folder: str, pattern: str = "") -> dict[str, int]:
        return self.site.call("sizes", folder, pattern)

    def read(self, path: str, offset: int = 0) -> bytes:
        return self.site.call("read", path, offset)

    def has_result(self, path: str, ended: JobStatus) -> bool:
        """Tell whether a job has left a file, and wait for that if the job has succeeded."""
        patience = self.late_seconds if ended.state is JobState.SUCCEEDED else 0
        return wait_until(lambda: self.site.call("exists", path), patience)

    def checksum(self, path: str) -> int:
        return self.site.call("checksum", path)

    def fetch(self, path: str, into: Path) -> None:
        self.site.download(path, into)

    def remove(self, folder: str) -> None:
        if (done := self.site.run("rm", "-rf", "--", folder)).code:
            raise TrainwayError(
                f"Cannot delete {folder}: {done.error_text}.", code="target.delete_failed"
            )

    def library(self) -> str:
        """Upload a snapshot of this release's code, and return its path there."""
        return self.put(snapshots.take_snapshot(self.home, snapshots.library_files()))


class StorageWithShell(RemoteStorage):
    """A storage beside which programs run outside any job, as on a login node."""

    python: str | None  # the profile's

    @abstractmethod
    def shell_lines(self, **more: str) -> list[str]:
        """Render the lines that set a shell up as the profile says, and export its variables and `more`."""

    def call(self, module: str, request: Any, python: str, label: str, progress: Progress) -> Any:
        """Send a request to a program on the login node, and return its reply."""
        folder = self.path(f"scratch/call-{uuid.uuid4().hex}")
        python = python if python.startswith("/") else self.python or python
        lines = self.shell_lines(PYTHONPATH=self.library())
        lines += [shlex.join([python, "-m", module, folder])]
        files = {"request.json": json.dumps(request), "job.sh": "\n".join(lines)}
        self.site.write_texts(folder, files)
        self.site.run_detached(folder, lambda: progress(label, 0, None))
        if not self.site.call("exists", f"{folder}/reply.json"):
            raise TrainwayError(
                f"{label} failed:\n{self.site.last_lines(folder)}", code="job.subprocess_failed"
            )
        reply = json.loads(self.read(f"{folder}/reply.json"))
        self.site.run("rm", "-rf", "--", folder)
        return unwrap_reply(reply)
