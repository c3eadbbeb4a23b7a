"""A process that imports libraries once, and then forks programs: `python preloader.py SOCKET MODULES`.

It imports nothing of Trainway, so each fork runs the snapshot that its request names. It ends when
its socket is closed, and its forks go on.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys

MAX_REQUEST_BYTES = 2**20


def serve(connection: socket.socket, modules: list[str]) -> None:
    """Import the modules, and answer each request with the id of a fork that carries it out."""
    before = dict(os.environ)
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.enable()
    gc.freeze()
    set_by_libraries = dict(os.environ.items() - before.items())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which reaps them
    while True:
        message, files, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 2)
        if not message:
            return
        if not (pid := os.fork()):
            connection.close()
            request, (output, held) = json.loads(message), files
            os.set_inheritable(output, False)
            os.set_inheritable(held, True)
            sys.path.insert(0, request["library"])
            importlib.import_module("trainway.runtime.forks").become(
                request["argv"],
                set_by_libraries | request["env"],
                request["cwd"],
                output,
                request["orphaned"],
            )
        for file in files:
            os.close(file)
        connection.send(str(pid).encode())


if __name__ == "__main__":
    del sys.path[0]
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    os._exit(0)
