"""The folder that the hosts share, and running Trainway's programs beside it."""

from __future__ import annotations

import shlex
import uuid
from functools import cached_property

from trainway.core.errors import BadInput
from trainway.core.home import STORAGE_FOLDERS, Home
from trainway.runtime.reservations.survey import Survey
from trainway.runtime.shared_files import LATE_SECONDS
from trainway.targets.remote.site import Site
from trainway.targets.remote.storage import StorageWithShell
from trainway.targets.ssh.hosts import AnyHost, Host, HostDown, ask_each
from trainway.targets.ssh.settings import SshProfile


class SshStorage(StorageWithShell):
    """The profile's storage folder, reached through any of its hosts."""

    def __init__(self, profile: SshProfile, home: Home, offline: bool) -> None:
        self.profile, self.hosts = profile, [Host(entry, home) for entry in profile.hosts]
        super().__init__(Site(AnyHost(self.hosts)), str(profile.storage), home, offline)
        self.python = profile.python
        self.late_seconds = LATE_SECONDS if self.hosts[1:] else 0

    def shell_lines(self, **more: str) -> list[str]:
        return self.profile.shell_lines(**more)

    def read_if_present(self, path: str) -> bytes | None:
        return super().read_if_present(path) if self.site.call("exists", path) else None

    @cached_property
    def checked_library(self) -> str:
        """The path of this release's code, once the storage is known to be writable and shared."""
        self._require_shared()
        return self.library()

    def _require_shared(self) -> None:
        """Create the storage's folders, and refuse hosts that each have their own.

        All hosts create one new folder. A file server lets only the first, whatever its clients cache.
        """
        token = self.path(f"scratch/shared-{uuid.uuid4().hex}")

        def creates_token(host: Host) -> bool:
            try:
                host.call("make_folder", self.root)
                if not self.profile.share_storage:
                    host.call("make_private", self.root, STORAGE_FOLDERS)
                host.call("make_folder", self.path("scratch"))
            except OSError as error:
                raise BadInput(
                    f"On {host.name}, cannot write in the profile's storage, {self.root}: {error.strerror}.",
                    "Choose a folder of yours.",
                    code="target.storage_not_writable",
                ) from error
            return not host.site.run("mkdir", token).code

        creators = [
            host for host, made in ask_each(self.hosts, creates_token).items() if made is True
        ]
        ask_each(creators, lambda host: host.site.run("rmdir", token))
        if creators[1:]:
            raise BadInput(
                f"{creators[0].name} and {creators[1].name} do not share the folder {self.root}.",
                "Mount one file system there on all hosts, as with NFS, or give each host a profile "
                "of its own.",
                code="ssh.storage_not_shared",
            )

    def run_program(self, host: Host, python: str, module: str, *arguments: str) -> str:
        """Run one of this release's programs on a host, and return the last line that it prints.

        Raises:
            BadInput: If it fails, which only the interpreter or the profile's `setup` would make it.
        """
        library = self.checked_library
        host.call("sizes", library, "^$")  # which waits until this host sees the folder
        lines = self.shell_lines(PYTHONPATH=library)
        lines.append(shlex.join([python, "-m", module, *arguments]))
        done = host.site.run("bash", "-c", "\n".join(lines), cwd="/")
        if done.code or not done.out.strip():
            raise BadInput(
                f"On {host.name}, {python} does not run Trainway's programs: {done.error_text}.",
                "Check the profile's python and setup. A host needs Python 3.9 or newer.",
                code="environment.unusable_python",
            )
        return done.out.splitlines()[-1]

    def survey_hosts(self) -> dict[Host, Survey | HostDown]:
        """Describe each host with its queue, or say why it does not answer."""
        program, _ = "trainway.runtime.reservations.survey", self.checked_library
        python = self.profile.python or "python3"
        return ask_each(
            self.hosts, lambda host: Survey.from_json(self.run_program(host, python, program))
        )

    def live_hosts(self) -> dict[Host, Survey]:
        """Describe the hosts that answer."""
        surveys = self.survey_hosts()
        return {host: found for host, found in surveys.items() if isinstance(found, Survey)}
