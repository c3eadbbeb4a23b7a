"""Checking and saving the files of texts or rows that a server was sent."""

import json
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

from trainway.core.errors import BadInput, TooLarge
from trainway.data.formats import workbooks
from trainway.data.formats.parquet_tables import open_parquet
from trainway.data.formats.table_files import is_table

MAX_ITEMS = {"rows": 10_000}
MAX_OTHER_ITEMS = 1000
MAX_UNPACKED_BYTES = 128 * 2**20
CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x19]")

Value = TypeVar("Value")


def require_few(values: Iterable[Value], noun: str) -> list[Value]:
    """Collect a request's values, reading no more than it takes to refuse them.

    Raises:
        TooLarge: If there are too many.
    """
    most = MAX_ITEMS.get(noun, MAX_OTHER_ITEMS)
    taken = list(islice(values, most + 1))
    if len(taken) > most:
        cause = f"The request is over the limit of {most:,} inputs."
        raise TooLarge(cause, "Send them in parts, or use `trainway predict`.")
    return taken


def decode_start(content: bytes) -> str:
    """Decode enough of a file to tell what kind it is."""
    return content[: 2**14].decode(json.detect_encoding(content), "replace")


@contextmanager
def save_upload(name: str, content: bytes, usual_suffix: str) -> Iterator[tuple[str, str]]:
    """Save an upload for the block, and yield a name whose suffix says what it holds, and its path.

    Raises:
        BadInput: If it is compressed, too large when unpacked, or neither text nor a table.
    """
    if name.lower().endswith(".gz") or content.startswith(b"\x1f\x8b"):
        raise BadInput(f"{name} is compressed.", "Send it as it is.", code="input.compressed")
    if content.startswith(b"PAR1"):
        usual_suffix = ".parquet"
    elif content[:4] in workbooks.SIGNATURES:
        usual_suffix = ".xlsx"
    elif CONTROL_CHARACTER.search(decode_start(content)[:12]):
        raise BadInput(
            f"{name} is neither text nor a table.",
            "/docs shows what the model reads.",
            code="input.unknown_format",
        )
    elif re.match(r'\s*\{\s*"', decode_start(content)):
        usual_suffix = ".jsonl"
    if not (is_table(name) or name.lower().endswith(usual_suffix)):
        name += usual_suffix
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"upload{Path(name).suffix}")).write_bytes(content)
        if _unpacked_size(path, name, content) > MAX_UNPACKED_BYTES:
            raise TooLarge(
                f"{name} unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MiB.",
            )
        try:
            yield name, str(path)
        except BadInput as error:
            if error.code not in ("file.wrong_encoding", "file.ambiguous_encoding"):
                raise
            # Whoever sent the request cannot set data.encoding.
            raise BadInput(error.cause, "Send it as UTF-8.", code=error.code) from None


def _unpacked_size(path: Path, name: str, content: bytes) -> int:
    if content.startswith(b"PAR1"):
        about = open_parquet(path, name).metadata
        return sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
    if content.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return len(content)
