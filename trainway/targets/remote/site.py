"""Commands and files beside a target's storage, whether that is on this machine or not."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trainway.core.errors import RunCancelled, TransientError
from trainway.core.files import file_checksum
from trainway.core.text import last_lines
from trainway.targets.remote import file_server

BLOCK_BYTES = 8 * 2**20
FILES_PER_BLOCK = 500
CHECKED_BYTES = 256 * 2**20  # by one request, unless a single file is larger
UPLOAD_TRIES = 3

FileBlock = tuple[str, int, int, int]


class Channel(Protocol):
    """A way to the file server on another machine, such as a `Connection`."""

    name: str

    def call(
        self, verb: str, *arguments: Any, content: bytes = b"", repeatable: bool = True
    ) -> Any:
        """Call one of the file server's functions, and return its result."""


class CommandResult(NamedTuple):
    """The exit status and the output of a command that has run."""

    code: int
    out: str
    err: str

    @property
    def error_text(self) -> str:
        """The end of the command's errors, or else of its output, on one line."""
        return " ".join((self.err or self.out).split())[-500:].rstrip(".")


class Site:
    """The machine beside a target's storage. Without a connection, it is this machine."""

    def __init__(self, connection: Channel | None = None) -> None:
        self.connection = connection

    def call(self, verb: str, *arguments: Any) -> Any:
        """Call one of `file_server`'s functions there."""
        if self.connection:
            return self.connection.call(verb, *arguments)
        local: Any = file_server.VERBS[verb]
        return local(*arguments)

    def run(
        self, *argv: str, stdin: str = "", cwd: str | None = None, seconds: float = 120
    ) -> CommandResult:
        """Run a command that may safely run twice, as it does if the connection drops."""
        return CommandResult(*self.call("run", argv, stdin, cwd, seconds))

    def run_once(self, argv: Sequence[str], cwd: str, lock: str | None = None) -> CommandResult:
        """Run a command that must not be repeated.

        Raise `ConnectionLost` if the connection is lost meanwhile.
        """
        arguments = list(argv), "", cwd, 300, lock
        if self.connection:
            return CommandResult(*self.connection.call("run", *arguments, repeatable=False))
        return CommandResult(*file_server.run(*arguments))

    def run_detached(self, folder: str, waiting: Callable[[], object]) -> None:
        """Run the folder's `job.sh` and wait for its end. It goes on if the connection drops."""
        self.call("remove", f"{folder}/ended")
        detached = "(bash job.sh; touch ended) </dev/null >>runner.log 2>&1 & echo $$"
        group = self.run("bash", "-c", detached, cwd=folder).out.split()[-1]
        try:
            while not self.call("exists", f"{folder}/ended"):
                waiting()
                time.sleep(0.5)
                if self.run("bash", "-c", f"kill -0 -- -{group}").code:  # the site has killed it
                    return
        except (RunCancelled, KeyboardInterrupt):
            self.run("bash", "-c", f"kill -- -{group}")
            raise

    def last_lines(self, folder: str) -> str:
        """Read the end of the logs below a folder."""
        logs = sorted(self.call("sizes", folder, r"\.log$"), reverse=True)
        text = b"".join(self.call("read", f"{folder}/{name}") for name in logs)
        return last_lines(text)

    def _write(self, pieces: list[FileBlock], content: bytes) -> None:
        if self.connection:
            self.connection.call("write", pieces, content=content)
        else:
            file_server.write(pieces, content)

    def write_texts(self, folder: str, files: Mapping[str, str]) -> None:
        contents = {name: text.encode() for name, text in files.items()}
        pieces = [(f"{folder}/{name}", 0, len(data), 0o644) for name, data in contents.items()]
        self._write(pieces, b"".join(contents.values()))

    def upload(self, folder: Path, to: str) -> None:
        """Upload a folder, which appears with the right checksums or not at all.

        A copy that was cut off goes on.
        """
        parent, name = os.path.split(to)
        scratch = f"{parent}/.{name}.partial"
        for _ in range(UPLOAD_TRIES):
            self._send_the_rest(folder, scratch)
            try:
                damaged = list(self._damaged(folder, scratch))
            except FileNotFoundError:  # another machine has published the same folder
                continue
            if not damaged:
                self.call("publish", scratch, to)
                return
            for path in damaged:
                self.call("remove", path)
        raise TransientError(
            f"The copy of {folder} in {to} is damaged each time.",
            "Check that disk.",
            code="target.damaged_upload",
        )

    def _damaged(self, folder: Path, copy: str) -> Iterator[str]:
        batch: dict[str, int] = {}
        size, files = 0, _files_in(folder)
        for count, (name, path) in enumerate(files.items(), 1):
            batch[f"{copy}/{name}"], size = file_checksum(path), size + path.stat().st_size
            if size >= CHECKED_BYTES or len(batch) >= FILES_PER_BLOCK or count == len(files):
                found = zip(batch, self.call("checksums", list(batch)), strict=True)
                yield from (there for there, checksum in found if checksum != batch[there])
                batch, size = {}, 0

    def _send_the_rest(self, folder: Path, scratch: str) -> None:
        pieces: list[FileBlock] = []
        content = bytearray()
        for piece, block in _blocks(folder, scratch, self.call("sizes", scratch)):
            pieces.append(piece)
            content += block
            if len(content) >= BLOCK_BYTES or len(pieces) >= FILES_PER_BLOCK:
                self._write(pieces, bytes(content))
                pieces, content = [], bytearray()
        self._write(pieces, bytes(content))

    def download(self, path: str, into: Path) -> None:
        """Download a file or a folder."""
        inside = self.call("sizes", path)
        for source, file in ({f"{path}/{n}": into / n for n in inside} or {path: into}).items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                while block := self.call("read", source, copy.tell(), BLOCK_BYTES):
                    copy.write(block)


def _files_in(folder: Path) -> dict[str, Path]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path for name, path in named.items() if "__pycache__" not in name}


def _blocks(folder: Path, to: str, there: Mapping[str, int]) -> Iterator[tuple[FileBlock, bytes]]:
    for name, path in _files_in(folder).items():
        about = path.stat()
        if there.get(name) == about.st_size:
            continue
        with path.open("rb") as file:
            for offset in range(there.get(name, 0), about.st_size or 1, BLOCK_BYTES):
                file.seek(offset)
                block = file.read(BLOCK_BYTES)
                yield (f"{to}/{name}", offset, len(block), about.st_mode & 0o777), block
