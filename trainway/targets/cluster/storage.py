"""A cluster's shared file system, and running a program beside it on the login node."""

import json
import shlex
import uuid
from typing import Any

from trainway.core.errors import TrainwayError
from trainway.core.home import Home
from trainway.core.progress import Progress
from trainway.execution.subprocesses import unwrap_reply
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.settings import ClusterProfile
from trainway.targets.cluster.ssh import SshConnection, login_node
from trainway.targets.remote.storage import RemoteStorage


class ClusterStorage(RemoteStorage):
    """The profile's storage folder, reached through the login node."""

    def __init__(self, profile: ClusterProfile, home: Home, offline: bool) -> None:
        super().__init__(login_node(tuple(profile.ssh)), str(profile.storage), home, offline)
        self.profile = profile
        if isinstance(self.site.connection, SshConnection):
            self.site.connection.home = home

    def call(self, module: str, request: Any, python: str, label: str, progress: Progress) -> Any:
        """Send a request to a program on the login node, and return its reply."""
        folder = self.path(f"scratch/call-{uuid.uuid4().hex}")
        python = python if python.startswith("/") else self.profile.python or python
        lines = batch_script.shell_lines(self.profile, PYTHONPATH=self.library())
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
