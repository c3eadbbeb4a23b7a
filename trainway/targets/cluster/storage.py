"""A cluster's shared file system."""

from trainway.core.home import Home
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.settings import ClusterProfile
from trainway.targets.remote.ssh import SshConnection, login_node
from trainway.targets.remote.storage import StorageWithShell


class ClusterStorage(StorageWithShell):
    """The profile's storage folder, reached through the login node."""

    def __init__(self, profile: ClusterProfile, home: Home, offline: bool) -> None:
        super().__init__(login_node(tuple(profile.ssh)), str(profile.storage), home, offline)
        self.profile, self.python = profile, profile.python
        if isinstance(self.site.connection, SshConnection):
            self.site.connection.home = home

    def shell_lines(self, **more: str) -> list[str]:
        return batch_script.shell_lines(self.profile, **more)
