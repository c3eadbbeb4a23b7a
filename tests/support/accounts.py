"""Asking Trainway's own servers and folders as a second, real account."""

import os
import pwd
import subprocess
from contextlib import suppress

import psutil
import pytest

ASK = """
import sys, urllib.error, urllib.request
request = urllib.request.Request(sys.argv[1], headers=dict(h.split(": ") for h in sys.argv[2:]))
try:
    print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status)
except urllib.error.HTTPError as error:
    print(error.code)
"""

LISTEN = """
import contextlib, itertools, socket, sys
for address, port in itertools.product([0, 1], [0, 1]):
    with socket.socket() as one, contextlib.suppress(OSError):
        one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, address)
        one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, port)
        one.bind(("127.0.0.1", int(sys.argv[1])))
        one.listen()
        print(address, port)
"""


def as_stranger(*argv):
    if os.getuid() or not os.path.exists("/usr/bin/python3"):
        pytest.skip("Only root can act as another account, with the system's Python.")
    other = pwd.getpwnam("nobody")
    account = {"user": other.pw_uid, "group": other.pw_gid, "extra_groups": []}
    return subprocess.run(argv, cwd="/", env={}, capture_output=True, text=True, **account)


def status_for_stranger(url, *headers):
    done = as_stranger("/usr/bin/python3", "-c", ASK, url, *headers)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


def stranger_can_listen(port):
    done = as_stranger("/usr/bin/python3", "-c", LISTEN, str(port))
    assert done.returncode == 0, done.stderr
    return bool(done.stdout)


def listening(processes):
    """Each address that one of these listens on."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {one.laddr for one in process.net_connections("tcp") if one.status == "LISTEN"}
    return found
