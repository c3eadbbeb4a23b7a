"""What Trainway does on a login node or in a pod. This file is sent there, and `serve` is called.

So it uses only the standard library of Python 3.6, which is what some login nodes have.
"""

import errno
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

GREETING = b"trainway is listening\n"
LATE_SECONDS = 65  # as in `trainway.runtime.shared_files`, which says why
# A job that is submitted from inside another must not inherit that one's settings.
OF_ANOTHER_JOB = re.compile(
    r"SLURM_(?!CONF$|CONF_SERVER$|JWT$)|SLURMD_|SRUN_|PMIX?_|OMPI_COMM_|PBS_(JOB|NODE|ARRAY|TASK|O_)"
    r"|S(QUEUE|ACCT|CANCEL|INFO)_"  # a user's filters would hide jobs
    r"|TRAINWAY_(ATTEMPT|STARTING|JOB|FIRST)|PREFECT_|(LOCAL_)?(RANK|WORLD_SIZE)$|MASTER_(ADDR|PORT)$"
)


def _variables() -> "dict[str, str]":
    env = {name: value for name, value in os.environ.items() if not OF_ANOTHER_JOB.match(name)}
    if not env.get("MLFLOW_TRACKING_URI", "http").startswith("http"):
        del env["MLFLOW_TRACKING_URI"]  # SQLite is not safe from another host
    return env


def run(
    argv: "list[str]",
    stdin: str = "",
    cwd: "str | None" = None,
    seconds: float = 120,
    lock: "str | None" = None,
) -> "tuple[int, str, str]":
    """Run a command, and return its exit status, output and errors.

    The status is 124 if it timed out, and 127 if it is absent.

    With a `lock`, it first waits for an earlier command whose caller may have died.
    """
    with open(lock or os.devnull, "a") as held:
        with suppress(OSError):  # Lustre may be mounted without locks
            if lock:
                fcntl.flock(held, fcntl.LOCK_EX)
        try:
            done = subprocess.run(  # noqa: UP022
                argv,
                input=stdin.encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=_variables(),
                timeout=seconds,
                pass_fds=[held.fileno()] if lock else [],
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return 124, "", f"{argv[0]} timed out after {seconds:g} s"
        except (FileNotFoundError, PermissionError) as error:
            return 127, "", f"{error.filename}: {error.strerror}"
    return (
        done.returncode,
        done.stdout.decode(errors="replace"),
        done.stderr.decode(errors="replace"),
    )


def start(folder: str, arguments: "list[str]", lock: str) -> None:
    """Start the folder's `job.sh` so that it outlives this login, unless `lock` shows that it was.

    The job holds that lock for as long as it lives, and the file has its process id.
    """
    _once_visible(os.stat, os.path.join(folder, "job.sh"))
    make_folder(os.path.dirname(lock))
    with open(lock, "a") as held, open(os.path.join(folder, "runner.log"), "ab") as log:
        if held.tell():
            return
        fcntl.flock(held, fcntl.LOCK_EX)
        job = subprocess.Popen(
            ["bash", "job.sh", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=_variables(),
            pass_fds=[held.fileno()],
            start_new_session=True,
        )
        held.write(str(job.pid))


def is_locked(path: str) -> bool:
    """Tell whether a process holds this lock. Ask on its own host, since not every mount shares locks."""
    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def exists(path: str) -> bool:
    """Look for a name in its folder's listing. NFS would remember a name that it did not find."""
    parent, name = os.path.split(os.path.abspath(path))
    try:
        is_listed = not name or name in _once_visible(os.listdir, parent)
    except PermissionError:
        return os.path.exists(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return is_listed and (not os.path.islink(path) or os.path.exists(path))


def _once_visible(action: "Callable[[str], Any]", path: str) -> Any:
    """Apply `action` to a path, and wait while this host still takes a listed name for absent."""
    deadline, pause = time.monotonic() + LATE_SECONDS, 0.01
    while True:
        try:
            return action(path)
        except OSError as error:
            may_be_late = error.errno in (errno.ENOENT, errno.ESTALE)
            if not may_be_late or time.monotonic() > deadline or not exists(path):
                raise
        time.sleep(pause)
        pause = min(2 * pause, 1)


def checksum(path: str) -> int:
    value = 0
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 22), b""):
            value = zlib.crc32(block, value)
    return value


def checksums(paths: "list[str]") -> "list[int]":
    return [checksum(path) for path in paths]


def sizes(folder: str, pattern: str = "") -> "dict[str, int]":
    found: "dict[str, int]" = {}  # noqa: UP037
    if not exists(folder):
        return found
    with suppress(FileNotFoundError):
        _once_visible(os.stat, folder)
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if re.search(pattern, path):
                with suppress(FileNotFoundError):  # a running job renames files
                    found[os.path.relpath(path, folder)] = _once_visible(os.stat, path).st_size
    return found


def read(path: str, offset: int = 0, length: int = -1) -> bytes:
    with _once_visible(lambda name: open(name, "rb"), path) as file:
        file.seek(offset)
        return file.read(length)


def write(pieces: "list[tuple[str, int, int, int]]", content: bytes) -> None:
    """Write consecutive pieces of `content` into files.

    Each piece is a path, an offset, a length and a mode. Writing it twice does no harm.
    """
    position = 0
    for path, offset, length, mode in pieces:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.seek(offset)
            file.write(content[position : position + length])
            file.truncate()
        position += length


def publish(scratch: str, folder: str) -> None:
    """Rename `scratch` to `folder`, unless someone else has finished the same folder first."""
    if not os.path.exists(folder):
        os.makedirs(scratch, exist_ok=True)
        os.rename(scratch, folder)
    shutil.rmtree(scratch, ignore_errors=True)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)


def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def make_private(root: str, names: "list[str]") -> None:
    """Create these folders in `root`, or tighten those that exist, for this account alone."""
    for path in (os.path.join(root, name) for name in names):
        os.makedirs(path, 0o700, exist_ok=True)
        with suppress(OSError):  # It is someone else's, or the file system has no modes.
            os.chmod(path, os.stat(path).st_mode & 0o7700)


VERBS = {
    verb.__name__: verb
    for verb in (
        run,
        start,
        is_locked,
        exists,
        checksum,
        checksums,
        sizes,
        read,
        write,
        publish,
        remove,
        make_folder,
        make_private,
    )
}


def send(stream: Any, header: "Mapping[str, object]", content: bytes = b"") -> None:
    """Send a message: a line of JSON, and then the bytes whose count and checksum it gives."""
    header = dict(header, bytes=len(content), crc=zlib.crc32(content))
    stream.write(json.dumps(header).encode() + b"\n" + content)
    stream.flush()


def receive(stream: Any) -> "tuple[dict[str, Any], bytes]":
    """Read a message's header and content. Raise `EOFError` if it is cut off or damaged."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line.decode())
    content = stream.read(header["bytes"])
    if len(content) < header["bytes"] or zlib.crc32(content) != header["crc"]:
        raise EOFError
    return header, content


def serve() -> None:
    """Answer the requests on standard input, until it closes."""
    out = sys.stdout.buffer
    out.write(b"\n" + GREETING)  # whatever the login scripts have printed comes before it
    out.flush()
    with suppress(EOFError, BrokenPipeError):
        while True:
            request, content = receive(sys.stdin.buffer)
            verb: Any = VERBS[request["verb"]]
            if verb is write:
                request["arguments"].append(content)
            try:
                result = verb(*request["arguments"])
            except OSError as error:
                send(out, {"error": [error.errno, error.strerror, error.filename]})
            else:
                send(
                    out, {} if verb is read else {"value": result}, result if verb is read else b""
                )
