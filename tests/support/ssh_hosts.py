"""Two hosts with a real sshd each, and the faults that they can meet.

Each has its own network, name, processes and /var/tmp, and so its own queue. A third network is their
switch, from which the tests' ssh connects. The storage stays reachable when a cable is pulled.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.processes import wait_for

ADDRESSES = {"switch": "10.77.0.1", "box1": "10.77.0.11", "box2": "10.77.0.12"}
BOXES = "box1", "box2"
PATH = f"{os.environ['PATH']}:/usr/sbin"
# As Debian installs it, a host's own name leads to loopback.
BOOT = """hostname "$0" && mount -t tmpfs -o mode=1777 tmpfs /var/tmp
printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$0" >"$1/$0.hosts" && mount --bind "$1/$0.hosts" /etc/hosts
exec "$2" -D -f "$1/sshd_config" -E "$1/$0.log" -o "PidFile $1/$0.pid"
"""


class SshHosts:
    def __init__(self, folder):
        self.folder, self.key, self.booted = folder, uuid.uuid4().hex[:8], {}

    def entry(self, host):
        return shlex.join(["-F", str(self.folder / "config"), host])

    def profile(self, storage, hosts=BOXES, **more):
        entries = list(map(self.entry, hosts))
        return {
            "kind": "ssh",
            "hosts": entries,
            "storage": storage,
            "python": sys.executable,
        } | more

    def run(self, host, command):
        argv = ["ssh", *shlex.split(self.entry(host)), command]
        return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def _network(self, host):
        return f"ssh-{self.key}-{host}"

    def _ip(self, host, command):
        ip = shutil.which("ip", path=PATH)
        subprocess.run([ip, "-n", self._network(host), *command.split()], check=True)

    def start(self):
        folder = self.folder
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        Path("/run/sshd").mkdir(exist_ok=True)
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\n"
            f"PasswordAuthentication no\nSetEnv HOME={folder}/home OMP_WAIT_POLICY=PASSIVE\n"
        )
        (folder / "home").mkdir()
        through = f"nsenter --net=/run/netns/{self._network('switch')} socat - TCP:%h:%p,connect-timeout=3"
        (folder / "config").write_text(
            "".join(f"Host {host}\n HostName {ADDRESSES[host]}\n" for host in BOXES)
            + f"Host *\n ProxyCommand {through}\n IdentityFile {folder}/user\n BatchMode yes\n"
            f" UserKnownHostsFile {folder}/known\n StrictHostKeyChecking accept-new\n"
        )
        for host, address in ADDRESSES.items():
            subprocess.run(
                [shutil.which("ip", path=PATH), "netns", "add", self._network(host)], check=True
            )
            if host == "switch":
                self._ip(host, "link add eth0 type bridge")
            else:
                self._ip(
                    "switch",
                    f"link add {host} type veth peer name eth0 netns {self._network(host)}",
                )
                self._ip("switch", f"link set {host} master eth0 up")
            for command in (
                "link set lo up",
                f"address add {address}/24 dev eth0",
                "link set eth0 up",
            ):
                self._ip(host, command)
        self.restore()

    def boot(self, host):
        (self.folder / f"{host}.pid").unlink(missing_ok=True)
        argv = ["nsenter", f"--net=/run/netns/{self._network(host)}", "unshare", "--uts", "--mount"]
        argv += ["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", BOOT, host]
        self.booted[host] = subprocess.Popen([*argv, self.folder, shutil.which("sshd", path=PATH)])
        wait_for((self.folder / f"{host}.pid").exists, 30)

    def cut_power(self, host):
        process = self.booted.pop(host)
        process.kill()
        process.wait()

    def unplug(self, host):
        self._ip("switch", f"link set {host} nomaster")

    def plug(self, host):
        self._ip("switch", f"link set {host} master eth0")

    def restore(self):
        for host in BOXES:
            self.plug(host)
            if host not in self.booted:
                self.boot(host)

    def stop(self):
        for host in list(self.booted):
            self.cut_power(host)
        for host in ADDRESSES:
            subprocess.run([shutil.which("ip", path=PATH), "netns", "delete", self._network(host)])


@contextmanager
def two_hosts():
    if os.geteuid() or not all(shutil.which(name, path=PATH) for name in ("sshd", "socat", "ip")):
        pytest.skip("needs sshd, socat, iproute2 and root")
    with tempfile.TemporaryDirectory() as folder:
        hosts = SshHosts(Path(folder))
        try:
            hosts.start()
            yield hosts
        finally:
            hosts.stop()
