"""Profiles for the tests' clusters, and a real sshd on loopback in front of one."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.paths import SUPPORT
from tests.support.processes import wait_for
from trainway.servers.addresses import free_port


def profile(file="site.yaml", **settings):
    Path(file).write_text(json.dumps(settings, default=str))
    return str(Path(file).absolute())


def queued():
    return subprocess.check_output(["squeue", "-h"], text=True)


def power(verb, node):
    folder = Path(os.environ["SLURM_CONF"]).parents[1]
    subprocess.run([SUPPORT / "slurm-cluster", verb, folder, node], check=True)


@contextmanager
def sshd(folder, env, settings=""):
    """Yields the profile's `ssh`, and the daemon. Its login prints a banner.

    `settings` are lines of sshd_config, and overrule the usual ones.
    """
    if not (daemon := shutil.which("sshd", path="/usr/sbin:/usr/bin")) or os.geteuid():
        pytest.skip("needs sshd, and root")
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    Path("/run/sshd").mkdir(exist_ok=True)
    port = free_port()
    (folder / "sshd_config").write_text(
        f"{settings}\nLogLevel VERBOSE\n"
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile {folder}/pid\n"
        f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
        f"SetEnv {' '.join(f'{name}={value}' for name, value in env.items())}\n"
        'ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "config").write_text(
        f"Host login\n HostName 127.0.0.1\n Port {port}\n IdentityFile {folder}/user\n BatchMode yes\n"
        f" UserKnownHostsFile {folder}/known\n StrictHostKeyChecking accept-new\n"
    )
    argv = [daemon, "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
    with subprocess.Popen(argv) as process:
        try:
            wait_for((folder / "pid").exists, 30)
            yield ["-F", str(folder / "config"), "login"], process
        finally:
            process.terminate()


def failed_logins(folder):
    """How many connections to the sshd of this folder have not been accepted."""
    log = (folder / "sshd.log").read_text()
    return log.count("Connection from ") - log.count("Accepted publickey ")


def drop_sessions(daemon):
    for session in psutil.Process(daemon.pid).children():
        with suppress(psutil.NoSuchProcess):
            session.kill()
