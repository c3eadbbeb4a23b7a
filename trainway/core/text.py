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
# chardet's confidence is low for words that are not prose. It must also lead the next reading's.
LIKELY, LIKELY_LATIN, LEAD = 0.075, 0.04, 1.4
UNMISTAKABLE = 0.25  # even where the text looks Western
DOUBLE_BYTE = ("cp932", "cp949", "gb18030", "big5", "euc", "shift_jis")
OFFERED = ("cp1251", "cp932", "cp1252")  # in a question, beside chardet's best
CAPITALS = re.compile(rb"(?<![^ -@])[\xc0-\xdf]{2,}(?![^ -@])")  # a word of them, on Windows
LONE_LETTERS = "àåéèñôöøüßµºª"  # that Western files have without any other letter


def foreign_cells(raw: bytes) -> list[bytes]:
    """List the different cells or lines that are not ASCII, which alone tell encodings apart."""
    cells = dict.fromkeys(re.split(rb'[,;"\t\r\n]', raw))
    return [cell for cell in cells if not cell.isascii()]


def detect_encoding(raw: bytes) -> str:
    """Detect the encoding of some text, and return the name of its codec."""
    return possible_encodings(raw)[0]


def possible_encodings(raw: bytes) -> list[str]:
    """List the codec of some text, or several if the text does not tell them apart."""
    if raw.isascii() and b"\0" not in raw:
        return ["utf-8"]
    import chardet  # noqa: PLC0415 (the compute side lacks it)

    # Numbers and repeated labels would drown a table's few words. NUL is of UTF-16 or UTF-32.
    sample = raw if b"\0" in raw else b" ".join([*foreign_cells(raw), b""])
    ranked = chardet.detect_all(
        sample if b"\0" in raw else CAPITALS.sub(_with_lower_case, sample),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=SAMPLE_BYTES,
        prefer_superset=True,
    )
    scores = [(codecs.lookup(one["encoding"] or "utf-8").name, one["confidence"]) for one in ranked]
    best, confidence = scores[0]
    if "utf" in best or sample.isascii():
        return [best]
    sample = sample[:SAMPLE_BYTES].rpartition(b" ")[0] or sample
    text, western = sample.decode(best, "replace"), sample.decode("cp1252", "replace")
    if best in OTHER_LATIN and confidence >= LIKELY_LATIN and text != western:
        return [best]
    if _is_plainly_western(western) and (confidence < UNMISTAKABLE or text == western):
        return ["cp1252"]
    variants = "shift_jis" if best == "cp932" else best  # which differ in a few signs
    rivals = (
        score
        for name, score in scores
        if not name.startswith(variants) and sample.decode(name, "replace") != text
    )
    if best.startswith(DOUBLE_BYTE):  # Few other texts are valid in these at all.
        is_likely = sum(not letter.isascii() for letter in set(text)) > 1
    else:
        is_likely = confidence >= LIKELY and bool(re.search(rb"[\x80-\xff]{2}", sample))
    if text == western or (is_likely and confidence >= LEAD * next(rivals, 0)):
        return ["cp1252" if text == western else best]
    readings = {sample.decode(name, "replace"): name for name in (best, *OFFERED)}
    return [name for text, name in readings.items() if "\ufffd" not in text] or [best]


def _with_lower_case(word: re.Match[bytes]) -> bytes:
    """Repeat a word of capitals in lower case, since chardet knows little but prose."""
    return word[0] + b" " + bytes(byte + 0x20 for byte in word[0])


def _is_plainly_western(text: str) -> bool:
    """Tell whether a reading in Windows-1252 has accents and signs as Western languages do."""
    words = [word for word in re.findall(r"[^\W\d_²³¹¼½¾]+", text) if not word.isascii()]
    odd = [
        word
        for word in words
        if not re.search("[A-Za-z]", word)
        and not (len(word) < 3 and set(word.lower()) <= set(LONE_LETTERS))
    ]
    # The first bytes of Japanese characters, and long runs, are no accents.
    runs = re.findall(r"[ƒˆ‰Š‹ŒŽ˜\ufffd]\S|(?<!\S)[‘’•–—][!-~](?!\S)|[^\0-\x7f]{4,}", text)  # noqa: RUF001
    return len(odd) + len(runs) <= (len(words) - len(odd)) / 4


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
