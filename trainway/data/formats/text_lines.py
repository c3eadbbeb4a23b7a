"""The lines of a file of rows, which may be gzipped and in any encoding."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trainway.core.errors import BadInput, Question
from trainway.core.text import (
    OTHER_LATIN,
    explaining_decode_errors,
    foreign_cells,
    possible_encodings,
)
from trainway.data.formats import workbooks

MAX_LINE_BYTES = 2**27
MAX_EXPANSION, FREELY_UNPACKED = 200, 2**27  # Real tables unpack to 3 to 30 times their size.
BLOCK, BLOCKS_SAMPLED = 2**20, 2

# How a stored version that names no encoding is read: as Unicode, or else as Windows-1252.
# Versions of releases up to 0.2 may have lines of both in one file.
UNICODE_OR_WESTERN = "unicode-or-cp1252"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(UNICODE_OR_WESTERN, _as_western)


@contextmanager
def _bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if name.lower().endswith(".gz") else path.open("rb") as file:
            yield file  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(
            f"{name} is damaged or cut short: {error}.", "Copy it again.", code="table.damaged_file"
        ) from error


def read_blocks(path: Path, name: str) -> Iterator[bytes]:
    """Yield a file's bytes in blocks, and refuse it as soon as it is over a limit."""
    most = max(FREELY_UNPACKED, MAX_EXPANSION * path.stat().st_size)
    line_bytes = 0
    with _bytes(path, name) as file:
        while block := file.read(BLOCK) + file.readline(BLOCK):
            last_break = max(block.rfind(b"\n"), block.rfind(b"\r"))
            line_bytes = line_bytes + len(block) if last_break < 0 else len(block) - last_break - 1
            if line_bytes > MAX_LINE_BYTES:
                raise BadInput(
                    f"{name} has a line that is over the limit of {MAX_LINE_BYTES >> 20} MiB.",
                    code="table.line_too_long",
                )
            if file.tell() > most:
                raise BadInput(
                    f"{name} unpacks to over {MAX_EXPANSION} times its size, which is the limit.",
                    "If that is right, unpack it yourself.",
                    code="table.unpacks_too_far",
                )
            yield block


def file_encoding(path: Path, name: str, given: str | None) -> str:
    """Check a file against the limits, and return the encoding that is `given`, or else detected.

    Raises:
        BadInput: If it is damaged or over a limit, or mixes two encodings.
        Question: If it has too few words to tell.
    """
    sample: list[bytes] = []
    for block in read_blocks(path, name):
        if len(sample) < BLOCKS_SAMPLED and (not block.isascii() or b"\0" in block):
            sample.append(block)
    if given and given != UNICODE_OR_WESTERN:
        return given
    found, *rivals = possible_encodings(raw := b"".join(sample))
    if found.startswith(("utf-16", "utf-32")):
        return found
    cells = foreign_cells(raw)
    others = [cell for cell in cells if cell.decode(errors="ignore").encode() != cell]
    if given:
        return "cp1252" if len(others) > len(cells) / 2 else given
    if 0 < len(others) <= len(cells) / 2 and not found.startswith("utf-8"):
        raise BadInput(
            f"{name} mixes UTF-8 with another encoding, as in {others[0][:40].decode(errors='replace')!r}.",
            "Save all of it as UTF-8, or set data.encoding.",
            code="file.wrong_encoding",
        )
    if rivals:
        word = max(cells, key=len)[:40]
        raise Question(
            f"{name} is not UTF-8, and its words do not show which encoding it has.",
            "data.encoding",
            {one: f"it says {word.decode(one, 'ignore')!r}" for one in (found, *rivals)},
            code="file.ambiguous_encoding",
        )
    return found.removesuffix("-sig")


def shared_encodings(paths: Mapping[str, Path], given: str | None) -> dict[str, str | None]:
    """Return the encoding to open each of a source's files with, or None to detect it then.

    A file with too few words to tell takes the code page that the others show.
    """
    encodings: dict[str, str | None] = dict.fromkeys(paths, given)
    if given or len(paths) < 2:
        return encodings
    found: dict[str, str | None] = {}
    for name, path in paths.items():
        if not name.lower().endswith((".parquet", *workbooks.SUFFIXES)):
            try:
                found[name] = file_encoding(path, name, None)
            except Question:
                found[name] = None
    shown = {one for one in found.values() if one and not one.startswith("utf")}
    if len(pages := shown - {"cp1252"} or shown) == 1:
        page = pages.pop()
        unsure = (None, "cp1252") if page in OTHER_LATIN else (None,)
        found |= {name: page for name, one in found.items() if one in unsure}
    return encodings | found


def read_lines(path: Path, name: str, encoding: str) -> Iterator[str]:
    """Yield a file's lines, in the encoding that `file_encoding` has returned.

    Raises:
        BadInput: If the file cannot be decoded.
    """
    codec, errors = ("utf-8", encoding) if encoding == UNICODE_OR_WESTERN else (encoding, "strict")
    with (
        explaining_decode_errors(name, codec),
        _bytes(path, name) as file,
        io.TextIOWrapper(file, codec, errors) as text,
    ):
        for line in text:
            yield line.lstrip("\ufeff").rstrip("\x1a")  # Joined files keep their marks.
