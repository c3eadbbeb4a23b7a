"""Turning the bytes of users' files and of logs into text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trainway.core.errors import BadInput
from trainway.core.privacy import redact

# The statistics of a short file cannot tell one code page from another, and a dataset's digest
# must not depend on a guess. So there is one legacy candidate, and `data.encoding` names any other.
LEGACY_ENCODING = "cp1252"
CANDIDATES = ["utf_8", "utf_16", LEGACY_ENCODING]


def detect_encoding(raw: bytes) -> str:
    """Detect whether bytes are UTF-8, or what Windows editors and PowerShell write instead."""
    from charset_normalizer import from_bytes  # noqa: PLC0415 (the compute side lacks it)

    # With no chunk to rate, valid UTF-8 is always taken for UTF-8, however odd its text looks.
    matches = from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=CANDIDATES, preemptive_behaviour=False
    )
    return matches[0].encoding if matches else LEGACY_ENCODING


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


def decode_rows(raw: bytes) -> str:
    """Decode whole lines of a table, where a spreadsheet's may have been appended to UTF-8."""
    parts = raw.splitlines(keepends=True) if detect_encoding(raw) == LEGACY_ENCODING else [raw]
    return "".join(
        part.decode("ascii" if part.isascii() else detect_encoding(part)) for part in parts
    )


@contextmanager
def explaining_decode_errors(name: str, encoding: str | None) -> Iterator[None]:
    """Turn a codec's error into one that names the file and the setting."""
    try:
        yield
    except UnicodeError as error:
        expected = f"data.encoding={encoding}" if encoding else "UTF-8, UTF-16 or Windows-1252"
        raise BadInput(
            f"{name} cannot be read as {expected}: {getattr(error, 'reason', error)}.",
            "Set data.encoding to its encoding, like cp1251 or shift_jis, or save it as UTF-8.",
            code="file.wrong_encoding",
        ) from error


def last_lines(log: bytes, count: int = 12) -> str:
    """Return the end of a log, with the passwords and signatures in its URLs hidden."""
    lines = log.decode(errors="replace").strip().splitlines()
    return redact("\n".join(lines[-count:]))
