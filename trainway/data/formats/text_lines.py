"""The lines of a file of rows, which may be gzipped and in any encoding."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trainway.core.errors import BadInput
from trainway.core.text import (
    LEGACY_ENCODING,
    decode_rows,
    detect_encoding,
    explaining_decode_errors,
)

MAX_LINE_CHARACTERS = 2**27


@contextmanager
def _bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if name.lower().endswith(".gz") else path.open("rb") as file:
            yield file  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(
            f"{name} is damaged or cut short: {error}.", "Copy it again.", code="table.damaged_file"
        ) from error


def _wide_encoding(path: Path, name: str) -> str | None:
    """Detect UTF-16 or UTF-32, whose files cannot be split into lines before they are decoded."""
    with _bytes(path, name) as file:
        start = file.read(4)
    encoding = json.detect_encoding(start)
    return None if encoding.startswith("utf-8") else encoding


def encoding_warnings(path: Path, name: str, encoding: str | None) -> list[str]:
    """Return a warning if a file is read as Windows-1252 by guess.

    Nothing in a file tells that encoding from its relatives, so the warning shows a word.
    """
    if encoding or _wide_encoding(path, name):
        return []
    with _bytes(path, name) as file:
        while block := file.read(2**20) + file.readline(MAX_LINE_CHARACTERS):
            if detect_encoding(block) != LEGACY_ENCODING:
                continue
            words = re.findall(rb'[^\s,;|"]{0,15}[\x80-\xff][^\s,;|"]*', block)
            word = next(word for word in words if detect_encoding(word) == LEGACY_ENCODING)
            shown = word[:30].decode(LEGACY_ENCODING, "replace")
            return [
                f"{name} is not UTF-8, so it is read as Windows-1252, as in {shown!r}. "
                "If that is garbled, set data.encoding, or save it as UTF-8."
            ]
    return []


def read_lines(path: Path, name: str, encoding: str | None) -> Iterator[str]:
    """Yield a file's decoded lines.

    Raises:
        BadInput: If the file is damaged, cannot be decoded, or has a line over the limit.
    """
    wide = _wide_encoding(path, name)
    known = encoding or wide
    with (
        explaining_decode_errors(name, encoding),
        _bytes(path, name) as file,
        io.TextIOWrapper(file, known or "latin-1") as text,  # Latin-1 leaves the bytes as they are.
    ):
        while block := text.read(2**16):
            rest = text.readline(MAX_LINE_CHARACTERS)
            if len(rest) == MAX_LINE_CHARACTERS:
                raise BadInput(
                    f"{name} has a line of over {MAX_LINE_CHARACTERS:,} characters.",
                    code="table.line_too_long",
                )
            block += rest
            if not known:
                block = decode_rows(block.encode("latin-1"))
            for line in io.StringIO(block):
                yield line.lstrip("\ufeff").rstrip("\x1a")  # Joined files keep their marks.
