"""Turning the bytes of users' files and of logs into text."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager

from trainway.core.errors import BadInput
from trainway.core.privacy import redact

SAMPLE_BYTES = 2**16
OTHER_LATIN = ("cp1250", "cp1254", "cp1257")
LIKELY, LIKELY_LATIN = 0.25, 0.04  # chardet's confidence, which is low for words that are not prose


def foreign_cells(raw: bytes) -> list[bytes]:
    """List the different cells or lines that are not ASCII, which alone tell encodings apart."""
    cells = dict.fromkeys(re.split(rb'[,;"\t\r\n]', raw))
    return [cell for cell in cells if not cell.isascii()]


def detect_encoding(raw: bytes) -> str:
    """Detect the encoding of some text, and return the name of its codec."""
    if raw.isascii() and b"\0" not in raw:
        return "utf-8"
    import chardet  # noqa: PLC0415 (the compute side lacks it)

    # Numbers and repeated labels would drown a table's few words. NUL is of UTF-16 or UTF-32.
    sample = raw if b"\0" in raw else b" ".join([*foreign_cells(raw), b""])
    found = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=SAMPLE_BYTES,
        prefer_superset=True,
    )
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    # A few lone accents fit any code page, and most such files are Western.
    needed = LIKELY_LATIN if encoding in OTHER_LATIN else LIKELY
    pairs = set(re.findall(rb"[\x80-\xff]{2}", sample))
    has_no_evidence = found["confidence"] < needed and len(pairs) < 2 and "utf" not in encoding
    reads_alike = sample.decode(encoding, "replace") == sample.decode("cp1252", "replace")
    return "cp1252" if has_no_evidence or reads_alike else encoding


def decode_text(raw: bytes, encoding: str | None = None, *, name: str = "") -> str:
    """Decode a file's bytes, without any byte order mark.

    Args:
        raw: The content of the file.
        encoding: The value of `data.encoding`, which overrules detection.
        name: The name of a file of data. Without it and `encoding`, a byte that means nothing
            becomes U+FFFD, so that a comment in a foreign code page does not spoil a spec.

    Raises:
        BadInput: If a file of data does not decode.
    """
    errors = "strict" if name or encoding else "replace"
    with explaining_decode_errors(name or "The file", encoding):
        return raw.decode(encoding or detect_encoding(raw), errors).removeprefix("\ufeff")


@contextmanager
def explaining_decode_errors(name: str, encoding: str | None) -> Iterator[None]:
    """Turn a codec's error into one that names the file and the setting."""
    try:
        yield
    except UnicodeError as error:
        expected = encoding or "text"
        raise BadInput(
            f"{name} cannot be read as {expected}: {getattr(error, 'reason', error)}.",
            "Set data.encoding to its encoding, like cp1251 or shift_jis, or save it as UTF-8.",
            code="file.wrong_encoding",
        ) from error


def last_lines(log: bytes, count: int = 12) -> str:
    """Return the end of a log, with the passwords and signatures in its URLs hidden."""
    lines = log.decode(errors="replace").strip().splitlines()
    return redact("\n".join(lines[-count:]))
