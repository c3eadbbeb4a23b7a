"""Unpacking zip and tar archives, never outside their folder."""

from __future__ import annotations

import lzma
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from trainway.core.caches import discard, read_cached, write_cached
from trainway.core.errors import BadInput
from trainway.core.files import require_room
from trainway.core.progress import Progress
from trainway.data.report.findings import Findings
from trainway.data.sources.listing import Entry, entry_for, fingerprint, list_files, require_few

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_EXPANSION = 200  # times the archive's size, once past the first GiB
BLOCK_BYTES = 512  # that even an empty file counts as
FILES, FINISHED = "files", "finished.json"
BESIDE_DOWNLOAD = ".unpacked"  # the folder that takes a downloaded archive's place
CURSOR_SECONDS = 0.2
_DAMAGE = (
    NotImplementedError,
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
)

Member = tuple[str, int, IO[bytes]]


def is_archive(file: Path) -> bool:
    if file.name.lower().endswith(SUFFIXES):
        return True
    return not file.suffix and (zipfile.is_zipfile(file) or tarfile.is_tarfile(file))


def unpack_archive(archive: Path, folder: Path, progress: Progress) -> Path:
    """Unpack an archive within `folder`, and return the folder of its files.

    Work that was interrupted there resumes.

    Raises:
        BadInput: If the archive is damaged, encrypted, too large, or reaches outside its folder.
    """
    if not is_unpacked(folder):
        _unpack(
            archive,
            folder / FILES,
            Cursor(folder, entry_for(str(archive), is_managed=True)),
            progress,
        )
        write_cached(folder / FINISHED, _fingerprint(folder))
    return folder / FILES


def is_unpacked(folder: Path) -> bool:
    """Tell whether unpacking has finished in a folder.

    Files that have been damaged since are removed.
    """
    if not (folder / FINISHED).exists():
        return False
    if not (is_whole := read_cached(folder / FINISHED) == _fingerprint(folder)):
        discard(folder)
    return is_whole


def _fingerprint(folder: Path) -> str:
    return fingerprint(list_files(folder / FILES, Findings(), is_managed=True))


class Cursor:
    """The saved count of an archive's members that have been written, from which unpacking resumes."""

    def __init__(self, folder: Path, archive: Entry) -> None:
        self.path, self.stamp = folder / "cursor.json", archive.stamp.hex()
        self.done: int
        stamp, self.done = read_cached(self.path) or (None, 0)
        if stamp != self.stamp:
            discard(folder)
            self.done = 0
        self._saved_at = time.monotonic()

    def advance(self, done: int) -> None:
        self.done = max(done, self.done)
        if time.monotonic() - self._saved_at > CURSOR_SECONDS:
            self.save()

    def save(self) -> None:
        with suppress(OSError):  # On a full disk, a little work is repeated.
            write_cached(self.path, [self.stamp, self.done])
        self._saved_at = time.monotonic()


def _unpack(archive: Path, folder: Path, cursor: Cursor, progress: Progress) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    size = archive.stat().st_size
    room = max(2**30, size * MAX_EXPANSION)
    try:
        # A zip says what it holds. A tar is at least as large as itself.
        declared = _zip_size(archive) if _is_zip(archive) else size
        if declared > room:
            raise _too_large(archive)
        written = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        require_room(folder, max(0, declared - written), f"Unpacking {archive.name}")
        with archive.open("rb") as raw:
            members = _zip_members if _is_zip(archive) else _tar_members
            for count, (name, length, content) in enumerate(members(raw), 1):
                require_few(count)
                path = PurePosixPath(name.replace("\\", "/"))
                if path.is_absolute() or ".." in path.parts:
                    raise BadInput(
                        f"{archive} holds {name!r}, which lies outside its folder.",
                        code="archive.unsafe_path",
                    )
                room -= max(length, BLOCK_BYTES)
                if room < 0:
                    raise _too_large(archive)
                _write(content, length, folder / path, is_written=count <= cursor.done)
                cursor.advance(count)
                progress(f"Unpacking {archive.name}", raw.tell(), size)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        name = Path(error.filename).name
        raise BadInput(
            f"{archive} holds {name} as a file and as a folder.", code="archive.name_conflict"
        ) from error
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault; gzip and bz2 report damage as an OSError without a number
        raise BadInput(
            f"{archive} is damaged, cut short or not an archive: {str(error).splitlines()[0]}.",
            "Copy or download it again.",
            code="archive.damaged",
        ) from error
    finally:
        cursor.save()


def _write(content: IO[bytes], length: int, path: Path, is_written: bool) -> None:
    if is_written and path.is_file() and path.stat().st_size == length:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # The store may have a link to it.
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _is_zip(archive: Path) -> bool:
    """Tell whether an archive is a zip, and not a tar that ends in a zip or a workbook."""
    return zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive)


def _too_large(archive: Path) -> BadInput:
    return BadInput(
        f"{archive} expands to over {MAX_EXPANSION} times its size.",
        "If you trust it, unpack it and give the folder.",
        code="archive.too_large",
    )


def _zip_size(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        require_few(len(archive.infolist()))
        return sum(info.file_size for info in archive.infolist())


def _zip_members(raw: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(raw) as archive:
        for info in archive.infolist():
            if info.flag_bits & 1:
                raise BadInput(
                    f"{raw.name} is encrypted.",
                    "Unpack it and give the folder.",
                    code="archive.encrypted",
                )
            if not info.filename.endswith(("/", "\\")):
                with archive.open(info) as content:
                    yield _zip_name(info), info.file_size, content


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Decode a zip member's name.

    macOS and Linux write UTF-8 names without setting the flag that says so.
    """
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _tar_members(raw: IO[bytes]) -> Iterator[Member]:
    """Yield a tar's files.

    Links are read as copies of their targets, which tarfile seeks only inside the archive.
    """
    with tarfile.open(fileobj=raw) as archive:
        for info in archive:
            try:
                content = archive.extractfile(info)
            except (KeyError, RecursionError) as error:
                raise BadInput(
                    f"{raw.name} holds the link {info.name}, whose target is not in the archive.",
                    "Pack it with tar --dereference.",
                    code="archive.broken_link",
                ) from error
            if content:
                yield info.name, info.size, content
        # tarfile takes a cut between two members for the end. Compression has its own check.
        if archive.fileobj is raw:
            raw.seek(archive.offset)
            if raw.read(BLOCK_BYTES) != bytes(BLOCK_BYTES):
                raise EOFError("it lacks its end")
